"""Constant folding within limits: one for each fold, and one for them all, since a small file can ask for many."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import numpy as np

from tensorglass.errors import RunError
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import Array
from tensorglass.ir.evaluation import evaluate, rounded

if TYPE_CHECKING:
    from tensorglass.ir.graph import Node

_FOLDED_ELEMENTS, _FOLDED_GROWTH = 2**24, 2
_BYTES, _BYTES_PER_STORED_BYTE = 2**28, 32
_FLOPS_PER_BYTE = 32
"""A matmul takes far more time than memory, so its arithmetic counts too."""
_SMALL_BYTES = 2**12
"""Such a fold costs no more than any other handling of its node, so it is never refused."""


def fold(node: Node, inputs: Sequence[Array]) -> Array:
    """The result of a pure node, rounded to its type. A few bytes of a model can ask for any amount of work."""
    footprint = node.op.footprint([value.type for value in node.inputs], node.output.type)
    stored = sum(math.prod(size for size, stride in zip(x.shape, x.strides, strict=True) if stride) for x in inputs)
    if not dims.provably_at_most(footprint, _FOLDED_ELEMENTS + _FOLDED_GROWTH * stored):
        raise RunError("it is too large to fold")
    return rounded(evaluate(node.op, inputs)[0], node.output.dtype)


class FoldingBudget:
    """A fixed number of bytes to work through, and more for each of the model's own constants that folding meets."""

    def __init__(self) -> None:
        self._left = _BYTES
        self._met: WeakValueDictionary[int, Array] = WeakValueDictionary()

    def fold(self, node: Node, inputs: Sequence[Array]) -> Array:
        for owner in map(_owner, inputs):
            if id(owner) not in self._met:
                self._met[id(owner)] = owner
                self._left += _BYTES_PER_STORED_BYTE * owner.nbytes
        cost = _cost(node, inputs)
        if cost > max(self._left, _SMALL_BYTES):
            raise RunError("the model has reached the limit on constant folding")
        result = fold(node, inputs)
        if id(owner := _owner(result)) not in self._met:
            self._met[id(owner)] = owner
            self._left -= cost
        return result


def _cost(node: Node, inputs: Sequence[Array]) -> int:
    op, result, types = node.op, node.output.type, [value.type for value in node.inputs]
    copied = result.size if isinstance(op, ops.Reshape) and not inputs[0].flags.c_contiguous else 0
    nbytes = (op.footprint(types, result) + copied) * result.dtype.itemsize
    return max(dims.estimate(nbytes), dims.estimate(op.flops(types, result)) // _FLOPS_PER_BYTE)


def _owner(array: Array) -> Array:
    """The array whose memory a view shares."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
