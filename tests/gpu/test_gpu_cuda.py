"""The code for a card, as far as it can be tested with none: its machine code, and its calls of the driver."""

import gc
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from ml_dtypes import uint4
from onnx import numpy_helper
from support import decoders, float_models, gpu, guard_cases, native
from support.command_line import WEIGHTS, X, Y, save_dense_model, tensorglass
from support.compilations import count_compilations
from support.onnx_graphs import floats

import tensorglass as tg
from tensorglass.backends.gpu.toolchain import cuobjdump
from tensorglass.backends.objects import link_schedule
from tensorglass.children import child_environment
from tensorglass.engine import compiler, devices, limits, state
from tensorglass.engine.devices import MATH_MODES, gpu_platform
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.gpu.architectures import ARCHITECTURES, runs_on
from tensorglass.runtime.gpu.code import kernels_of
from tensorglass.sources.model_source import open_artefact

pytestmark = gpu.needs_triton
slow = pytest.mark.slow

LAYERS = """g (float[n, 64, 16, 16] x) => (float[n, 256, 64] y) <int64[3] s = {0, 64, 256}> {
    a = Conv<pads = [1, 1, 1, 1]>(x, filters)
    b = Reshape(a, s)
    c = Transpose<perm = [0, 2, 1]>(b)
    q = MatMul(c, weights)
    d = MatMul(q, b)
    e = Softmax(d)
    y = MatMul(e, c)
}"""


@slow
@pytest.mark.parametrize(
    ("arch", "math", "instruction"),
    [
        ("sm_80", "fp16", r"HMMA\.16816\.F32 "),
        ("sm_90", "bf16", r"HG?MMA\.\w+\.F32\.BF16"),
        ("sm_90", "default", "TF32"),
    ],
)
def test_products_use_tensor_cores_and_spill_nothing(tmp_path, arch, math, instruction):
    model = float_models.with_weights(LAYERS, filters=floats(64, 64, 3, 3), weights=floats(64, 64))
    tg.compile_artefact(model, tmp_path / "m.tglass", device="cuda", arch=arch, math=math)
    (compiled,) = open_artefact(tmp_path / "m.tglass", Cache()).programs(arch.__eq__, math)
    products = [kernel for kernel in kernels_of(compiled.program) if "tl.dot" in kernel.source]
    assert {kernel.entry.split("_")[1] for kernel in products} == {"conv", "matmul", "attention"}
    for kernel in products:
        assert re.search(instruction, cuobjdump(kernel.binary, "--dump-sass"))
        assert kernel.stack_bytes == 0 < kernel.registers
        assert kernel.shared_bytes <= ARCHITECTURES[arch].shared_bytes


@slow
def test_a_product_of_narrow_weights_in_short_blocks_spills_nothing(tmp_path):
    gated = """g (float[n, 576] x, float[n, 1536] z) => (float[n, 1536] y) {
        w = DequantizeLinear<axis = 0, block_size = 32>(codes, scales, zeros)
        a = MatMul(x, w)
        b = Sigmoid(a)
        c = Mul(a, b)
        y = Mul(c, z)
    }"""
    model = float_models.with_weights(gated, scales=floats(18, 1536))
    for name, rows in (("codes", 576), ("zeros", 18)):
        nibbles = np.random.default_rng(0).integers(16, size=(rows, 1536)).astype(uint4)
        model.graph.initializer.append(numpy_helper.from_array(nibbles, name))
    tg.compile_artefact(model, tmp_path / "m.tglass", device="cuda", arch="sm_80", math="fp16")
    (compiled,) = open_artefact(tmp_path / "m.tglass", Cache()).programs("sm_80".__eq__, "fp16")
    assert {kernel.stack_bytes for kernel in kernels_of(compiled.program) if "4_bit" in kernel.entry} == {0}


@slow
@pytest.mark.parametrize(
    ("seed", "arch"),
    [*enumerate(["sm_80", "sm_90", "sm_89", "sm_100", "sm_120"]), *enumerate(["gfx90a", "gfx942", "gfx1100"], 2)],
)
def test_every_kind_of_kernel_compiles(seed, arch):
    platform = gpu_platform(ARCHITECTURES[arch].device, arch, MATH_MODES[seed])
    plan = gpu.schedule(native.trial_of_all(guard_cases.CASES[seed::5], seed)[0].graph, platform, speculative=seed != 3)
    program, _ = link_schedule(plan, compiler.backend_for(platform), Cache(enabled=False))
    assert {kernel.binary[:4] for kernel in kernels_of(program)} == {b"\x7fELF"}


def test_which_code_a_card_can_run():
    pairs = {(code, card) for code in ARCHITECTURES for card in ("sm_86", "sm_90", "sm_120") if runs_on(code, card)}
    assert pairs == {("sm_80", "sm_86"), ("sm_86", "sm_86"), ("sm_90", "sm_90"), ("sm_120", "sm_120")}


@slow
def test_an_artefact_for_two_architectures_is_built_with_no_card(tmp_path, monkeypatch):
    source, saved = save_dense_model(tmp_path / "m.onnx"), tmp_path / "m.tglass"
    tensorglass("compile", source, "--device", "cuda", "--arch", "sm_80", "--arch", "sm_90", "-o", saved)
    assert open_artefact(saved, Cache()).platforms == ["sm_80", "sm_90"]
    compilations = count_compilations(monkeypatch)
    np.testing.assert_allclose(tg.load(saved, device="emulated-gpu").run({"x": X})["y"], Y, atol=1e-5)
    assert compilations.call_count == 0


