"""The accuracy and the speed of our quantized models, beside ONNX Runtime's. See README.md."""

import argparse
import contextlib
import functools
import json
import os
import pydoc_data.topics
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import positive, sources, write
from zoo import MINILM

import tensorglass as tg
from tensorglass.bench.race import quick_race
from tensorglass.cli.text import markdown_table
from tensorglass.processors.folder import Folder
from tensorglass.processors.tokenizer import Tokenizer
from tensorglass.quantize.schemes import METHODS

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

CALIBRATION_PHOTOS = ["astronaut.png", "coffee.png", "motorcycle_left.png", "china.jpg", "camera.png", "grass.png"]
OTHER_PHOTOS = ["chelsea.png", "rocket.jpg", "flower.jpg", "coins.png", "brick.png"]
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
SAMPLES, BUDGET = 64, 0.05
"""We hold out a quarter of the photographs, so a third more are cropped. ONNX Runtime calibrates on them all."""


def crops(names, count):
    import skimage
    import sklearn
    from PIL import Image

    folders = Path(skimage.__file__).parent / "data", Path(sklearn.__file__).parent / "datasets" / "images"
    photos = [Image.open(next(f / name for f in folders if (f / name).exists())).convert("RGB") for name in names]
    random = np.random.default_rng(0)
    feeds = []
    for number in range(count):
        photo = photos[number * len(photos) // count]
        side = int(min(photo.size) * random.uniform(0.5, 1))
        left, top = (int(random.integers(size - side + 1)) for size in photo.size)
        pixels = np.asarray(photo.resize((224, 224), box=(left, top, left + side, top + side)), np.float32) / 255
        feeds.append({"x": np.ascontiguousarray(((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None])})
    return feeds


def manual():
    """The paragraphs of prose in Python's own manual, with its topics shuffled."""
    topics = np.random.default_rng(0).permutation(sorted(set(pydoc_data.topics.topics.values())))
    paragraphs = dict.fromkeys(" ".join(part.split()) for topic in topics for part in topic.split("\n\n"))
    return "\n\n".join(part for part in paragraphs if len(part) > 100 and "|" not in part and ">>>" not in part)


def sentences():
    """Those of Python's own manual, shuffled."""
    tokenizer = Tokenizer(Folder(f"hf:{MINILM}"))
    text = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z]+ [A-Za-z ,'-]{30,200}\.", text)))
    shuffled = np.random.default_rng(0).permutation(found)
    ids = [np.array([tokenizer.encode(str(line), add_special_tokens=True)], np.int64) for line in shuffled]
    return [{"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": np.zeros_like(x)} for x in ids]


def theirs(path, threads, exact=False):
    """Its own quantizer's files need the exact mode, or they saturate on processors that lack VNNI."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(str(path), options)
    return lambda feeds: session.run(None, feeds)[0]


def ours(path, threads):
    model = tg.compile(path, threads=threads)
    return lambda feeds: next(iter(model.run(feeds).values()))


def error(run, samples, expected):
    got, expected = (np.concatenate([x.ravel() for x in side], dtype=float) for side in (map(run, samples), expected))
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def quantize_with_onnxruntime(source, path, samples, method):
    from onnxruntime import quantization as q

    class Reader(q.CalibrationDataReader):
        """In strides, since its histogram methods otherwise keep every activation of every sample."""

        def __len__(self):
            return len(samples)

        def set_range(self, start_index, end_index):
            self.pending = iter(samples[start_index:end_index])

        def get_next(self):
            return next(self.pending, None)

    q.quantize_static(
        source,
        path,
        Reader(),
        per_channel=True,
        activation_type=q.QuantType.QUInt8,
        weight_type=q.QuantType.QInt8,
        calibrate_method=q.CalibrationMethod[method],
        extra_options={"CalibStridedMinMax": 5},
    )


class CalibrationClock:
    """A progress callback that times the calibration, from its first sample to whatever comes after."""

    started = seconds = None

    def __call__(self, phase, done, total):
        if phase == "calibrating":
            self.started = self.started or time.perf_counter()
        elif self.started and self.seconds is None:
            self.seconds = time.perf_counter() - self.started


def measure(name, source, folder, arguments):
    """A row for the float model, one for each of our methods, and one for each of ONNX Runtime's."""
    threads, is_text = arguments.threads, name == "minilm"
    if is_text:
        everything = sentences()
        known, unseen = everything[: 2 * SAMPLES], everything[2 * SAMPLES : 4 * SAMPLES]
    else:
        known, unseen = crops(CALIBRATION_PHOTOS, SAMPLES * 4 // 3), crops(OTHER_PHOTOS, SAMPLES)
    expected = list(map(theirs(source, threads), unseen))

    def row(label, path, exact=False, **more):
        runs = {"tensorglass": ours(path, threads), "onnxruntime": theirs(path, threads, exact)}
        figures = {f"error in {engine}": error(run, unseen, expected) for engine, run in runs.items()}
        if not arguments.no_timing:
            seconds = quick_race(*(functools.partial(run, unseen[0]) for run in runs.values()))
            figures |= {f"ms in {engine}": 1e3 * taken for engine, taken in zip(runs, seconds, strict=True)}
        return {"model": name, "quantizer": label, **figures, **more}

    yield row("none", source)
    path = Path(folder, "quantized.onnx")
    if is_text:
        for scheme in ("int8", "dynamic"):
            result = tg.quantize_model(source, path, known, scheme=scheme, max_error=BUDGET, threads=threads)
            assert result.budget_met
            kept = sum(not layer.quantized for layer in result.layers)
            yield row(f"ours, {scheme} within {BUDGET}", path, **{"layers in float": kept})
        return
    for method in METHODS:
        clock = CalibrationClock()
        tg.quantize_model(source, path, known, method=method, threads=threads, progress=clock)
        yield row(f"ours, {method}", path, **({} if arguments.no_timing else {"calibration s": clock.seconds}))
    for method in ("MinMax", "Percentile", "Entropy"):
        quantize_with_onnxruntime(source, path, known, method)
        yield row(f"onnxruntime, {method}", path, exact=True)


def main():
    names = ["resnet18", "resnet50", "minilm"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {' '.join(names)}; the default is all")
    parser.add_argument("--threads", type=positive, default=2, metavar="N", help="the default is 2")
    parser.add_argument("--no-timing", action="store_true", help="measure only the errors")
    parser.add_argument("--json", type=Path, metavar="F.json", help="also write the results here")
    arguments = parser.parse_args()
    if not set(arguments.models) <= set(names):
        parser.error(f"the models are {' '.join(names)}")
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):  # ONNX Runtime prints
        chosen = sources(parser, arguments.models or names)
        rows = [row for name, source in chosen.items() for row in measure(name, source, folder, arguments)]
    columns = list({column: None for row in rows for column in row})
    cells = [[f"{x:.3g}" if isinstance(x := row.get(column, ""), float) else x for column in columns] for row in rows]
    print(markdown_table([*columns[:2], *(f">{column}" for column in columns[2:])], cells))
    if arguments.json:
        write(arguments.json, json.dumps(rows, indent=2))


if __name__ == "__main__":
    main()
