"""Damages small TFLite files, each as its seed decides, and expects a result or a `tg.Error` from every one.

From the `tests` folder: `python -m fuzz.tflite 0 20000`.
"""

import functools
import math
import random as randomness
import sys

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from support.tflite_cases import CASES
from support.tflite_cases.case import Case, normal, real
from support.tflite_models import Op, Subgraph, Tensor, build, constant, pack, unpack

from fuzz import byte_mutators, mutations

_INTEGERS = [-(2**31), -100, -2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 9, 17, 100, 127, 2**16, 2**31 - 1]
_FLOATS = [0.0, -1.0, 0.5, 1e-45, 3e38, math.inf, math.nan]


def _mediapipe():
    """Its operators are in no case, as LiteRT lacks them."""
    window, landmarks = np.int32([1, 2, 2, 2, 2]).tobytes(), real(1, 4, 3)
    crop = {
        "left_rotation_idx": 0,
        "right_rotation_idx": 1,
        "subset_idxs": [0, 1, 2, 3],
        "target_rotation_radians": 0.0,
    }
    crop = flexbuffers.Dumps({"scale_x": 2.0, "scale_y": 1.0, "output_width": 4, "output_height": 4, **crop})
    matrix, moved, image, pooled, places, restored, y = (Tensor() for _ in range(7))
    steps = [
        Op("Landmarks2TransformMatrix", [landmarks], [matrix], crop),
        Op("TransformLandmarks", [landmarks, matrix], [moved]),
        Op("TransformTensorBilinear", [real(1, 4, 5, 2), matrix], [image], crop),
        Op("MaxPoolingWithArgmax2D", [image], [pooled, places], window),
        Op("MaxUnpooling2D", [pooled, places], [restored], window),
        Op("Convolution2DTransposeBias", [restored, constant(normal(3, 2, 2, 2)), constant(normal(3))], [y], window),
    ]
    return Case("mediapipe", [Subgraph(steps, outputs=[moved, y])])


ORIGINALS = [*CASES, *[_mediapipe()] * 6]


@functools.cache
def _original(index):
    return build(*ORIGINALS[index].subgraphs)


def _places(table):
    """Each table in the model, with the name of one of its fields."""
    for name, value in vars(table).items():
        if value is not None:
            yield table, name
        for item in value if isinstance(value, list) else [value]:
            if hasattr(item, "Pack"):
                yield from _places(item)


def _other(value, random):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return random.choice(_FLOATS if isinstance(value, float) else [*_INTEGERS, value - 1, value + 1])
    if isinstance(value, bytes):
        return random.choice([b"", b"t0.0", b"total", b"\xff\0{}", b"MaxUnpooling2D"])
    if not isinstance(value, list | np.ndarray):
        return None
    items = value if isinstance(value, list) else value.tolist()
    place = random.randrange(len(items) + 1)
    old = items[place : place + 1]
    changed = [x if hasattr(x, "Pack") else _other(x, random) for x in old]
    return [*items[:place], *random.choice([changed, changed, changed, [], old * 2]), *items[place + 1 :]]


def changed_field(model, random):
    table, name = random.choice(list(_places(model)))
    setattr(table, name, _other(getattr(table, name), random))


def changed_option(model, random):
    changed_field(random.choice(random.choice(model.subgraphs).operators), random)


def changed_constant(model, random):
    buffer = random.choice(model.buffers[1:])
    words = np.resize(np.uint8(buffer.data), -(-len(buffer.data) // 4) * 4).view(np.int32)
    words[random.randrange(len(words))] = random.choice(_INTEGERS)
    buffer.data = words.view(np.uint8)


def changed_operator(model, random):
    random.choice(model.operatorCodes).builtinCode = code = random.randrange(schema.BuiltinOperator.RIGHT_SHIFT + 1)
    random.choice(model.operatorCodes).deprecatedBuiltinCode = min(code, 127)


def freed_size(model, random):
    tensor = model.subgraphs[0].tensors[0]
    tensor.shapeSignature = [random.choice([size, -1]) for size in np.ravel(tensor.shape).tolist() if size]


_MUTATORS = [changed_field, changed_field, changed_option, changed_constant, changed_operator, freed_size]


def mutate(seed):
    """One mutant in three has damaged bytes. The others are sound flatbuffers, so that the damage is met at depth."""
    random = randomness.Random(seed)
    index = random.randrange(len(ORIGINALS))
    content = valid = _original(index)
    while content == valid:
        if seed % 3 == 0:
            story = random.choices(list(byte_mutators.WEIGHTS), list(byte_mutators.WEIGHTS.values()))
            story[0](content := bytearray(valid), random)
            continue
        model, story = unpack(valid), random.choices(_MUTATORS, k=random.choice([1, 1, 2, 3]))
        try:
            for mutator in story:
                mutator(model, random)
            content = pack(model)
        except (AttributeError, IndexError, OverflowError, TypeError, ValueError):
            continue  # there was nothing to change, or the new number does not fit its field
    feeds = {f"t0.{place}": x for place, x in enumerate(ORIGINALS[index].feeds)}
    told = ", ".join([ORIGINALS[index].name, *(step.__name__ for step in story)])
    return mutations.Case(seed, told, bytes(content), b"", feeds, "model.tflite")


def _has_loop(case):
    original = next(x for x in ORIGINALS if x.name == case.story.partition(",")[0])
    return any(op.type == "WHILE" for op in original.subgraphs[0].ops)


def outcomes(seeds):
    return mutations.outcomes(seeds, mutate, _has_loop)


if __name__ == "__main__":
    sys.exit(mutations.summarize(outcomes(range(*map(int, sys.argv[1:])))))
