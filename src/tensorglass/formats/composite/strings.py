"""Tensors of strings, held as `ir.words` describes. Moving them about is native work on their codes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorglass.errors import ModelError
from tensorglass.formats.composite.sequences import Listed, Stacked
from tensorglass.ir import build as tb
from tensorglass.ir import words
from tensorglass.ir.dims import Shape
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import TensorType


@dataclass(frozen=True)
class Strings:
    codes: Any
    """A tensor, or a sequence or an optional of tensors."""
    words: Value

    @property
    def tensor(self) -> Value:
        if not isinstance(self.codes, Value):
            raise ModelError("it needs a tensor of strings, not a sequence or an optional")
        return self.codes


def constant(data: Array) -> Value | Strings:
    """A constant from an array of numbers or of `str`."""
    return of(data) if data.dtype.kind == "O" else tb.constant(data)


def of(texts: str | Sequence[str] | Array) -> Strings:
    data = np.array(texts, object)
    return Strings(tb.constant(np.arange(data.size).reshape(data.shape)), tb.constant(words.pack(data.flat)))


def take(table: Array, positions: Value) -> Value | Strings:
    """From a vector of numbers or of `str`. The positions are int64, and known to be in range."""
    if table.dtype.kind == "O":
        return Strings(positions, tb.constant(words.pack(table)))
    is_identity = table.dtype == np.int64 and np.array_equal(table, np.arange(len(table)))
    return positions if is_identity else tb.gather(tb.constant(table), positions, 0)


def with_shared_words(parts: Sequence[Strings]) -> tuple[list[Any], Value]:
    """Joins the parts' lists of words. Returns each part's codes into the joined list, and that list."""
    lists = list(dict.fromkeys(part.words for part in parts))
    starts: dict[Value, Value] = {}
    for earlier, later in itertools.pairwise(lists):
        count = tb.reduce("sum", tb.cast(tb.equal(earlier, words.END), DType.I64), keep=False)
        starts[later] = count + starts.get(earlier, 0)
    codes = [_shifted(part.codes, starts[part.words]) if part.words in starts else part.codes for part in parts]
    return codes, tb.concat(lists, 0)


def _shifted(codes: Any, start: Value) -> Any:
    match codes:
        case Value():
            return codes + start
        case Listed():
            return replace(codes, items=tuple(item + start for item in codes.items))
        case Stacked():
            return replace(codes, data=codes.data + start)
    return replace(codes, element=codes.element and _shifted(codes.element, start))


def of_each_word(function: str, x: Strings, dtype: DType, *operands: Value, **attributes: int | str) -> Value:
    """A NumPy step gives a number for each word, and each string takes its word's."""
    if x.words.is_constant:
        step = next(step for step in words.FUNCTIONS if step.__name__ == function)
        table = tb.constant(step(x.words.data, *(operand.data for operand in operands), **attributes)[0])
    else:
        count = tb.fresh_symbol()
        (table,) = tb.host(function, [x.words, *operands], [TensorType(dtype, (count,))], [count], **attributes)
    return tb.gather(table, x.tensor, 0)


def ranks(x: Strings) -> Value:
    """Integers that compare as the strings do."""
    return of_each_word("rank_words", x, DType.I64)


def one_word_each(function: str, operands: Sequence[Value], shape: Shape, **attributes: str) -> Strings:
    """Runs a NumPy step that gives one word for each element."""
    size = tb.fresh_symbol()
    (packed,) = tb.host(function, operands, [TensorType(DType.U8, (size,))], [size], **attributes)
    return Strings(tb.reshape(tb.iota(TensorType(DType.I64, shape).size), shape), packed)


def cast(x: Value | Strings, to: DType | None, style: str = ".8g") -> Value | Strings:
    """None stands for strings, in which floats are written by the format `style`."""
    if isinstance(x, Value):
        return tb.cast(x, to) if to else one_word_each("format_numbers", [x], x.shape, style=style)
    if to is None:
        return x
    parsed = DType.F64 if to.is_float else DType.U64 if to is DType.U64 else DType.I64
    results = [TensorType(parsed, x.tensor.shape)]
    return tb.cast(tb.host("parse_numbers", [x.tensor, x.words], results, to=parsed.label)[0], to)
