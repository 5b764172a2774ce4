import numpy as np
import pytest
from support.onnx_models import assert_same, run, run_native
from support.single_nodes import noise, single_node

import tensorglass as tg
from tensorglass.errors import RunError


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def as_parts(z):
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], -1).astype(np.float32)


@pytest.mark.parametrize("length", [4, 7, 12])
@pytest.mark.parametrize(
    ("transform", "parts", "inverse", "onesided"),
    [(np.fft.fft, 2, 0, 0), (np.fft.ifft, 2, 1, 0), (np.fft.rfft, 1, 0, 1), (np.fft.irfft, 2, 1, 1)],
)
def test_dft(length, transform, parts, inverse, onesided):
    x = noise(2, 6, 3, parts)
    model = single_node("DFT", x, np.array(length), inverse=inverse, onesided=onesided, opset=17, symbolic=True)
    assert_same(run(*model), [as_parts(transform(as_complex(x), length, axis=1))])


def test_stft():
    x, window = noise(2, 50, 1), noise(12)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 12, axis=1)[:, ::5]
    got = run(*single_node("STFT", x, np.array(5), window, symbolic=True))
    assert_same(got, [as_parts(np.fft.rfft(frames * window))])
    assert not got[0][:, :, [0, -1], 1].any()


def test_a_check_of_input_sizes_may_mention_a_size_that_comes_from_data():
    model, feeds = single_node("STFT", noise(2, 50, 1), np.array(5), noise(12), symbolic=True)
    assert run_native(model, feeds)[0].shape == (2, 8, 7, 2)
    with pytest.raises(RunError, match="must have size 1 or 2"):
        run_native(model, feeds | {"x0": noise(2, 50, 3)})


TRANSFORMS = [(np.fft.fft, 2, 0, 0), (np.fft.ifft, 1, 1, 0), (np.fft.rfft, 1, 0, 1), (np.fft.irfft, 2, 1, 1)]


def assert_as_accurate_as_pocketfft(got, transform, x, length=None):
    """pocketfft's own error on such noise is up to 3 roundings."""
    want = transform(as_complex(x.astype(np.longdouble)), length, axis=1)
    assert np.linalg.norm(as_complex(got) - want) < 5 * np.finfo(x.dtype).eps * np.linalg.norm(want)


@pytest.mark.parametrize(
    ("length", "dtype"), [(400, "f4"), (2 * 251, "f4"), (2**11, "f8"), (1009, "f4"), (3 * 263, "f8"), (3**7, "f4")]
)
@pytest.mark.parametrize(("transform", "parts", "inverse", "onesided"), TRANSFORMS)
def test_a_long_transform(length, dtype, transform, parts, inverse, onesided):
    x = noise(2, 1000, 3, parts, dtype=np.dtype(dtype).type)
    (got,) = run(*single_node("DFT", x, np.array(length), inverse=inverse, onesided=onesided, opset=17))
    assert_as_accurate_as_pocketfft(got, transform, x, length)


@pytest.mark.parametrize(("transform", "parts", "inverse", "onesided"), TRANSFORMS)
def test_one_compilation_serves_every_length_in_linear_memory(transform, parts, inverse, onesided):
    model, _ = single_node("DFT", noise(3, 8, parts), inverse=inverse, onesided=onesided, opset=17, symbolic=True)
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_value = parts
    compiled = tg.compile(model)
    for rows, length in [(1, 2), (3, 32), (3, 33), (50, 50), (2, 48), (2, 513), (1, 2**16), (1, 100_003)]:
        x = noise(rows, length, parts)
        (got,) = compiled.run({"x0": x}).values()
        assert_as_accurate_as_pocketfft(got, transform, x)
    assert next(iter(compiled.run({"x0": noise(0, 40, parts)}).values())).size == 0


@pytest.mark.parametrize("length", [2 * 3**6, 2 * 509])
def test_the_ends_of_a_real_signals_spectrum_are_real(length):
    (got,) = run(*single_node("DFT", noise(2, length, 1), onesided=1, opset=17))
    assert not got[:, [0, -1], 1].any()


def test_a_nan_stays_in_its_own_row():
    x = noise(2, 1009, 2)
    x[0, 5] = np.nan
    (got,) = run(*single_node("DFT", x, opset=17))
    assert np.isnan(got[0]).all()
    assert_as_accurate_as_pocketfft(got[1:], np.fft.fft, x[1:])


@pytest.mark.parametrize("symbolic", [False, True])
def test_long_frames_that_share_runs_of_samples(symbolic):
    x, window = noise(2, 1003, 1), noise(400)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 400, axis=1)[:, ::160]
    got = run(*single_node("STFT", x, np.array(160), window, np.array(400), symbolic=symbolic))
    assert_same(got, [as_parts(np.fft.rfft(frames * window))], 1e-4)
