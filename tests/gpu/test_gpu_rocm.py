"""The code for AMD's GPUs, as far as it can be tested with none: real machine code, and a stand-in for the driver."""

import ctypes
import functools
import gc

import numpy as np
import pytest
from support import decoders, gpu
from support.command_line import WEIGHTS, X, Y, save_dense_model, tensorglass
from support.fake_hip import FakeHip
from support.onnx_graphs import floats

import tensorglass as tg
from tensorglass.engine import devices, limits, state
from tensorglass.runtime.gpu import device, hip

pytestmark = gpu.needs_triton


@pytest.fixture
def install(monkeypatch):
    def install(fake):
        library, load = fake.library(), hip.HipDriver.load

        def noting_the_code(driver, code):
            fake.codes[ctypes.cast(code.binary, ctypes.c_void_p).value] = code
            return load(driver, code)

        monkeypatch.setattr(hip, "_library", lambda: library)
        monkeypatch.setattr(hip.HipDriver, "load", noting_the_code)
        monkeypatch.setattr(device, "_allocator", functools.cache(device._allocator.__wrapped__))
        return fake

    return install


def test_without_the_driver(tmp_path, monkeypatch):
    monkeypatch.setattr(hip, "_library", lambda: ctypes.CDLL(str(tmp_path / "libamdhip64.so")))
    path = save_dense_model(tmp_path / "m.onnx")
    assert "HIP 6 or later is not installed" in tensorglass("run", path, "--device", "rocm", status=2).stderr
    assert tg.inspect(path, device="rocm").processor == "gfx942"
    with pytest.raises(tg.InputError, match="no architecture 'sm_90' for rocm; the choices are gfx90a"):
        tg.compile_artefact(path, tmp_path / "m.tglass", device="rocm", arch="sm_90")


@pytest.mark.parametrize(("name", "message"), [("rocm:2", "has 2 AMD GPUs"), ("rocm:1", "gfx803, which is not one")])
def test_a_gpu_that_cannot_be_used(install, name, message):
    install(FakeHip(b"gfx803"))
    with pytest.raises(tg.Error, match=message):
        devices.open_device(name)


@pytest.mark.slow
def test_the_calls_of_the_driver(install, tmp_path, monkeypatch):
    fake = install(FakeHip())
    model = tg.compile(save_dense_model(tmp_path / "m.onnx"), device="rocm:1")
    assert any(code.entry.startswith("int8") for code in fake.codes.values())  # from the test on first use
    assert model._device.description == "Fake MI300X (gfx942)"
    rates = limits.limits_of(model._device)  # AMD gives 163 TFLOP/s and 5.3 TB/s
    assert (rates.flops_per_second, rates.bytes_per_second) == pytest.approx((163e12, 5.3e12), rel=0.01)
    for x in [floats(40, 8), floats(0, 8), X, X, X]:
        fake.calls.clear()
        np.testing.assert_allclose(model.run({"x": x})["y"], np.maximum(x @ WEIGHTS, 0), atol=1e-5)
    work = [name for name in fake.calls if "Device" not in name]
    assert work == ["hipMemcpyHtoDAsync", "hipGraphLaunch", "hipMemcpyDtoHAsync", "hipStreamSynchronize"]
    y = model.run({"x": model._device.keep(X)})["y"]
    assert y.__dlpack_device__() == (10, 1)
    np.testing.assert_allclose(y.numpy(), Y, atol=1e-5)
    assert [kernel.seconds for kernel in model.profile({"x": X}, runs=2)] == pytest.approx([0.001])
    with pytest.raises(tg.RunError, match="the Fake MI300X has too little free memory"):
        model.run({"x": floats(3_000_000, 8)})

    monkeypatch.setattr(state, "_FIRST_CAPACITY", 2)
    decoder, tokens = tg.compile(decoders.decoder("plain"), device="rocm:1"), np.arange(10).reshape(2, 5)
    caches = decoder.new_state()
    for at in range(5):
        feeds = {"input_ids": tokens[:, [at]], "attention_mask": np.ones((2, at + 1), np.int64)}
        logits = decoder.run(feeds | {"position_ids": np.full((2, 1), at)}, caches)["logits"]
    np.testing.assert_allclose(logits[1, 0], decoders.reference_logits(tokens[1])[-1], atol=1e-4)
    assert "hipMemcpy2DAsync" in fake.calls

    model = y = decoder = caches = None
    gc.collect()
    devices.open_device("rocm:1")._allocator._spares.clear()
    assert (fake.live, fake.current) == ({}, 0)
