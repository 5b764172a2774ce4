"""Mutates MIL text, a .mlmodel and a weights file. Reading any of them may end only in a graph or a `tg.Error`.

`cd tests && python -m fuzz.mil 0 100000` runs a range of seeds.
"""

import random
import re
import sys
import tempfile
from pathlib import Path

from support.mil_texts import COUNTING, DENSE, old_spelling, save_text, weights_file

import tensorglass as tg
from tensorglass.formats.coreml.model import CoreMlModel
from tensorglass.ir import dims
from tensorglass.ir.types import TensorType
from tensorglass.systems import system

TEXTS = [DENSE, old_spelling(DENSE), COUNTING, re.sub("<[^>]*>", "", COUNTING)]
WORDS = [re.findall(rb'"[^"]*"|[\w.+-]+|\S', text.encode()) for text in TEXTS]
NUMBERS = [b"0", b"1", b"-1", b"63", b"65", b"?", b"nan", b"1e999", b"0x1p+99999", b"9" * 5000, b"\xc2\xb2"]
NUMBERS += [b"%d" % 2**power for power in (31, 47, 63, 64)]
SPARE_WORDS = [*(word for words in WORDS for word in words), *NUMBERS, b"uint3", b"bf16", b"classify", b'"\0"', b"/*"]


def encode(*fields):
    """A protobuf message, from pairs of a field's number and an integer, text or bytes."""

    def varint(n):
        return bytes([n]) if n < 128 else bytes([n % 128 + 128]) + varint(n // 128)

    def field(number, value):
        if isinstance(value, int):
            return varint(8 * number) + varint(value % 2**64)
        data = value if isinstance(value, bytes) else value.encode() if isinstance(value, str) else encode(*value)
        return varint(8 * number + 2) + varint(len(data)) + data

    return b"".join(field(*pair) for pair in fields)


def _message():
    """(x + weights) * [1, 2, 3], with a flexible shape and a dict among its attributes."""

    def tensor(code, *shape):
        return [(1, [(1, code), (2, len(shape)), *((3, [(1, [(1, size)])]) for size in shape)])]

    def operation(kind, output, **inputs):
        bound = [(2, [(1, name), (2, [(1, [binding])])]) for name, binding in inputs.items()]
        return 3, [(1, kind), *bound, (3, [(1, output), (2, matrix)]), (5, [(1, "name"), (2, text)])]

    matrix = tensor(10, 2, 3)
    text = [(2, tensor(2)), (3, [(1, [(4, [(1, "a")])])])]
    blob = [(2, matrix), (5, [(1, "@model_path/weights/weight.bin"), (2, 64)])]
    row = [(2, tensor(10, 3)), (3, [(1, [(7, [(1, b"\0\x3c\0\x40\0\x42")])])])]
    order = [(2, tensor(23, 2)), (3, [(1, [(2, [(1, b"\0\1")])])])]
    notes = [(2, [(4, [(1, tensor(2)), (2, tensor(2))])]), (3, [(4, [(1, [(1, text), (2, text)])])])]
    block = [
        operation("add", "a", x=(1, "x"), y=(2, blob)),
        operation("mul", "b", x=(1, "a"), y=(2, row)),
        operation("transpose", "y", x=(1, "b"), perm=(2, order)),
        (2, "y"),
    ]
    function = [(1, [(1, "x"), (2, matrix)]), (2, "CoreML8"), (3, [(1, "CoreML8"), (2, block)])]
    array = [(1, b"\2\3"), (31, [(1, [(1, 1), (2, 2)]), (1, [(1, 3), (2, 3)])]), (41, 1)]
    description = [(1, [(1, "x"), (3, [(5, array), (1000, 1)])])]
    return [(1, 9), (2, description), (502, [(2, [(1, "main"), (2, function)]), (4, [(1, "info"), (2, notes)])])]


MESSAGE = _message()


def _mutate_sequence(rng, items, spare):
    items = list(items)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        start, other = (rng.randrange(len(items) + 1) for _ in range(2))
        span = rng.choice([1, 1, 2, 8, 64])
        removed, added = rng.choice(
            [(1, [rng.choice(spare)])] * 4
            + [(0, [rng.choice(spare)]), (span, []), (len(items), []), (0, items[other : other + span])]
        )
        items[start : start + removed] = added
    return items


def _mutate_bytes(rng, data):
    return bytes(_mutate_sequence(rng, data, [0, 1, 64, 127, 128, 255, rng.randrange(256)]))


def _mutate_text(rng):
    words = list(rng.choice(WORDS))
    if rng.random() < 0.2:
        return _mutate_bytes(rng, b" ".join(words))
    if rng.random() < 0.4:
        return b" ".join(_mutate_sequence(rng, words, SPARE_WORDS))
    # A word of the same kind keeps the syntax, and so reaches the reader.
    place = rng.choice([place for place, word in enumerate(words) if word[:1].isalnum()])
    words[place] = rng.choice(NUMBERS if words[place][:1].isdigit() else [w for w in SPARE_WORDS if w[:1].isalpha()])
    return b" ".join(words)


def _mutate_fields(rng, fields):
    """Keeps the lengths right, so that the change is met at depth."""
    fields = list(fields)
    place = rng.randrange(len(fields))
    number, value = fields[place]
    if isinstance(value, list) and rng.random() < 0.9:
        fields[place] = number, _mutate_fields(rng, value)
    else:
        other = rng.choice([0, -1, 2, 2**47, rng.randrange(42), "x", "const", b"\xff", [], rng.choice(fields)[1]])
        changes = [[], [(number, value)] * 2, [(rng.randrange(1, 8), value)], [(number, other)], [(number, other)]]
        fields[place : place + 1] = rng.choice(changes)
    return fields


def read(path):
    model = CoreMlModel(path)
    model.op_counts()
    inputs = {}
    for name, dtype, shape in model.signature().inputs:
        inputs[name] = TensorType(dtype, tuple(n if isinstance(n, int) else dims.symbol(n) for n in shape or ()))
    model.read(inputs, {})


def run(seeds, folder):
    """How many of the inputs were read without an error."""
    intact = 0
    for seed in seeds:
        if system.name == "windows":  # the last case's files may still be mapped
            system.remove_folder(folder / "case")
        rng = random.Random(seed)
        text = _mutate_text(rng) if seed % 4 < 2 else DENSE
        path = save_text(folder / "case", text, _mutate_bytes(rng, weights_file()) if seed % 4 == 2 else None)
        if seed % 4 == 3:
            content = _mutate_bytes(rng, encode(*MESSAGE)) if seed % 3 == 0 else encode(*_mutate_fields(rng, MESSAGE))
            (path := path.with_suffix(".mlmodel")).write_bytes(content)
        try:
            read(path)
            intact += 1
        except tg.Error:
            pass
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    return intact


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        chosen = range(*map(int, sys.argv[1:]))
        print(f"{run(chosen, Path(scratch))} of {len(chosen)} inputs were read, and the rest gave a tg.Error")
