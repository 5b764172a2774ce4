"""One op in NumPy, which the interpreter and constant folding both build on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorglass.ir import ops
from tensorglass.ir.dtypes import Array, DType


def evaluate(op: ops.Op, inputs: Sequence[Array]) -> list[Array]:
    """One op whose attributes are static. Arithmetic on a narrow type gives its wide one."""
    if not op.moves_data or len({x.dtype for x in inputs}) > 1 + isinstance(op, ops.Gather):
        inputs = [x.astype(DType.of(x.dtype).wide.numpy, copy=False) for x in inputs]
    with np.errstate(all="ignore"):
        results = op.evaluate(*inputs)
    return [np.asarray(x) for x in (results if isinstance(results, list) else [results])]


def rounded(array: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(dtype.numpy, copy=False)
