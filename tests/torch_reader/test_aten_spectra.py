import pytest

pytest.importorskip("torch")

import torch
from support.aten_tables import check_table, noise


@pytest.mark.slow
def test_transforms():
    def table(x, signal, window):
        parts, fft = torch.view_as_real, torch.fft
        z = torch.view_as_complex(torch.stack([x, x * x], -1))
        spectrum = torch.stft(signal, 16, 4, window=window, return_complex=True)
        return {
            "from real": (parts(fft.rfft(x)), parts(fft.rfft2(x, norm="ortho")), parts(fft.fft(x, dim=0))),
            "to real": (fft.irfft(z), fft.irfft2(fft.rfft2(x), x.shape, norm="forward")),
            "complex": (parts(fft.fft2(z)), parts(fft.ifft(z, dim=0, norm="ortho"))),
            "spectrogram": spectrum[..., :-1].abs() ** 2,
        }

    check_table(table, noise(4, 7), noise(50), torch.hann_window(16), native=True, tolerance=1e-4)
