"""Walks decision trees without branching on the data, several at once so that their loads overlap.

Floats become integer *keys* in the same order, so that a node's test is one subtraction and one unsigned comparison.
A node's record has four fields: its feature, its least key, the number of keys inside, and where its children are.
The records of two siblings are interleaved, so the result of the test is simply added to that last field. A leaf has
no key inside and leads to itself, and holds its row of values in place of a least key.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel, Lanes, Operand, fitted_width
from tensorglass.backends.cpu.llvm.function import Variable
from tensorglass.backends.cpu.llvm.values import Index, Pointer, Val
from tensorglass.errors import UnsupportedError
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import Array, DType
from tensorglass.schedule.tensors import Tensor

KEY_TYPES = {DType.F32: DType.U32, DType.F64: DType.U64}

_FEATURE, _LOW, _COUNT, _CHILDREN, _PAIR = 0, 2, 4, 6, 8
_WALKS = 8
"""Enough to hide the latency of a step, and few enough for x86's registers."""
_SHALLOW = 6
"""Up to this depth, taking every step is cheaper than asking whether all the walks have ended."""
_STEP_CYCLES, _TYPICAL_DEPTH = 3, 16
_FEWEST_ROWS, _TILE_BYTES, _KEYS_PER_TILE = 8, 128 << 10, 4096


class Packed(NamedTuple):
    records: Tensor
    starts: Tensor
    """The place of each root's record, as [groups, trees]."""


def pack(roots: Array, features: Array, bounds: Array, children: Array, leaves: int) -> Packed:
    """A node has a record for each way of reaching it: one beside the other roots, or one under each parent."""
    nodes = np.concatenate([children[leaves:].ravel(), roots.ravel(), [0] * (roots.size % 2)]).astype(np.intp)
    places = np.arange(len(nodes)) // 2 * _PAIR + np.arange(len(nodes)) % 2
    if places[-1] >= 2**32:
        raise UnsupportedError("the trees have more than a billion nodes")
    bits = bounds.view(f"i{bounds.itemsize}")[nodes]
    low, high = np.where(bits < 0, np.iinfo(bits.dtype).min - bits, bits).T
    is_leaf = nodes < leaves
    fields = (
        features[nodes],
        np.where(is_leaf, nodes, low),
        np.where(is_leaf, 0, high - low + 1),
        np.where(is_leaf, places, (nodes - leaves) * _PAIR),
    )
    records = np.stack([field.astype(f"u{bounds.itemsize}").reshape(-1, 2) for field in fields], 1)
    starts = places[children[leaves:].size :][: roots.size].reshape(roots.shape)
    return Packed(Tensor.constant(records), Tensor.constant(starts.astype(records.dtype)))


def ordered_keys(target: CpuTarget, x: Tensor, keys: Tensor) -> Kernel:
    """Both zeros get one key, and NaN gets one beyond an infinity's. Both tensors are row-major."""
    k = Kernel("ordered keys", target)
    source, result = Operand(k, x, [range(2)]), Operand(k, keys, [range(2)])
    signed = DType.I32 if keys.dtype is DType.U32 else DType.I64
    k.work = x.size // 4

    def convert(position: Index, lanes: Lanes) -> None:
        bits = source.load([position], lanes).bits_as(signed)
        result.store([position], k.select(bits < 0, signed.finite_range[0] - bits, bits).bits_as(keys.dtype), lanes)

    with k.tiles(dims.ceildiv(x.size, _KEYS_PER_TILE)) as (tile,):
        start = tile * _KEYS_PER_TILE
        k.vectors(start, start + _KEYS_PER_TILE, x.size, Lanes(0, target.lanes(x.dtype)), convert)
    return k


def forest(target: CpuTarget, op: ops.Forest, keys: Tensor, packed: Packed, values: Tensor, out: Tensor) -> Kernel:
    """A few trees stay in the cache while a tile of rows passes through them. `keys` is row-major."""
    k = Kernel("forest", target)
    (rows, columns), (groups, trees), (width,) = (
        keys.shape,
        dims.static(packed.starts.shape),
        dims.static(out.shape[2:]),
    )
    all_keys, records, starts = map(k.pointer, (keys, *packed))
    leaves, result = Operand(k, values, [[0], [1]]), Operand(k, out, [[0], [1], [2]])
    k.work = rows * groups * trees * (_STEP_CYCLES * min(op.depth, _TYPICAL_DEPTH) + width)
    most_rows = max(_TILE_BYTES // (max(dims.estimate(columns), 1) * keys.dtype.itemsize), 8 * _FEWEST_ROWS)
    shares = dims.minimum(dims.ceildiv(rows, _FEWEST_ROWS), 2 * target.threads if target.threads > 1 else 1)
    tiles = dims.maximum(dims.ceildiv(rows, most_rows), shares)
    lanes = Lanes(1, fitted_width(width, target.lanes(values.dtype)))

    with k.tiles(tiles, groups) as (tile, group):
        first_row, end_row = (edge * k.size(rows) // k.size(tiles) for edge in (tile, tile + 1))

        def some_trees(first: Index, count: int, are_first: bool = False) -> None:
            with k.loop(first_row, end_row) as row:
                walks = [k.variable((starts + (group * trees + first + i)).load()) for i in range(count)]
                _descend(k, op.depth, records, all_keys + row * k.size(columns), walks)
                reached = [(records + walk.value.to(DType.I64) + _LOW).load().to(DType.I64) for walk in walks]

                def combine(column: Index, lanes: Lanes) -> None:
                    place, along = [row, group, column], lanes._replace(axis=2)
                    terms = [leaves.load([leaf, column], lanes) for leaf in reached]
                    total = terms.pop(0) if are_first else result.load(place, along)
                    for term in terms:
                        total = _combined(k, op, total, term)
                    result.store(place, total, along)

                k.vectors(0, width, width, lanes, combine)

        odd = (trees - 1) % _WALKS + 1
        some_trees(0, odd, are_first=True)
        if odd < trees:
            with k.loop(odd, trees, _WALKS) as first:
                some_trees(first, _WALKS)
    return k


def _combined(k: Kernel, op: ops.Forest, a: Val, b: Val) -> Val:
    return a + b if op.combine == "sum" else k.minimum(a, b) if op.combine == "min" else k.maximum(a, b)


def _descend(k: Kernel, depth: int, records: Pointer, row: Pointer, walks: list[Variable]) -> None:
    def field(walk: Variable, offset: int) -> Val:
        return (records + walk.value.to(DType.I64) + offset).load()

    def step(_: Index = 0) -> None:
        for walk in walks:
            key = (row + field(walk, _FEATURE).to(DType.I64)).load()
            is_inside = key - field(walk, _LOW) < field(walk, _COUNT)
            walk.value = field(walk, _CHILDREN) + is_inside.to(key.dtype)

    k.repeat(min(depth, _SHALLOW), step, unroll=1)
    if depth > _SHALLOW:
        with k.forever() as leave_if:
            step()
            step()
            counts = field(walks[0], _COUNT)
            for walk in walks[1:]:
                counts |= field(walk, _COUNT)
            leave_if(counts.equals(0))
