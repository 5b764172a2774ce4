"""The host's own instruction sets stand in for ones that have not run on hardware."""

import numpy as np
import pytest
from onnx import helper
from support import native
from support.onnx_models import make_model

import tensorglass as tg
from tensorglass.backends.cpu import vector_math
from tensorglass.backends.cpu.isa import INSTRUCTION_SETS
from tensorglass.backends.cpu.kernels import microkernel
from tensorglass.engine import known_answers, saving, self_check
from tensorglass.engine.devices import open_device
from tensorglass.engine.object_files import compile_object
from tensorglass.runtime import host, memory
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.cpu import CpuDevice
from tensorglass.runtime.device import Platform

X, W = np.arange(12, dtype=np.float32).reshape(3, 4), np.arange(20, dtype=np.float32).reshape(4, 5)
MODEL = make_model([helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": X}, constants={"w": W})
BEST, PLAINEST = native.NATIVE[0], native.NATIVE[-1]
needs_two = pytest.mark.skipif(BEST == PLAINEST, reason="this processor has one instruction set")


@pytest.fixture(autouse=True)
def untried(monkeypatch, tmp_path):
    monkeypatch.setattr(self_check, "ONLY_EMULATED", set(INSTRUCTION_SETS))
    monkeypatch.setattr(host, "instruction_sets", lambda: list(dict.fromkeys([BEST, PLAINEST])))
    monkeypatch.setattr(self_check, "_trusted", {})
    monkeypatch.setenv("TENSORGLASS_CACHE", str(tmp_path))


def plant_fault(monkeypatch, *names):
    """Each tile's first sum is off by one."""
    multiply = microkernel.multiply

    def faulty(k, *arguments, **options):
        sums = multiply(k, *arguments, **options)
        sums[0][0] += int(k.target.isa in map(INSTRUCTION_SETS.get, names))
        return sums

    monkeypatch.setattr(microkernel, "multiply", faulty)


def forbid_checking(monkeypatch):
    monkeypatch.setattr(known_answers, "wrong_kernels", lambda _: pytest.fail("the check ran"))


@needs_two
def test_a_fault_is_found_avoided_and_remembered(monkeypatch):
    plant_fault(monkeypatch, BEST)
    message = f"uses {PLAINEST}, as its {BEST} code is wrong .*float matmul, integer matmul, weight-only matmul"
    for _ in ("first start", "warm start"):
        with pytest.warns(UserWarning, match=message):
            (y,) = tg.compile(MODEL).run({"x": X}).values()
        np.testing.assert_array_equal(y, X @ W)
        self_check._trusted.clear()
        forbid_checking(monkeypatch)


@pytest.mark.slow
def test_with_no_sound_instruction_set_nothing_runs(monkeypatch):
    plant_fault(monkeypatch, BEST, PLAINEST)
    with pytest.raises(tg.Error, match=f"can't run here, as .*{PLAINEST} code is wrong"):
        tg.compile(MODEL).run({"x": X})


@pytest.mark.slow
def test_a_lost_nan_is_noticed(monkeypatch):
    monkeypatch.setitem(vector_math.FUNCTIONS, "tanh", lambda x: vector_math.tanh(x.function.select(x.is_nan(), 0, x)))
    assert known_answers.wrong_kernels(CpuDevice(Platform(host.this_cpu()))) == ["vector maths"]


@pytest.mark.slow
@pytest.mark.parametrize("isa", native.NATIVE)
def test_sound_code_passes(isa):
    assert known_answers.wrong_kernels(CpuDevice(Platform(host.Cpu(isa)))) == []


def test_a_proven_instruction_set_is_not_checked(monkeypatch):
    self_check.ONLY_EMULATED.remove(BEST)
    forbid_checking(monkeypatch)
    assert self_check.trusted_cpu(Cache()) == host.this_cpu()


@pytest.mark.parametrize(
    ("math", "wrong", "expected"),
    [
        ("fp16", None, ("avx512_bf16", "default")),
        ("bf16", [], ("avx512_bf16", "bf16")),
        ("bf16", ["rounded matmul"], ("avx512_vnni", "default")),
    ],
)
@pytest.mark.filterwarnings("ignore:tensorglass uses avx512_vnni")
def test_narrow_math_is_checked_only_when_it_is_used(monkeypatch, math, wrong, expected):
    monkeypatch.setattr(self_check, "ONLY_EMULATED", set())
    monkeypatch.setattr(host, "this_cpu", lambda: host.Cpu("avx512_bf16"))
    monkeypatch.setattr(host, "instruction_sets", lambda: ["avx512_bf16", "avx512_vnni"])
    monkeypatch.setattr(known_answers, "wrong_kernels", lambda device: wrong * (device.platform.math == "bf16"))
    if wrong is None:
        forbid_checking(monkeypatch)
    platform = open_device(math=math).platform
    assert (platform.name, platform.math) == expected


@pytest.mark.parametrize("name", ["m.tglass", "m.o"])
def test_cross_compiling_runs_nothing(monkeypatch, tmp_path, name):
    forbid_checking(monkeypatch)
    monkeypatch.setattr(memory, "load_code", lambda *_: pytest.fail("code was loaded"))
    (compile_object if name == "m.o" else saving.compile_artefact)(MODEL, tmp_path / name, cpu="cortex-a76")
    assert (tmp_path / name).exists()
