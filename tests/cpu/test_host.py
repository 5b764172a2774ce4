"""How the instruction set is chosen. tests/systems has what each operating system is asked."""

import mmap

import pytest
from numpy._core import _multiarray_umath

import tensorglass as tg
from tensorglass.backends.cpu.isa import INSTRUCTION_SETS
from tensorglass.runtime import host, memory
from tensorglass.systems import system

AVX512_VNNI = ["AVX512F", "AVX512VL", "AVX512BW", "AVX512DQ", "AVX512CD", "AVX512VNNI"]
AMX = "avx512_bf16 amx_bf16 amx_tile amx_int8"


@pytest.fixture
def pretend(monkeypatch):
    def processor(numpy_features, flags="", may_use_amx=False):
        monkeypatch.setattr(_multiarray_umath, "__cpu_features__", dict.fromkeys(numpy_features, True))
        monkeypatch.setattr(system, "processor_features", lambda: set(flags.split()))
        monkeypatch.setattr(system, "may_use_amx", lambda: may_use_amx)

    return processor


@pytest.mark.parametrize(
    ("features", "flags", "may_use_amx", "expected"),
    [
        (AVX512_VNNI, AMX, True, "amx"),
        (AVX512_VNNI, AMX, False, "avx512_bf16"),
        (AVX512_VNNI, "avx512_bf16", True, "avx512_bf16"),
        (["ASIMD", "ASIMDDP"], "asimdfhm i8mm bf16", False, "neon_i8mm"),
        (["ASIMD", "ASIMDDP"], "asimdfhm svei8mm bf16", False, "neon_fp16"),
        (["ASIMD"], "ASIMDDP", False, "neon_dot"),
    ],
)
def test_the_system_names_the_matrix_units_and_may_refuse_amx(pretend, features, flags, may_use_amx, expected):
    pretend(features, flags, may_use_amx)
    assert host.instruction_sets()[0] == expected


def test_unknown_caches_get_usual_sizes(pretend, monkeypatch):
    pretend(["ASIMD"])
    monkeypatch.setattr(system, "caches", lambda: (0, 3 << 20))
    assert host.this_cpu.__wrapped__() == host.Cpu("neon", 32 << 10, 3 << 20)


def test_narrow_math_is_offered_where_there_are_instructions_for_it():
    for name, isa in INSTRUCTION_SETS.items():
        assert host.NARROW_MATH.get(name, ()) == ("bf16",) * bool(isa.bfloat16_dot) + ("fp16",) * bool(isa.float16_dot)


def test_an_unknown_processor_is_refused(pretend):
    pretend(["VSX"])
    with pytest.raises(tg.Error, match="neither x86-64"):
        host.this_cpu.__wrapped__()


def test_every_instruction_set_can_be_detected():
    assert set(host._NEEDS) == set(INSTRUCTION_SETS)


def test_large_blocks_need_no_huge_pages(monkeypatch):
    monkeypatch.delattr(mmap, "MADV_HUGEPAGE", raising=False)
    assert len(memory.allocate(4 << 20)) == 4 << 20
