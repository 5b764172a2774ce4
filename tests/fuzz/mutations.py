"""Damages small ONNX files, each as its seed decides, and expects a result or a `tg.Error` from every one.

From the `tests` folder: `python -m fuzz.mutations 0 20000`.
"""

import argparse
import math
import random as randomness
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from support import guard_pages
from support.supervisor import ChildError, Supervisor

import tensorglass as tg
from fuzz import byte_mutators, mutators
from fuzz.originals import SOURCES
from tensorglass.backends import objects
from tensorglass.backends.objects import ObjectCode
from tensorglass.formats.onnx.blocks import walk_nodes
from tensorglass.runtime import host
from tensorglass.runtime.cache import Cache

CPU_SECONDS = 10
MEMORY_BYTES = 256 << 20
"""The child is told that its machine has this much. It is stopped if it takes four times as much."""
_MOST_FED_ELEMENTS = 1 << 22
FAILED = "FAILED"


class Case(NamedTuple):
    seed: int
    story: str
    content: bytes
    weights: bytes
    feeds: dict
    file: str = "model.onnx"


def _draw(random, weights):
    return random.choices(list(weights), list(weights.values()))[0]


def mutate(seed):
    random = randomness.Random(seed)
    source = _draw(random, SOURCES)
    mutant = mutators.Mutant(*source(random), random)
    story = [source]
    for harmless, probability in ((mutators.store_inputs, 0.5), (mutators.free_sizes, 0.2)):
        if random.random() < probability:
            harmless(mutant)
    valid = content = mutant.model.SerializeToString()
    if random.random() < 0.15:
        story.append(_draw(random, byte_mutators.WEIGHTS))
        while content == valid:
            story[-1](content := bytearray(valid), random)
    else:
        count = random.choice([1, 1, 1, 1, 2, 2, 3])
        while len(story) <= count or content == valid:
            with suppress(IndexError):
                (mutator := _draw(random, mutators.WEIGHTS))(mutant)
                story.append(mutator)
            content = mutant.model.SerializeToString()
    return Case(seed, ", ".join(step.__name__ for step in story), bytes(content), mutant.weights, mutant.feeds)


def _feed(spec, original, random):
    """The original input as far as the mutant's declaration allows. None if it would be too large."""
    known = np.asarray(random.integers(0, 3, 7) if original is None else original)
    shape = known.shape if spec.shape is None else spec.shape
    free = known.shape if known.ndim == len(shape) and original is not None else [2] * len(shape)
    shape = [size if isinstance(size, int) else other for size, other in zip(shape, free, strict=True)]
    if math.prod(filter(None, shape)) > _MOST_FED_ELEMENTS or len(shape) > 64:
        return None
    with np.errstate(all="ignore"):
        typed = known if known.dtype == spec.dtype else known.real.astype(np.float64).astype(spec.dtype)
    return np.resize(typed, shape)


def _use(path, case, cache):
    try:
        model = tg.compile(path, threads=1 + (case.seed % 7 == 0), cache=cache)
    except tg.Error as error:
        return "refused by the parser" if "not an ONNX model" in str(error) else "refused by compile"
    random = np.random.default_rng(case.seed)
    feeds = {spec.name: _feed(spec, case.feeds.get(spec.name), random) for spec in model.inputs}
    if any(x is None for x in feeds.values()):
        return "compiled, with inputs too large to make"
    try:
        model.run(feeds)
    except tg.Error:
        return "refused by run"
    return "gave a result"


def examine(case):
    """One case in four goes the user's way exactly. The others have guard pages, so that a stray access is a crash."""
    side = (None, "end", "start", "end")[case.seed % 4]

    def cached_object_code(backend, _):
        return ObjectCode(backend, Cache(True))

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / case.file).write_bytes(case.content)
        (folder / mutators.WEIGHTS_FILE).write_bytes(case.weights)
        stack.enter_context(mock.patch.object(host, "memory_limit", lambda: MEMORY_BYTES))
        stack.enter_context(warnings.catch_warnings(action="error", category=RuntimeWarning))
        if side:
            stack.enter_context(guard_pages.guarded(side))
            stack.enter_context(mock.patch.object(objects, "ObjectCode", cached_object_code))
        return _use(folder / case.file, case, cache=not side)


def _parsed(case):
    with suppress(DecodeError):
        return onnx.ModelProto.FromString(case.content)
    return onnx.ModelProto()


def _has_loop(case):
    return any(node.op_type == "Loop" for node in walk_nodes(_parsed(case).graph.node))


def outcomes(seeds, mutate=mutate, has_loop=_has_loop):
    """For each seed: the seed, its outcome, and a report if that is `FAILED`."""
    with Supervisor(CPU_SECONDS, 4 * MEMORY_BYTES) as child:
        for seed in seeds:
            case = mutate(seed)
            try:
                yield seed, child.call(examine, case), None
            except ChildError as error:
                if error.kind == "hang" and has_loop(case):
                    yield seed, "stopped in a long Loop", None
                else:
                    yield seed, FAILED, f"=== seed {seed} ({case.story}) {error}"


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz.mutations", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("end", type=int, nargs="?", help="one past the last seed; without it, the model is printed")
    arguments = parser.parse_args()
    if arguments.end is None:
        case = mutate(arguments.first)
        print(case.story, onnx.printer.to_text(_parsed(case)), case.feeds, sep="\n")
    return summarize(outcomes(range(arguments.first, arguments.end or arguments.first + 1)))


def summarize(results):
    """Prints each failure and the count of each outcome, and gives an exit status."""
    counts, failed = Counter(), []
    for seed, outcome, report in results:
        counts[outcome] += 1
        if report:
            failed.append(seed)
            print(report, flush=True)
    for outcome, count in counts.most_common():
        print(f"{count:7} {outcome}")
    print(f"{len(failed)} of {counts.total()} mutants failed", *failed)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
