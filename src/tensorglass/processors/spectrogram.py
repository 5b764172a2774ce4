"""Turns a recording into Whisper's log-mel spectrogram, as the model's preprocessor_config.json says."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.ir.dtypes import Array
from tensorglass.processors.config import whole_number
from tensorglass.processors.folder import Folder

_SETTINGS = {"sampling_rate": 16_000, "n_fft": 400, "hop_length": 160, "feature_size": 80, "chunk_length": 30}
_LARGEST_SETTING = 200_000
_HIGHEST_HERTZ = 8000
_DECADES = 8
"""Anything quieter than the loudest power by more than this is raised to that level."""
_BLOCK_FRAMES = 256


class Spectrogram:
    def __init__(self, folder: Folder) -> None:
        stated = folder.json("preprocessor_config.json") or folder.setting("processor_config.json", "feature_extractor")
        if not isinstance(stated, dict) or stated.get("feature_extractor_type") != "WhisperFeatureExtractor":
            raise UnsupportedError(f"{folder.label} takes no audio, or has no preprocessor_config.json for Whisper")
        self.rate, self._size, self.hop, bands, seconds = (audio_setting(folder, stated, key) for key in _SETTINGS)
        self.frames = seconds * self.rate // self.hop
        """How many the encoder reads at once."""
        self._filters = _mel_filters(bands, np.fft.rfftfreq(self._size, 1 / self.rate))

    def of(self, samples: Array) -> Array:
        """As [bands, frames]. A recording that is shorter than the encoder's window is filled up with silence."""
        whole = np.pad(samples, (0, max(self.frames * self.hop - len(samples), 0)))
        padded = np.pad(whole, self._size // 2, mode="reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, self._size)[:: self.hop][: len(whole) // self.hop]
        taper = np.hanning(self._size + 1)[:-1].astype(np.float32)
        powers = np.zeros((len(self._filters), len(frames)), np.float32)
        for start in range(0, min(len(frames), (len(samples) + self._size) // self.hop + 1), _BLOCK_FRAMES):
            spectra = np.fft.rfft(frames[start : start + _BLOCK_FRAMES] * taper)
            # A matmul would wake BLAS's threads, which then spin on the cores that the model needs.
            powers[:, start : start + _BLOCK_FRAMES] = np.einsum("bk,tk->bt", self._filters, np.abs(spectra) ** 2)
        levels = np.log10(np.maximum(powers, 1e-10))
        scaled: Array = (np.maximum(levels, levels.max() - _DECADES) + 4) / 4
        return scaled


def audio_setting(folder: Folder, stated: Mapping[str, Any], key: str) -> int:
    """The usual value, if none is stated."""
    number = whole_number(stated.get(key, _SETTINGS[key]))
    if number is None or not 0 < number <= _LARGEST_SETTING:
        raise ModelError(f"{folder.label}: {key} in preprocessor_config.json must be from 1 to {_LARGEST_SETTING:,}")
    return number


def _mel_filters(bands: int, hertz: Array) -> Array:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above it."""
    knee, step = 15, np.log(6.4) / 27
    mels = np.linspace(0, knee + np.log(_HIGHEST_HERTZ / 1000) / step, bands + 2)
    edges = np.where(mels < knee, mels * 1000 / knee, 1000 * np.exp(step * (mels - knee)))[:, None]
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    triangles = np.maximum(np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle)), 0)
    return np.asarray(triangles * 2 / (high - low), np.float32)
