"""Cutting a kernel's work finely enough for the threads that will share it."""

from __future__ import annotations

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim

_TILES_PER_THREAD = 4
"""With this many, threads that have one tile fewer than the rest wait for a fifth of the time at most."""
_TOLERATED = 1.1
"""The imbalance among threads that is not worth mending."""
_TYPICAL_MULTIPLES = 8
BYTES_PER_CYCLE = 12
"""What a core gets of data outside its own caches, such as weights or what other cores wrote."""


def parts_wanted(target: CpuTarget, others: Dim) -> int:
    """Into how many parts to cut an axis, if each part makes `others` tiles. A size that is not known may be 1."""
    return 1 if target.threads == 1 else -(-_TILES_PER_THREAD * target.threads // max(dims.estimate(others, 1), 1))


def block_for_threads(target: CpuTarget, total: Dim, block: Dim, multiple: int, others: Dim) -> Dim:
    """`block`, which suits the caches, or a smaller part of `total` if that would leave threads idle."""
    # Threads that share a column of tiles must each read its weights, so a cut has to be worth something.
    typical = total if isinstance(total, int) else _TYPICAL_MULTIPLES * multiple
    blocks = dims.ceildiv(typical, block) if isinstance(block, int) else 1
    tiles, parts = dims.estimate(others * blocks, 1), parts_wanted(target, others)
    if parts == 1 or imbalance(target, tiles) <= _TOLERATED:
        return block
    return dims.minimum(block, dims.maximum(dims.ceildiv(total, parts * multiple), 1) * multiple)


def imbalance(target: CpuTarget, tiles: int) -> float:
    """How many times longer equal tiles take than they would if every thread were busy to the end."""
    return 1 if tiles == 0 or tiles >= _TILES_PER_THREAD * target.threads else 1 + -tiles % target.threads / tiles
