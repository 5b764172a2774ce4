"""Branches, loops, and the wrappers around blocks. A subgraph is a function from its operands to a list."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensorglass.formats.torch.registry import aten
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

Subgraph = Callable[..., list[Any]]
higher_order = functools.partial(aten, namespace="higher_order")


class _SizePacker:
    """Control flow carries tensors alone, so a size crosses it as one and is then a dimension again."""

    def __init__(self) -> None:
        self._sizes: list[bool] = []

    def pack(self, items: Sequence[Any]) -> list[Value]:
        self._sizes = [not isinstance(item, Value) for item in items]
        return [item if isinstance(item, Value) else tb.scalar(item, DType.I64) for item in items]

    def unpack(self, values: Sequence[Value]) -> list[Any]:
        return [tb.dims_of(value)[0] if size else value for value, size in zip(values, self._sizes, strict=True)]


def _condition(predicate: Value | Dim) -> Dim:
    return tb.condition_of(predicate) if isinstance(predicate, Value) else predicate + 0


@higher_order("cond")
def cond(predicate: Value | Dim, if_true: Subgraph, if_false: Subgraph, operands: Sequence[Any]) -> list[Any]:
    packer = _SizePacker()
    return packer.unpack(
        tb.if_(_condition(predicate), lambda: packer.pack(if_true(*operands)), lambda: packer.pack(if_false(*operands)))
    )


@higher_order("while_loop")
def while_loop(test: Subgraph, body: Subgraph, initial: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    packer = _SizePacker()

    def step(_: Dim, carried: list[Value]) -> tuple[Value, list[Value], list[Value]]:
        following = body(*packer.unpack(carried), *operands)
        (go_on,) = test(*following, *operands)
        go_on = tb.cast(go_on, DType.BOOL) if isinstance(go_on, Value) else tb.scalar(go_on, DType.BOOL)
        return go_on, packer.pack(following), []

    limit = _condition(test(*initial, *operands)[0]) * dims.INT64_MAX
    return packer.unpack(tb.loop(limit, packer.pack(initial), step)[0])


@higher_order("scan")
def scan(body: Subgraph, initial: Sequence[Value], sequences: Sequence[Value], operands: Sequence[Any]) -> list[Value]:
    def step(index: Dim, carried: list[Value]) -> tuple[None, list[Value], list[Value]]:
        results = body(*carried, *(tb.index_axis(x, 0, index) for x in sequences), *operands)
        return None, results[: len(carried)], results[len(carried) :]

    last, stacks = tb.loop(sequences[0].shape[0], initial, step)
    return last + stacks


@higher_order("map_impl")
def map_rows(body: Subgraph, sequences: Sequence[Value], operands: Sequence[Any]) -> list[Value]:
    return scan(body, [], sequences, operands)


@higher_order("wrap_with_set_grad_enabled")
def with_gradient_mode(_: bool, body: Subgraph, *operands: Any) -> list[Any]:
    return body(*operands)


@higher_order("wrap_with_autocast")
def with_autocast(
    _device: str, _dtype: Any, _enabled: bool, _cached: bool, body: Subgraph, *operands: Any
) -> list[Any]:
    """Only a block that turns autocast off gets here."""
    return body(*operands)
