import pytest
from support import kernel_cases, native

from tensorglass.backends.cpu.isa import INSTRUCTION_SETS, CpuTarget
from tensorglass.runtime import memory

ALL = kernel_cases.EXACT + kernel_cases.ROUNDED
PRODUCTS = (kernel_cases.matmul, kernel_cases.conv, kernel_cases.grouped_conv, kernel_cases.attention)


@native.seeds(12)
@pytest.mark.parametrize("case", kernel_cases.EXACT)
def test_equals_the_interpreter(case, seed):
    native.check(case, seed)


@native.seeds(12)
@pytest.mark.parametrize("case", kernel_cases.ROUNDED)
def test_equals_the_interpreter_but_for_rounding(case, seed):
    native.check(case, seed, tolerance=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "group"), list(enumerate([*[ALL[0::3], ALL[1::3], ALL[2::3]] * 3, *[PRODUCTS] * 6])))
def test_arm_code_equals_the_interpreter(seed, group):
    trial, cases = native.trial_of_all(group, seed)
    target = native.target_for(list(native.EMULATED)[seed % 2], threads=(1, 2, 5)[seed // 3 % 3])
    wanted = [native.interpret(trial.graph, *feeds) for feeds in trial.feeds]
    run = native.compile_graph(trial.graph, target)
    for feeds, want in zip(trial.feeds, wanted, strict=True):
        for case, a, b in zip(cases, run(*feeds), want, strict=True):
            with native.explaining(case.__name__):
                native.assert_close(a, b, 0 if case in kernel_cases.EXACT else 2e-5)


@native.seeds(1)
@pytest.mark.parametrize("isa", ["avx512", "neon"])
@pytest.mark.parametrize("case", ALL)
def test_links_for_other_processors_with_only_the_c_library(case, isa, seed):
    target = CpuTarget(INSTRUCTION_SETS[isa], 32 << 10, 1 << 20, threads=2)
    program = native.build(native.trial_of(case, seed).graph, target).program
    for _, name in program.symbols["imports"]:
        assert not name.startswith("_"), "that is a name from a compiler's own run-time library"
        assert memory.function_address(name)
