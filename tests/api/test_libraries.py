"""Libraries that are built on ONNX Runtime give the same results when it is uninstalled and tensorglass stands in."""

import importlib.util
import json

import numpy as np
import pytest
from support.without_onnxruntime import python

MAGIKA = """
import argparse, json, pathlib, zlib
from magika import Magika

code = pathlib.Path(argparse.__file__).read_bytes()
contents = [code, json.dumps([{"id": i, "name": "x" * i} for i in range(40)]).encode(), zlib.compress(code)]
results = list(map(Magika().identify_bytes, contents))
texts, numbers = [str(result.dl.label) for result in results], [result.score for result in results]
assert texts[0] == "python"
"""
SILERO_VAD = """
import numpy as np, torch
from silero_vad import get_speech_timestamps, load_silero_vad

# Syllables of a buzz with a vowel's resonances, between two silences.
time = np.arange(48000) / 16000
phase = 2 * np.pi * np.cumsum(120 + 30 * np.sin(5 * time)) / 16000
formants = [550 + 250 * np.sin(17 * time), 1500 + 500 * np.cos(11 * time), 2600]
buzz = sum(np.sin(k * phase) / (1 + ((120 * k - f) / 90) ** 2) / k for k in range(1, 30) for f in formants)
sound = buzz * np.sin(12 * time) ** 2 * (abs(time - 1.5) < 0.8) + np.random.default_rng(0).normal(0, 1e-3, 48000)
sound, model = torch.tensor(sound, dtype=torch.float32), load_silero_vad(onnx=True)
texts, numbers = get_speech_timestamps(sound, model), model.audio_forward(sound, 16000).tolist()
assert texts
"""
RAPIDOCR = """
import numpy as np
from PIL import Image, ImageDraw
from rapidocr import RapidOCR

page = Image.new("RGB", (640, 200), "white")
ImageDraw.Draw(page).multiline_text((30, 30), "See through the model\\nInvoice 2048", "black", font_size=44, spacing=30)
result = RapidOCR()(np.array(page))
texts, numbers = [result.txts, result.boxes.tolist()], result.scores
assert "2048" in result.txts[1]
"""
REPLACE = "import tensorglass as tg; tg.replace_onnxruntime()\n"
SHOW = "import json; print(json.dumps([texts, numbers]))"


@pytest.mark.slow
@pytest.mark.parametrize("library", ["magika", "silero_vad", "rapidocr"])
def test_the_results_are_the_same(library, tmp_path):
    for package in (library, "onnxruntime"):
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"{package} is not installed")
    program = {"magika": MAGIKA, "silero_vad": SILERO_VAD, "rapidocr": RAPIDOCR}[library] + SHOW
    real = python("-c", program, folder=tmp_path)
    ours = python("-c", REPLACE + program, folder=tmp_path, is_installed=False)
    (texts, numbers), (their_texts, their_numbers) = (json.loads(run.stdout.splitlines()[-1]) for run in (ours, real))
    assert texts == their_texts
    np.testing.assert_allclose(numbers, their_numbers, atol=1e-4)
    assert "tensorglass" not in ours.stderr
