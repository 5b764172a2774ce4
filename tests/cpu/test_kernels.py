import pytest
from support import kernel_cases, native

from tensorglass.cpu.isa import INSTRUCTION_SETS, Target
from tensorglass.engine import compiler
from tensorglass.runtime import memory
from tensorglass.runtime.cache import Cache


@native.seeds(12)
@pytest.mark.parametrize("case", kernel_cases.EXACT)
def test_equals_the_interpreter(case, seed):
    native.check(case, seed)


@native.seeds(12)
@pytest.mark.parametrize("case", kernel_cases.ROUNDED)
def test_equals_the_interpreter_but_for_rounding(case, seed):
    native.check(case, seed, tolerance=2e-5)


@native.seeds(1)
@pytest.mark.parametrize("isa", ["avx512", "neon"])
@pytest.mark.parametrize("case", kernel_cases.EXACT + kernel_cases.ROUNDED)
def test_links_for_other_processors_with_only_the_c_library(case, isa, seed):
    target = Target(INSTRUCTION_SETS[isa], 32 << 10, 1 << 20, threads=2)
    program, _ = compiler.build(native.trial_of(case, seed).graph, target, Cache(False), native.silent)
    for _, name in program.imports:
        assert not name.startswith("_"), "that is a name from a compiler's own run-time library"
        assert memory.function_address(name)
