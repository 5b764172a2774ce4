"""Ensembles of decision trees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.ops.base import Op, op
from tensorglass.ir.types import TensorType, expect


@op
class Forest(Op):
    """Walks each row of `x` down each tree, and combines the leaves of each group of trees, in order.

    `roots` is [groups, trees], and the result is [rows, groups, width]. The first nodes are the leaves: each has a
    row of `values`, and is its own two children. Node i leads to `children[i, 1]` if the row's element `features[i]`
    lies in the closed interval `bounds[i]`, and else, as for NaN, to `children[i, 0]`.

    All but `x` are constants, which `formats.composite.trees` has checked.
    """

    combine: Literal["sum", "min", "max"]
    depth: int
    """The most steps from a root to a leaf."""

    def infer(
        self,
        x: TensorType,
        roots: TensorType,
        features: TensorType,
        bounds: TensorType,
        children: TensorType,
        values: TensorType,
    ) -> TensorType:
        expect(x.rank == 2 and x.dtype in (DType.F32, DType.F64), f"trees can't take {x}")
        pairs = (features.size, 2)
        fits = bounds == x.with_shape(pairs) and children == TensorType(DType.I32, pairs)
        expect(fits and roots.rank == values.rank == 2, "the tables of the trees don't fit one another")
        return values.with_shape((x.shape[0], roots.shape[0], values.shape[1]))

    def evaluate(self, x: Array, roots: Array, features: Array, bounds: Array, children: Array, values: Array) -> Array:
        nodes, rows = np.broadcast_to(roots, (len(x), *roots.shape)), np.arange(len(x))[:, None, None]
        for _ in range(self.depth):
            tested = x[rows, features[nodes]]
            is_inside = (bounds[nodes, 0] <= tested) & (tested <= bounds[nodes, 1])
            nodes = children[nodes, is_inside.astype(np.intp)]
        combine: np.ufunc = {"sum": np.add, "min": np.minimum, "max": np.maximum}[self.combine]
        return combine.accumulate(values[nodes], 2)[:, :, -1]

    def flops(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        return output.shape[0] * inputs[1].size * (self.depth + output.shape[2])

    footprint = flops
