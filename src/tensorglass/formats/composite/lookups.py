"""Finds numbers or strings among constant keys, and holds maps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorglass.errors import ShapeError
from tensorglass.formats.composite import strings
from tensorglass.formats.composite.strings import Strings
from tensorglass.ir import build as tb
from tensorglass.ir import words
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Value


@dataclass(frozen=True)
class Map:
    """Two vectors of one length."""

    keys: Value | Strings
    values: Value | Strings


@dataclass(frozen=True)
class Records:
    """A sequence of maps that all have these distinct keys, with a row of `values` for each."""

    keys: Array
    values: Value


def find(x: Value | Strings, keys: Array) -> Value:
    """Each element's last position among the keys, or else their number. NaN finds NaN."""
    if isinstance(x, Strings) != (keys.dtype.kind == "O"):
        raise ShapeError("strings can be looked up only among strings, and numbers among numbers")
    if isinstance(x, Strings):
        return strings.of_each_word("find_words", x, DType.I64, tb.constant(words.pack(keys)), missing=len(keys))
    if x.dtype.is_float != (keys.dtype.kind == "f"):
        raise ShapeError(f"{x.dtype} can't be looked up among keys of {keys.dtype}")
    if not len(keys):
        return tb.full(x.shape, 0, DType.I64)
    common = DType.of(np.promote_types(x.dtype.wide.numpy, keys.dtype))
    x, (ordered, from_end) = tb.cast(x, common), np.unique(keys[::-1].astype(common.numpy), return_index=True)
    positions, table = len(keys) - 1 - from_end, tb.constant(ordered)

    # A binary search for the last key that is not greater.
    place, span = tb.full(x.shape, 0, DType.I64), len(ordered)
    while span > 1:
        middle = place + span // 2
        place, span = tb.where(tb.gather(table, middle, 0) <= x, middle, place), span - span // 2
    found = tb.where(tb.equal(tb.gather(table, place, 0), x), tb.gather(tb.constant(positions), place, 0), len(keys))
    return tb.where(tb.isnan(x), int(positions[-1]), found) if np.isnan(ordered[-1]) else found


def translate(x: Value | Strings, keys: Array, values: Array, default: Array) -> Value | Strings:
    if len(keys) != len(values):
        raise ShapeError(f"it has {len(keys)} keys, but {len(values)} values")
    return strings.take(np.concatenate([values, default.astype(values.dtype).reshape(1)]), find(x, keys))