def in_a_new_process(function, folder, **variables):
    pytest.importorskip("cuda.bindings")
    code = f"import runpy; runpy.run_path({__file__!r})[{function.__name__!r}]({str(folder)!r})"
    result = subprocess.run(
        [sys.executable, "-c", code], env=child_environment() | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def _without_a_card(folder):
    path = save_dense_model(Path(folder, "m.onnx"))
    error = tensorglass("run", path, "--device", "cuda", status=2).stderr
    assert re.search("no GPU can be used here, as .*; use the device 'cpu'", error)
    with pytest.raises(tg.InputError, match="name an architecture"):
        tg.compile_artefact(path, Path(folder, "m.tglass"), device="cuda")
    with pytest.warns(UserWarning, match="can't use 'CUDAExecutionProvider', so it runs on the CPU: no GPU"):
        session = tg.InferenceSession(path, providers=["CUDAExecutionProvider"])
    assert session.get_providers() == tg.get_available_providers() == ["CPUExecutionProvider"]
    assert tg.inspect(path, device="cuda").processor == "sm_90"


def test_without_a_card(tmp_path):
    in_a_new_process(_without_a_card, tmp_path, CUDA_VISIBLE_DEVICES="")


def _through_the_bindings(folder):
    from support.fake_cuda import FakeCuda

    fake, path = FakeCuda(folder), save_dense_model(Path(folder, "m.onnx"))
    model = tg.compile(path, device="cuda")
    assert any(code.entry.startswith("bf16") for code in fake.codes)  # from the test on first use
    assert model._device.description == "Fake H100 (sm_90)"
    rates = limits.limits_of(model._device)  # NVIDIA gives 67 TFLOP/s and 3.35 TB/s
    assert (rates.flops_per_second, rates.bytes_per_second) == pytest.approx((67e12, 3.35e12), rel=0.01)

    def check(rows):
        x = floats(rows, 8)
        np.testing.assert_allclose(model.run({"x": x})["y"], np.maximum(x @ WEIGHTS, 0), atol=1e-5)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, [3, 0, 40] * 3))
    check(3), check(3)
    fake.calls.clear()
    check(3)
    work = [name for name in fake.calls if not name.startswith("cuCtx")]
    assert work == ["cuMemcpyHtoDAsync", "cuGraphLaunch", "cuMemcpyDtoHAsync", "cuStreamSynchronize"]
    y = model.run({"x": model._device.keep(X)})["y"]
    assert y.__dlpack_device__() == (2, 0)
    np.testing.assert_allclose(y.numpy(), Y, atol=1e-5)
    assert [kernel.seconds for kernel in model.profile({"x": X}, runs=2)] == pytest.approx([0.002])
    with pytest.raises(tg.RunError, match="the Fake H100 has too little free memory"):
        check(3_000_000)
    check(3)
    with pytest.raises(tg.InputError, match=r"no device cuda:1, as this machine has 1 GPU$"):
        tg.compile(path, device="cuda:1")

    session = tg.InferenceSession(path, providers=[("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"])
    assert session.get_providers() == tg.get_available_providers() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
    np.testing.assert_allclose(session.run(None, {"x": X})[0], Y, atol=1e-5)
    binding, x = session.io_binding(), tg.OrtValue.ortvalue_from_numpy(np.zeros_like(X), "cuda")
    binding.bind_ortvalue_input("x", x)
    x.update_inplace(X)
    for device in ("cuda", "cpu"):
        binding.bind_output("y", device)
        session.run_with_iobinding(binding)
        assert [y.device_name() for y in binding.get_outputs()] == [device]
        np.testing.assert_allclose(binding.copy_outputs_to_cpu()[0], Y, atol=1e-5)
    session.set_providers([("CUDAExecutionProvider", {"use_tf32": 1})])
    assert session._model.math == "tf32"
    session.set_providers(["CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]

    decoder, tokens = tg.compile(decoders.decoder("plain"), device="cuda"), np.arange(10).reshape(2, 5)
    caches = decoder.new_state()
    with mock.patch.object(state, "_FIRST_CAPACITY", 2):
        for at in range(5):
            feeds = {"input_ids": tokens[:, [at]], "attention_mask": np.ones((2, at + 1), np.int64)}
            logits = decoder.run(feeds | {"position_ids": np.full((2, 1), at)}, caches)["logits"]
    np.testing.assert_allclose(logits[1, 0], decoders.reference_logits(tokens[1])[-1], atol=1e-4)
    assert "cuMemcpy3DAsync" in fake.calls

    model = x = y = binding = session = decoder = caches = None
    gc.collect()
    devices.open_device("cuda")._allocator._spares.clear()
    assert not fake.live


def _warm_start(folder):
    from support.fake_cuda import FakeCuda

    FakeCuda(folder)
    with mock.patch.object(compiler, "build", side_effect=AssertionError):
        np.testing.assert_allclose(tg.compile(Path(folder, "m.onnx"), device="cuda").run({"x": X})["y"], Y, atol=1e-5)
    assert "triton" not in sys.modules


@slow
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="it needs Linux and a C compiler")
def test_the_calls_of_the_driver(tmp_path):
    for function in (_through_the_bindings, _warm_start):
        in_a_new_process(function, tmp_path, TENSORGLASS_CACHE=str(tmp_path / "cache"))
