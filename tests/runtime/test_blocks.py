"""Bytes that are copied and hashed a block at a time."""

import itertools
import threading
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

from tensorglass.formats.stored import map_file
from tensorglass.runtime import blocks, memory

NUMBERS = np.arange(1, 61).reshape(3, 4, 5)
ARRAYS = {
    "dense": NUMBERS.astype(np.int16),
    "transposed": NUMBERS.astype(np.int16).transpose(2, 0, 1),
    "reversed": NUMBERS.astype(ml_dtypes.bfloat16)[::-1, :, ::-2],
    "broadcast": np.broadcast_to(np.float32([1, -0.0, np.nan]), (2, 1, 3, 3)),
    "one long row": NUMBERS.astype(np.uint8).T[None],
    "scalar": np.array(-1.5),
    "empty": np.zeros((0, 3)).T,
}


@pytest.mark.parametrize("name", ARRAYS)
def test_any_range_of_bytes_is_read_from_any_layout(name):
    array = ARRAYS[name]
    expected = bytes(2) + array.tobytes() + bytes(3) + b"\7\7\0"
    pieces = blocks.Pieces([array, np.uint8([7, 7])], [2, 5 + array.nbytes], len(expected))
    assert pieces.joined().tobytes() == expected
    for start, stop in itertools.combinations(range(len(expected) + 1), 2):
        assert bytes(pieces.read(start, stop)) == expected[start:stop]


@pytest.mark.parametrize("has_threads", [True, False])
def test_results_come_in_order(monkeypatch, has_threads):
    monkeypatch.setattr(blocks.host, "available_cores", lambda: 4)
    if not has_threads:
        monkeypatch.setattr(threading.Thread, "start", mock.Mock(side_effect=RuntimeError))
    assert blocks.for_blocks(lambda *span: span, 10, 4) == [(0, 4), (4, 8), (8, 10)]


def test_a_failure_leaves_no_thread(monkeypatch):
    monkeypatch.setattr(blocks.host, "available_cores", lambda: 4)
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        blocks.for_blocks(lambda start, _: 1 // (start - 50), 100, 1)
    assert set(threading.enumerate()) <= before


def test_a_digest_depends_on_every_block_and_on_their_order():
    a, b = bytes(blocks.BLOCK_BYTES), b"\1" * blocks.BLOCK_BYTES
    contents = [b"", b"\0", a, a + b, b + a, a + b + b"\0", a + b + b"\1"]
    assert len({blocks.digest(lambda i, j, x=x: x[i:j], len(x)) for x in contents}) == len(contents)


def test_releasing_pages_loses_nothing(tmp_path):
    (own := memory.allocate(1 << 20))[:] = 7
    own.tofile(tmp_path / "file")
    for content in (own, map_file(tmp_path / "file")):
        memory.release_pages(content[100:])
        memory.release_pages(np.broadcast_to(content[-1:], 1 << 30))
        assert (content == 7).all() and (own == 7).all()
