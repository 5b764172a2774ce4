"""Reads recordings."""

from __future__ import annotations

import io
import math
import os
from typing import Any, TypeAlias

import numpy as np

from tensorglass.errors import InputError
from tensorglass.extras import require_extra
from tensorglass.ir.dtypes import Array
from tensorglass.runtime import memory

Audio: TypeAlias = "str | os.PathLike[str] | bytes | tuple[Any, int]"
"""A file's path or its bytes, or else samples and their rate. Several channels are the last axis."""

_BLOCK_SAMPLES = 1 << 20


def read_audio(audio: Audio, rate: int, most_seconds: float = math.inf) -> Array:
    """As float32, in one channel, at this rate."""
    for module in ("soundfile", "soxr"):
        require_extra("audio", module, "reading audio")
    import soxr

    samples, own_rate = _given(*audio) if isinstance(audio, tuple) and len(audio) == 2 else _decode(audio, most_seconds)
    if not len(samples) or not np.isfinite(samples).all():
        raise InputError("the audio has no samples, or some that are not finite")
    if len(samples) > most_seconds * own_rate:
        raise InputError(f"the audio is longer than the limit of {most_seconds:g} seconds")
    memory.require_memory(samples.nbytes * rate // own_rate)
    resampled: Array = samples if own_rate == rate else soxr.resample(samples, own_rate, rate)
    return resampled


def _given(samples: Any, rate: int) -> tuple[Array, int]:
    array = np.asarray(samples)
    if array.dtype.kind != "f" or array.ndim not in (1, 2) or not isinstance(rate, int | np.integer) or rate < 1:
        raise InputError("audio must be floats from -1 to 1, as [samples] or [samples, channels], and a whole rate")
    return np.asarray(array.mean(1) if array.ndim == 2 else array, np.float32), int(rate)


def _decode(file: Any, most_seconds: float) -> tuple[Array, int]:
    """In blocks, since a small file can hold many hours, whatever its header says."""
    import soundfile

    if not isinstance(file, str | os.PathLike | bytes):
        raise InputError(f"audio is a path, a file's bytes, or (samples, rate), not {type(file).__name__}")
    label, blocks, count = "the audio" if isinstance(file, bytes) else os.fspath(file), [np.empty(0, np.float32)], 0
    try:
        with (
            io.BytesIO(file) if isinstance(file, bytes) else open(file, "rb") as raw,
            soundfile.SoundFile(raw) as sound,
        ):
            while count <= most_seconds * sound.samplerate:
                block = sound.read(_BLOCK_SAMPLES // sound.channels, "float32", always_2d=True)
                if not len(block):
                    break
                blocks.append(block.mean(1))
                count += len(block)
            return np.concatenate(blocks), sound.samplerate
    except (OSError, ValueError, soundfile.SoundFileError) as error:
        reason = getattr(error, "strerror", None) or "it is not WAV, FLAC, Ogg or MP3, or it is damaged"
        raise InputError(f"{label} can't be read: {reason}") from None
