import numpy as np
import pytest
from support.onnx_models import assert_same, run, run_native
from support.single_nodes import noise, single_node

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
