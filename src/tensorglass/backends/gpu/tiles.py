"""The tiles that a matmul could use, in the order of the times that a model of the GPU predicts for them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tensorglass.backends.gpu.kernel import block_for
from tensorglass.backends.gpu.target import Precision
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.runtime.gpu.architectures import Architecture

LEAST_SIDE = 16
"""`tl.dot` takes nothing smaller."""
MOST_CANDIDATES = 12

_SIDES = (16, 32, 64, 128, 256)
_STEP_BYTES = (32, 64, 128, 256, 512)
_SPLITS = (1, 2, 3, 4, 6, 8, 9, 12, 16)
_MOST_FLOAT32_VALUES = 96
"""A thread's sums, and two registers for each float32 operand that it loads. More have been seen to spill."""


class MatmulTile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    """How many steps along the depth are in flight."""
    splits: int = 1
    """How many programs share each sum. A second kernel adds their parts."""

    def programs(self, batch: Dim, rows: Dim, columns: Dim) -> Dim:
        return self.splits * batch * dims.ceildiv(rows, self.rows) * dims.ceildiv(columns, self.columns)


class Workload(NamedTuple):
    """All that a matmul's time depends on, beside its tile."""

    architecture: Architecture
    precision: Precision
    batch: int
    rows: int
    columns: int
    depth: int
    steps: range
    """The lengths that a step along the depth may have."""
    may_split: bool


@functools.lru_cache(1024)
def ranked_tiles(work: Workload) -> list[MatmulTile]:
    """The best few. No shape comes more than twice, so that tuning can find what the model misses."""
    if not work.precision.uses_dot:
        rows, columns = (block_for(size, 32, LEAST_SIDE) for size in (work.rows, work.columns))
        return [MatmulTile(rows, columns, LEAST_SIDE, max(rows * columns // 128, 2), 1)]
    chosen: list[MatmulTile] = []
    for tile in sorted(_possible_tiles(work), key=functools.partial(predicted_clocks, work)):
        if sum((tile[:2], tile.splits > 1) == (other[:2], other.splits > 1) for other in chosen) < 2:
            chosen.append(tile)
    return chosen[:MOST_CANDIDATES]


def _possible_tiles(work: Workload) -> Iterator[MatmulTile]:
    size, architecture = work.precision.operand.itemsize, work.architecture
    heights, widths = ([n for n in _SIDES if n == LEAST_SIDE or n < 2 * whole] for whole in (work.rows, work.columns))
    shortest, *longer = (step // size for step in _STEP_BYTES if step // size >= work.steps.start)
    depths = [shortest, *(n for n in longer if n < 2 * work.depth and n in work.steps)]
    # For a thread. Operands take as many registers again, unless the tensor cores read them from shared memory.
    most_sums = 128 if size == 2 and architecture.multiplies_from_shared else 64
    if work.precision.name == "fp32":  # only GPUs with warps of 64 have matrix units for it; the others need more room
        most_sums = architecture.warp
    for rows, columns, depth in itertools.product(heights, widths, depths):
        steps, stage_bytes = -(-work.depth // depth), (rows + columns) * depth * size
        for warps in (4, 8) if rows * columns >= 128 * 64 else (2 if rows * columns <= 512 else 4,):
            threads = warps * architecture.warp
            sums, words = rows * columns / threads, stage_bytes / 4 / threads
            if sums > most_sums or words > most_sums / 2 or (size == 4 and sums + 2 * words > _MOST_FLOAT32_VALUES):
                continue
            for splits in _SPLITS if work.may_split else (1,):
                tile = MatmulTile(rows, columns, depth, warps, 1, splits)
                if splits == 1 or (steps % splits == 0 and _programs(work, tile) <= 2 * architecture.multiprocessors):
                    deepest = max(min(steps // splits + 1, architecture.shared_bytes // stage_bytes), 1)
                    stages = (2,) if architecture.device == "rocm" else (3, 4, 6)
                    yield from (tile._replace(stages=n) for n in sorted({min(n, deepest) for n in stages}))


def _programs(work: Workload, tile: MatmulTile) -> int:
    return dims.estimate(tile.programs(work.batch, work.rows, work.columns))


def predicted_clocks(work: Workload, tile: MatmulTile) -> float:
    """Of the busiest multiprocessor. The constants are estimates of an H100's latencies and rates, and are not fitted.

    A program is busy while it multiplies or loads from the L2 cache, and waits for the loads that its stages don't
    hide. Programs that fit on a multiprocessor together wait together.
    """
    architecture, size = work.architecture, work.precision.operand.itemsize
    area, threads = tile.rows * tile.columns, tile.warps * architecture.warp
    steps, stage_bytes = -(-work.depth // tile.depth) // tile.splits, (tile.rows + tile.columns) * tile.depth * size
    programs = -(-_programs(work, tile) // architecture.multiprocessors)
    registers = min(64 + 1.3 * area / threads, 255) * threads
    together = max(min(programs, architecture.shared_bytes // (stage_bytes * tile.stages), 65536 // registers), 1)
    rate = architecture.tensor_rate * 2 / size / (3 if work.precision.name == "tf32x3" else 1)
    multiplying = 2 * area * tile.depth / (rate * (1 if tile.rows >= 64 else 0.5))
    busy = steps * math.hypot(multiplying, stage_bytes / 60) + area / 10
    waiting = 1500 + steps * (40 + 700 / max(tile.stages - 1, 1))
    clocks = math.hypot(programs * busy, math.ceil(programs / together) * waiting) + 1500 * programs / together
    return clocks + (tile.splits > 1) * (2500 + tile.splits * work.batch * work.rows * work.columns / 600)
