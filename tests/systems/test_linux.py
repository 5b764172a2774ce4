"""Python and an object file find the same cores and limits in the files of /sys and of control groups."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support.c_programs import CProgram, call, link
from support.onnx_graphs import parse

from tensorglass.backends.cpu.aot.records import Result
from tensorglass.engine.object_files import compile_object
from tensorglass.runtime import host
from tensorglass.systems import system, system_files

V1, V2, CPU = "sys/fs/cgroup/memory", "sys/fs/cgroup", "sys/fs/cgroup/cpu"
OWN = "proc/self/cgroup"
ATOM = "sys/devices/cpu_atom/cpus"
CORES = 8
QUOTAS = {
    "no files": ({}, CORES),
    "no /proc": ({f"{V2}/cpu.max": "300000 100000"}, 3),
    "v2 without a quota": ({OWN: "0::/", f"{V2}/cpu.max": "max 100000"}, CORES),
    "v2 above the cores": ({OWN: "0::/", f"{V2}/cpu.max": "6400000 100000"}, CORES),
    "v2 own": ({OWN: "0::/a:b/c", f"{V2}/a:b/c/cpu.max": "150000 100000", f"{V2}/a:b/cpu.max": "400000 100000"}, 2),
    "v2 parent": ({OWN: "0::/a/b", f"{V2}/a/b/cpu.max": "max 100000", f"{V2}/a/cpu.max": "1000 100000"}, 1),
    "v1 without a quota": ({OWN: "1:cpu:/", f"{CPU}/cpu.cfs_quota_us": -1, f"{CPU}/cpu.cfs_period_us": 1000}, CORES),
    "v1 root": ({OWN: "1:cpu:/hidden", f"{CPU}/cpu.cfs_quota_us": 5000, f"{CPU}/cpu.cfs_period_us": 1000}, 5),
    "v1 own": (
        {
            OWN: "5:cpuset:/other\nmalformed\n3:cpuacct,cpu:/a\n2:cpuset2:/other\n0::/",
            **{f"{CPU}/{group}/cpu.cfs_period_us": 50000 for group in ("", "a", "other")},
            **{f"{CPU}/{group}/cpu.cfs_quota_us": us for group, us in (("", -1), ("a", 200000), ("other", 1000))},
        },
        4,
    ),
}


def siblings(*lists):
    return {f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list": text for cpu, text in enumerate(lists)}


def capacities(*numbers):
    return {f"sys/devices/system/cpu/cpu{cpu}/cpu_capacity": number for cpu, number in enumerate(numbers)}


PAIRS = siblings(*["0,4", "1,5", "2,6", "3,7"] * 2)
HYBRID = siblings("0-1", "0-1", "2-3", "2-3", 4, 5, 6, 7) | {ATOM: "4-7"}
MACHINES = {
    # the files, the affinity mask, and the threads
    "no files": ({}, 0b11101111, 7),
    "pairs": (PAIRS, 0xFF, 4),
    "only second siblings": (PAIRS, 0b01110000, 3),
    "both siblings of one core": (PAIRS, 0b00100010, 1),
    "a quota below the cores": (PAIRS | {"sys/fs/cgroup/cpu.max": "300000 100000"}, 0xFF, 3),
    "a quota above the cores": (PAIRS | {"sys/fs/cgroup/cpu.max": "600000 100000"}, 0xFF, 4),
    "Intel's hybrid": (HYBRID, 0xFF, 2),
    "only its efficiency cores": (HYBRID, 0b11100000, 3),
    "scattered efficiency cores": ({ATOM: "0,2-4,7"}, 0xFF, 3),
    "Arm's three sizes": (capacities(*[380] * 3, *[850] * 4, 1024), 0xFF, 5),
    "only its little cores": (capacities(*[380] * 3, *[850] * 4, 1024), 0b111, 3),
    "nonsense": (siblings("", "none") | capacities("", "x") | {ATOM: ""}, 0xFF, 8),
}
DOUBLE = parse("m (float[n] x) => (float[n] y) { y = Add(x, x) }")

# The program's own definitions take the place of the C library's, so it chooses its cores and counts its workers.
COUNT_THREADS = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "m.h"

static int threads = 1, cpus;
int sched_getaffinity(int process, size_t bytes, char *mask) { memset(mask, 0, bytes); *mask = cpus; return process; }
int pthread_create(void) { return threads++; }

int main(int argc, char **argv) {
    tg_m_model *model;
    cpus = argc > 1 ? atoi(argv[1]) : 0xFF;
    if (tg_m_create(&model, "m.weights", 0)) return 1;
    printf("%d", threads);
    tg_m_destroy(model);
    return 0;
}
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups")


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    """A function that replaces all of /proc and /sys by some files."""
    monkeypatch.setattr(system_files, "ROOT", str(root := tmp_path / "root"))

    def write(files):
        for path in [path for path in root.rglob("*") if path.is_file()]:
            path.unlink()
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{text}\n")

    host.this_cpu(), host.memory_limit()  # they are remembered, so they must come from the real files
    return write


@pytest.mark.parametrize("answer", [0, -1])
def test_the_matrix_units_are_named_and_asked_for(lay_out, monkeypatch, answer):
    lay_out({"proc/cpuinfo": "model name\t: A Chip\nflags\t: fpu amx_tile"})
    requests = []
    library = SimpleNamespace(syscall=lambda *words: requests.append([word.value for word in words]) or answer)
    monkeypatch.setattr(system, "c_library", library)
    assert system.processor_name() == "A Chip" and "amx_tile" in system.processor_features()
    assert system.may_use_amx() == (answer == 0) and requests == [[158, 0x1023, 18]]


@pytest.mark.parametrize("case", QUOTAS)
def test_the_cores_in_python(lay_out, monkeypatch, case):
    files, expected = QUOTAS[case]
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(CORES))
    lay_out(files)
    assert host.available_cores() == expected


def test_the_threads_of_an_object_file(lay_out, tmp_path):
    compile_object(DOUBLE, tmp_path / "m.o")
    command = link(tmp_path, COUNT_THREADS, ["m.o"])
    for case, (files, expected) in QUOTAS.items():
        lay_out(files)
        assert int(call(command, cwd=tmp_path)) == expected, case


@pytest.mark.parametrize("machine", MACHINES)
def test_performance_cores_in_python(lay_out, monkeypatch, machine):
    files, mask, expected = MACHINES[machine]
    lay_out(files)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {cpu for cpu in range(8) if mask >> cpu & 1})
    assert host.default_threads() == expected


def test_performance_cores_in_an_object_file(lay_out, tmp_path):
    compile_object(DOUBLE, tmp_path / "m.o")
    command = link(tmp_path, COUNT_THREADS, ["m.o"])
    for machine, (files, mask, expected) in MACHINES.items():
        lay_out(files)
        assert int(call([*command, mask], cwd=tmp_path)) == expected, machine


def test_the_memory_limit_in_python_and_in_an_object_file(lay_out, tmp_path):
    program, limit = CProgram(DOUBLE, tmp_path), 1 << 20
    for files in (
        {OWN: "0::/a/b", f"{V2}/a/b/memory.max": "max", f"{V2}/a/memory.max": limit},
        {OWN: "4:memory:/a", f"{V1}/a/memory.limit_in_bytes": limit, f"{V1}/memory.limit_in_bytes": 2**63 - 4096},
    ):
        lay_out(files)
        small, large = program.run_each([{"x": np.ones(size, np.float32)} for size in (4, limit)], threads=1)
        assert small["y"].tolist() == [2] * 4 and large.result == Result.NO_MEMORY
        assert host.memory_limit.__wrapped__() == limit


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 2**40),
        ({"proc/meminfo": "MemTotal: 900 kB\nMemAvailable:  300 kB\nSwapFree: 20 kB"}, 320 << 10),
        (
            {
                OWN: "0::/pod/app",
                f"{V2}/pod/app/memory.max": "max",
                f"{V2}/pod/memory.max": "1000",
                f"{V2}/pod/memory.current": "900",
                f"{V2}/pod/memory.stat": "anon 600\nactive_file 100\ninactive_file 150\nshmem 50",
            },
            350,
        ),
        (
            {
                OWN: "4:memory:/as/the/host/sees/it\n0::/",
                f"{V1}/memory.limit_in_bytes": "1000",
                f"{V1}/memory.usage_in_bytes": "700",
                f"{V1}/memory.stat": "inactive_file 5\ntotal_inactive_file 200",
            },
            500,
        ),
    ],
    ids=["no /proc", "system", "cgroup v2", "cgroup v1"],
)
def test_what_is_free(lay_out, monkeypatch, files, expected):
    lay_out(files)
    monkeypatch.setattr(host, "memory_limit", lambda: 2**40)
    assert host.free_memory() == expected
