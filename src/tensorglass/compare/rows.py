"""Lines up two results whose number of rows depends on the data, such as a detector's boxes."""

from __future__ import annotations

import math

import numpy as np

from tensorglass.ir import dims
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph

_MOST_PAIRS, _MOST_PRODUCTS = 2**22, 2**30
"""Above either limit, rows are paired by position."""
_LARGEST = 1e5


def counted_axes(graph: Graph) -> list[list[int]]:
    """For each output, the axes whose sizes do not follow from the shapes of the inputs."""
    given = dims.symbols(*(size for value in graph.inputs for size in value.shape))
    return [[axis for axis, size in enumerate(y.shape) if dims.symbols(size) - given] for y in graph.outputs]


def line_up(got: Array, reference: Array, axes: list[int]) -> tuple[Array, Array]:
    """Gives both one shape. A row that only one side has is paired with zeros, and so counts wholly as error.

    Rows keep their order, which may have a meaning.
    """
    if not axes or got.ndim != reference.ndim:
        return got, reference
    axis = next((axis for axis in axes if got.shape[axis] != reference.shape[axis]), axes[0])
    a, b = np.moveaxis(got, axis, 0), np.moveaxis(reference, axis, 0)
    if a.shape[1:] != b.shape[1:] or len(a) * len(b) > _MOST_PAIRS or len(a) * b.size > _MOST_PRODUCTS:
        shape = np.maximum(a.shape, b.shape)
        a, b = (np.pad(x, [(0, extra) for extra in shape - x.shape]) for x in (a, b))
        return a, b
    ours, theirs = _pairing(*(x.reshape(len(x), math.prod(x.shape[1:])) for x in (a, b)))
    zeros = [(0, 1), *[(0, 0)] * (a.ndim - 1)]
    return np.pad(a, zeros)[ours], np.pad(b, zeros)[theirs]


def _pairing(a: Array, b: Array) -> tuple[list[int], list[int]]:
    """The indices of the paired rows in the alignment with the least squared error. -1 stands for no row.

    Pairing two rows saves twice their dot product, so this is a heaviest common subsequence.
    """
    # The clip keeps a mask that every row holds from drowning the sums.
    a, b = (np.nan_to_num(x.astype(np.float64)).clip(-_LARGEST, _LARGEST) for x in (a, b))
    dots, saved = np.einsum("ik,jk", a, b), np.zeros((len(a) + 1, len(b) + 1))
    for i, row in enumerate(dots):
        saved[i + 1, 1:] = np.maximum.accumulate(np.maximum(saved[i, 1:], saved[i, :-1] + row))
    ours, theirs, i, j = [], [], len(a), len(b)
    while i or j:
        if i and j and saved[i, j] == saved[i - 1, j - 1] + dots[i - 1, j - 1]:
            down, across = 1, 1
        else:
            down, across = (1, 0) if i and saved[i, j] == saved[i - 1, j] else (0, 1)
        i, j = i - down, j - across
        ours.append(i if down else -1)
        theirs.append(j if across else -1)
    return ours, theirs
