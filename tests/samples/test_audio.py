import io

import numpy as np
import pytest

import tensorglass as tg
from tensorglass.samples.audio import read_audio

soundfile = pytest.importorskip("soundfile")
pytest.importorskip("soxr")


def tone(rate):
    return np.sin(2 * np.pi * 440 * np.arange(rate) / rate) / 2


def encoded(samples, rate, format="WAV"):
    soundfile.write(file := io.BytesIO(), samples, rate, format=format)
    return file.getvalue()


@pytest.mark.parametrize(("rate", "format"), [(8000, "WAV"), (16_000, "FLAC"), (44_100, "WAV")])
def test_any_rate_becomes_one_channel_at_the_models(rate, format):
    stereo = np.stack([1.5 * tone(rate), 0.5 * tone(rate)], axis=1)
    for audio in (encoded(stereo, rate, format), (stereo, rate)):
        np.testing.assert_allclose(read_audio(audio, 16_000)[200:-200], tone(16_000)[200:-200], atol=1e-3)


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        (b"not a recording", "not WAV"),
        ("absent.wav", "No such file"),
        (encoded(np.zeros(0), 8000), "no samples"),
        (encoded(np.zeros(100), 1), "longer than the limit of 60 seconds"),
        ((np.array([np.nan]), 8000), "not finite"),
        ((np.zeros(5, np.int16), 8000), "must be floats"),
        (5, "not int"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(audio, message):
    with pytest.raises(tg.InputError, match=message):
        read_audio(audio, 16_000, most_seconds=60)
