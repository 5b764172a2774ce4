"""The calls to macOS, against a stand-in for its C library."""

import mmap
import os
from pathlib import Path
from unittest import mock

import pytest
from support.scripts import posix

from tensorglass.systems.macos import MacOS

pytestmark = posix

KIB, MIB = 1 << 10, 1 << 20
M1_PRO = {
    "machdep.cpu.brand_string": b"Apple M1 Pro\0",
    "hw.optional.arm.FEAT_DotProd": 1,
    "hw.optional.arm.FEAT_FHM": 1,
    "hw.physicalcpu": 10,
    "hw.l1dcachesize": 64 * KIB,
    "hw.l2cachesize": 4 * MIB,
    "hw.perflevel0.physicalcpu": 8,
    "hw.perflevel0.l1dcachesize": 128 * KIB,
    "hw.perflevel0.l2cachesize": 12 * MIB,
    "hw.perflevel0.cpusperl2": 4,
}
INTEL_MAC = {"hw.physicalcpu": 6, "hw.l1dcachesize": 32 * KIB, "hw.l2cachesize": 256 * KIB}


def mac(settings=()):
    def sysctlbyname(name, value, size, new, new_size):
        if (answer := dict(settings).get(name.decode())) is None:
            return -1
        value.raw = raw = answer if isinstance(answer, bytes) else answer.to_bytes(4, "little")
        size.contents.value = len(raw)
        return 0

    system = MacOS()
    system.c_library = mock.Mock(sysctlbyname=sysctlbyname, **{"mprotect.return_value": 0})
    return system


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (M1_PRO, ({"ASIMDDP", "asimdfhm"}, (128 * KIB, 3 * MIB), 8)),
        (INTEL_MAC, (set(), (32 * KIB, 256 * KIB), 6)),
        ({}, (set(), (0, 0), os.cpu_count())),
    ],
)
def test_the_fast_cores_are_described(settings, expected):
    system = mac(settings)
    assert (system.processor_features(), system.caches(), system.performance_cores()) == expected


def test_the_processor_has_a_name():
    assert mac(M1_PRO).processor_name() == "Apple M1 Pro"


def test_code_is_never_both_writable_and_executable_and_the_instruction_cache_is_told():
    (system := mac()).make_executable(1 << 14, 100)
    calls = [(name, [getattr(x, "value", x) for x in operands]) for name, operands, _ in system.c_library.mock_calls]
    assert calls == [
        ("mprotect", [1 << 14, 100, mmap.PROT_READ | mmap.PROT_EXEC]),
        ("sys_icache_invalidate", [1 << 14, 100]),
    ]


def test_a_thread_yields_without_losing_its_priority():
    (system := mac()).c_library.swtch = 1234
    assert system.yield_function() == 1234


@pytest.mark.parametrize("answer", [0, -1])
def test_folders_are_swapped(answer):
    (system := mac()).c_library.renamex_np.return_value = answer
    assert system.exchange(Path("a"), Path("b")) == (answer == 0)
    system.c_library.renamex_np.assert_called_once_with(b"a", b"b", 2)
