"""Races each model as exported from PyTorch against its ONNX twin. Build both with `zoo.py --pt2 NAME...`."""

import argparse
import functools
import statistics
import sys
import time

import numpy as np
from zoo import ZOO

import tensorglass as tg
from tensorglass.bench.race import race
from tensorglass.compare.metrics import difference
from tensorglass.compare.timing import time_calls
from tensorglass.engine.inspection import inspect

NAMES = ("resnet50", "inception_v4", "bert_dynamic", "distilgpt2", "whisper")
TOLERANCE = 0.10
TURN_SECONDS = 0.3


def turn(model, feeds):
    time.sleep(0.02)  # the other model's workers spin for a moment before they park
    return statistics.median(time_calls(lambda: model.run(feeds), TURN_SECONDS, least=3))


def compare(name, rounds):
    arrays = list(np.load(ZOO / f"{name}.npz").values())
    paths = [ZOO / f"{name}.pt2", ZOO / f"{name}.onnx"]
    kernels = [inspect(path).kernels for path in paths]
    models = [tg.compile(path) for path in paths]
    calls = [(model, {spec.name: x for spec, x in zip(model.inputs, arrays, strict=True)}) for model in models]
    ours, twin = (next(iter(model.run(feeds).values())) for model, feeds in calls)
    error = difference(ours, twin).relative_l2
    times = race([functools.partial(turn, *call) for call in calls], rounds)
    ratio = statistics.median(a / b for a, b in zip(*times, strict=True))
    first, second = (1e3 * statistics.median(each) for each in times)
    print(
        f"| {name} | {kernels[0]} / {kernels[1]} | {first:.1f} / {second:.1f} | {ratio:.2f} | {error:.0e} |", flush=True
    )
    return ratio <= 1 + TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=NAMES)
    parser.add_argument("--rounds", type=int, default=10)
    arguments = parser.parse_args()
    print("| Model | Kernels, .pt2 / .onnx | ms, .pt2 / .onnx | Ratio | Relative L2 |\n| --- | --- | --- | --- | --- |")
    within = [compare(name, arguments.rounds) for name in arguments.names]
    return 0 if all(within) else 1


if __name__ == "__main__":
    sys.exit(main())
