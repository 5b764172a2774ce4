"""What the benchmark scripts share: which models to take, and where to write."""

import argparse
from pathlib import Path

from zoo import MODELS, ZOO

from tensorglass.files import atomic_write

FLOAT_MODELS = ["resnet50", "inception_v4", "mobilenetv3", "fastvit", "minilm", "minilm_short", "bert", "bert_fp16"]


def make_parser(description, models=FLOAT_MODELS):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "models",
        nargs="*",
        metavar="MODEL",
        default=models,
        help=f"a name from zoo.py, a path or an hf: source; the default is {' '.join(models)}",
    )
    parser.add_argument("--threads", type=positive, default=2, metavar="N", help="the default is 2")
    parser.add_argument("--json", type=Path, metavar="F.json", help="also write the results here")
    return parser


def positive(text):
    if int(text) < 1:
        raise ValueError
    return int(text)


def sources(parser, models):
    """Each model's source, under the name that it was given by."""
    if missing := [name for name in models if name in MODELS and not (ZOO / f"{name}.npz").exists()]:
        parser.error(f"build the models first: python {Path(__file__).with_name('zoo.py')} {' '.join(missing)}")
    return {name: str(ZOO / f"{name}.onnx") if name in MODELS else name for name in models}


def write(path, text):
    with atomic_write(path) as file:
        file.write(f"{text}\n".encode())
