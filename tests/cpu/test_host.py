"""What is learnt about the machine on systems that have no /proc or /sys."""

import ctypes
import mmap
import os
import sys
from types import SimpleNamespace

import pytest
from numpy._core import _multiarray_umath

import tensorglass as tg
from tensorglass.backends.cpu.isa import INSTRUCTION_SETS
from tensorglass.runtime import host, memory, system_files

KIB, MIB = 1 << 10, 1 << 20
M1 = {
    "hw.optional.arm.FEAT_DotProd": 1,
    "hw.l1dcachesize": 64 * KIB,
    "hw.l2cachesize": 4 * MIB,
    "hw.perflevel0.l1dcachesize": 128 * KIB,
    "hw.perflevel0.l2cachesize": 12 * MIB,
    "hw.perflevel0.cpusperl2": 4,
}
INTEL_MAC = {"hw.l1dcachesize": 32 * KIB, "hw.l2cachesize": 256 * KIB}


@pytest.fixture
def pretend(monkeypatch, tmp_path):
    def system(platform, features, settings):
        def sysctlbyname(name, value, size, new, new_size):
            value.contents.value = settings.get(name.decode(), 0xBAD)
            return 0 if name.decode() in settings else -1

        monkeypatch.setattr(sys, "platform", platform)
        monkeypatch.setattr(_multiarray_umath, "__cpu_features__", dict.fromkeys(features, True))
        monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(sysctlbyname=sysctlbyname))
        monkeypatch.setattr(system_files, "ROOT", str(tmp_path))
        monkeypatch.delattr(os, "sched_getaffinity", raising=False)

    return system


@pytest.mark.parametrize(
    ("platform", "features", "settings", "expected"),
    [
        ("darwin", ["ASIMD"], M1, host.Cpu("neon_dot", 128 * KIB, 3 * MIB)),
        ("darwin", ["SSE42", "POPCNT", "AVX2", "FMA3", "F16C"], INTEL_MAC, host.Cpu("avx2", 32 * KIB, 256 * KIB)),
        ("darwin", ["ASIMD"], M1 | {"hw.optional.arm.FEAT_FHM": 1}, host.Cpu("neon_fp16", 128 * KIB, 3 * MIB)),
        ("darwin", ["ASIMD"], {}, host.Cpu("neon")),
        ("freebsd14", ["ASIMD", "ASIMDDP"], {}, host.Cpu("neon_dot")),
    ],
)
def test_the_processor_is_described(pretend, platform, features, settings, expected):
    pretend(platform, features, settings)
    assert host.this_cpu.__wrapped__() == expected


AVX512_VNNI = ["AVX512F", "AVX512VL", "AVX512BW", "AVX512DQ", "AVX512CD", "AVX512VNNI"]
AMX = "avx512_bf16 amx_bf16 amx_tile amx_int8"


@pytest.mark.parametrize(
    ("features", "flags", "answer", "expected"),
    [
        (AVX512_VNNI, AMX, 0, "amx"),
        (AVX512_VNNI, AMX, -1, "avx512_bf16"),
        (AVX512_VNNI, "avx512_bf16", None, "avx512_bf16"),
        (["ASIMD", "ASIMDDP"], "asimdfhm i8mm bf16", None, "neon_i8mm"),
        (["ASIMD", "ASIMDDP"], "asimdfhm svei8mm bf16", None, "neon_fp16"),
    ],
)
def test_linux_names_the_matrix_units_and_may_refuse_amx(
    pretend, monkeypatch, tmp_path, features, flags, answer, expected
):
    pretend("linux", features, {})
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/cpuinfo").write_text(f"flags\t: fpu {flags}\n")
    requests = []
    library = SimpleNamespace(syscall=lambda *words: requests.append([word.value for word in words]) or answer)
    monkeypatch.setattr(ctypes, "CDLL", lambda _: library)
    assert host.instruction_sets()[0] == expected
    assert requests == [[158, 0x1023, 18]] * (answer is not None)


def test_narrow_math_is_offered_where_there_are_instructions_for_it():
    for name, isa in INSTRUCTION_SETS.items():
        assert host.NARROW_MATH.get(name, ()) == ("bf16",) * bool(isa.bfloat16_dot) + ("fp16",) * bool(isa.float16_dot)


def test_cores_and_memory_need_no_control_groups(pretend):
    pretend("darwin", ["ASIMD"], M1)
    assert host.available_cores() == os.cpu_count()
    assert host.memory_limit.__wrapped__() == os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def test_an_unknown_processor_is_refused(pretend):
    pretend("linux", ["VSX"], {})
    with pytest.raises(tg.Error, match="neither x86-64"):
        host.this_cpu.__wrapped__()


def test_every_instruction_set_can_be_detected():
    assert set(host._NEEDS) == set(INSTRUCTION_SETS)


def test_apple_silicon_gets_whole_pages_that_are_never_both_writable_and_executable(monkeypatch):
    calls = []
    library = SimpleNamespace(
        mprotect=lambda start, size, rights: calls.append((start.value, size.value, rights)) or 0,
        sys_icache_invalidate=lambda start, size: calls.append((start.value, size.value)),
    )
    monkeypatch.setattr(memory, "_process", lambda: library)
    start = memory.address(memory.load_code(bytes(100), []))
    assert calls == [(start, 100, mmap.PROT_READ | mmap.PROT_EXEC), (start, 100)] and start % mmap.PAGESIZE == 0


def test_large_blocks_need_no_huge_pages(monkeypatch):
    monkeypatch.delattr(mmap, "MADV_HUGEPAGE", raising=False)
    assert len(memory.allocate(4 * MIB)) == 4 * MIB
