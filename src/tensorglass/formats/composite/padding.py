"""Padding that repeats a tensor's own elements."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Value


def pad_from_self(x: Value, before: Sequence[Dim], after: Sequence[Dim], mode: str) -> Value:
    """`mode` is "edge", "reflect", "symmetric" or "wrap", as in NumPy. A negative amount crops first."""
    x = tb.pad(x, [dims.minimum(amount, 0) for amount in before], [dims.minimum(amount, 0) for amount in after])
    for axis, (size, *amounts) in enumerate(zip(x.shape, before, after, strict=True)):
        left, right = (dims.maximum(amount, 0) for amount in amounts)
        # Only the borders are gathered, so that whatever gives the middle can write it in place.
        borders = [
            [tb.gather(x, _source_positions(tb.iota(count) + start, size, mode), axis)] if count != 0 else []
            for start, count in ((-left, left), (size, right))
        ]
        x = tb.concat([*borders[0], x, *borders[1]], axis)
    return x


def _source_positions(positions: Value, size: Dim, mode: str) -> Value:
    if mode == "edge":
        return tb.clip(positions, 0, size - 1)
    if mode == "wrap":
        return positions % size
    repeats_edge = int(mode == "symmetric")
    period = 2 * (size - 1 + repeats_edge)
    phase = positions % period
    return tb.minimum(phase, period - repeats_edge - phase)
