"""The matmul on Intel's AMX, whose eight registers each hold 16 rows of 16 words.

A register is loaded from rows that lie evenly apart, which a convolution's windows do not. So a block of rows is first
copied to scratch memory, and rounded to bfloat16 on the way if it holds floats. The panels are those of the vector dot
products, and where Linux refuses the registers, the same kernel uses those instead.
"""

from __future__ import annotations

import struct

import numpy as np

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel, Lanes, Operand
from tensorglass.backends.cpu.kernels import matmul, microkernel, sharing
from tensorglass.backends.cpu.kernels.dots import Dot
from tensorglass.backends.cpu.kernels.matmul import MatmulProblem
from tensorglass.backends.cpu.kernels.microkernel import CACHE_LINE, MultiplyAdd, RegisterTile, SumAxis
from tensorglass.backends.cpu.kernels.regions import BoundSink
from tensorglass.backends.cpu.llvm.values import Index, Pointer, Val
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array, DType
from tensorglass.runtime import abi
from tensorglass.schedule.repeats import written_once
from tensorglass.schedule.tensors import Tensor, extent, joint_runs
from tensorglass.systems.linux import AMX_REQUEST

_SIDE = 16
_WORD = 4
TILE = RegisterTile(2 * _SIDE, 2, _SIDE)
"""Registers 0 to 3 hold its sums, 4 and 5 the rows, and 6 and 7 the columns."""
_LEFT, _RIGHT = 4, 6
_CONFIGURATION = struct.pack("<B15x8H16x8B8x", 1, *[_SIDE * _WORD] * 8, *[_SIDE] * 8)
"""The palette, each register's bytes in a row, and each one's rows."""
_LEAST_ROWS, _LEAST_WORDS = 4, 8
"""With fewer, most of each register would be padding."""
_MOST_PANELS = 16
"""Copying a block costs about as much as multiplying it by one panel, so a tile of work takes several."""
_LEAST_STEPS = 256
"""A tile of work should take this many steps, beside which setting the registers up costs little."""
_VECTOR_ROWS = 4
SPEED = 4
"""Words multiplied for each of float32's elements. At the peak it is 8, but loads seldom keep up."""


def suits(target: CpuTarget, rows: Dim, words: int) -> bool:
    """For a sum that is `words` long."""
    is_tall = target.shares_weights or dims.estimate(rows) >= _LEAST_ROWS
    return is_tall and words >= _LEAST_WORDS and TILE.rows * _pitch(words) * _WORD <= abi.SCRATCH_BYTES


def pack(dot: Dot, weights: Array) -> Array:
    """[..., K, N] as words, with zeros up to a whole number of steps."""
    missing = -weights.shape[-2] % (_SIDE * dot.group)
    return dot.words(np.pad(weights, [*[(0, 0)] * (weights.ndim - 2), (0, missing), (0, 0)]) if missing else weights)


def _pitch(words: int) -> int:
    """An odd number of cache lines between rows keeps them in different sets of the cache."""
    return (-(-words // _SIDE) | 1) * _SIDE


@written_once
def multiply(target: CpuTarget, problem: MatmulProblem, panels: Tensor, name: str) -> Kernel:
    """Like `matmul.multiply`. The left operand holds floats, or else words of unsigned bytes."""
    k = Kernel(name, target)
    left, sink, batch_axes, row_axes, column_axis = problem[:5]
    out, dtype = sink.tensor, left.dtype.wide
    items, rows, columns = extent(out, batch_axes), extent(out, row_axes), out.shape[column_axis]
    count, depth = dims.static(panels.shape[len(batch_axes) :][:2])
    weights = Operand(k, panels, [range(len(batch_axes)), [len(batch_axes)]])
    result = BoundSink.of(k, sink, [batch_axes, row_axes, [column_axis]])
    k.work = out.size * (depth // 8 + sink.epilogue.region.cost + 4) // _SIDE

    block, most, group = _blocking(target, items, rows, count, depth)
    copied, sums = k.scratch(dtype, most * _pitch(depth)), k.local_array(dtype, TILE.rows * TILE.columns)
    is_permitted = _ask_permission(k)
    with k.when(is_permitted):
        _configure(k)
    with k.tiles(items, dims.ceildiv(rows, block), -(-count // group)) as (item, row_block, panel_group):
        start = row_block * k.size(block)
        height = k.minimum(k.size(block), k.size(rows) - start)
        _copy_rows(k, problem, item, start, height, copied, depth)
        with (
            k.loop(panel_group * group, k.minimum(panel_group * group + group, count)) as panel,
            k.loop(0, height, TILE.rows) as top,
        ):
            # Rows past the block's end hold anything. Each reaches only its own sums, which are dropped.
            present = k.minimum(height - top, TILE.rows)
            operands = copied + top * _pitch(depth), weights.at([item, panel]), depth, present, sums
            k.branch(
                is_permitted,
                lambda: _on_tiles(k, *operands),
                lambda: _on_vectors(k, *operands, problem.multiply_add),
            )

            def drain(column: Index, lanes: Lanes) -> None:
                vectors = -(-lanes.present // _SIDE) if isinstance(lanes.present, int) else TILE.vectors
                with k.loop(0, present) as r:
                    line = [(sums + (r * TILE.columns + v * _SIDE)).load(_SIDE) for v in range(vectors)]
                    matmul.drain(k, result, [line], [item, start + top + r, column], lanes.present)

            k.vector_at(panel * TILE.columns, columns, Lanes(2, TILE.columns), drain)
    with k.when(is_permitted):
        _instruction(k, "tilerelease")
    return k


def _blocking(target: CpuTarget, items: Dim, rows: Dim, panels: int, depth: int) -> tuple[Dim, int, int]:
    """The rows in a tile of work, the most that those can be, and its panels."""
    wanted = sharing.parts_wanted(target, items)
    row_tiles = max(-(-dims.estimate(rows) // TILE.rows), 1)
    groups = min(max(-(-panels // _MOST_PANELS), -(-wanted // row_tiles)), panels)
    group = -(-panels // groups)
    # Either the block or all the panels should stay in the cache.
    tallest = min(target.l2_bytes // 4, abi.SCRATCH_BYTES) // (TILE.rows * _pitch(depth) * _WORD)
    if panels * depth * TILE.columns * _WORD <= target.l2_bytes // 2:
        tallest = min(tallest, -(-_LEAST_STEPS * _SIDE // (group * depth)))
    most = max(tallest, 1) * TILE.rows
    share = dims.ceildiv(rows, -(-wanted // groups) * TILE.rows) * TILE.rows
    return dims.clamp(share, TILE.rows, most), most, group


def _copy_rows(
    k: Kernel, problem: MatmulProblem, item: Index, start: Index, height: Index, copied: Pointer, depth: int
) -> None:
    """Each row becomes `depth` words, of which those past the end of the sum are zeros."""
    left = problem.left
    *outer, run = joint_runs(problem.sum_axes, [left])
    outer_axes, length = [axis for axes in outer for axis in axes], extent(left, run)
    source = Operand(k, left, [problem.batch, problem.rows, outer_axes, run], read_only=True)
    element = DType.U16 if left.dtype.is_float else left.dtype
    width = CACHE_LINE // element.itemsize
    with k.loop(0, height) as r:
        row = (copied + r * _pitch(depth)).cast(element)
        (row + (depth // _SIDE - 1) * width).store(k.constant(0, DType.I32, _SIDE).bits_as(element))
        with k.loop(0, k.size(extent(left, outer_axes))) as part:

            def copy(position: Index, lanes: Lanes) -> None:
                values = source.load([item, start + r, part, position], lanes).splat(width)
                (row + (part * k.size(length) + position)).store(_rounded(values), lanes.present)

            k.vectors(0, k.size(length), length, Lanes(3, width), copy)


def _rounded(values: Val) -> Val:
    """Two vectors of floats as bfloat16's bits. Subnormals become zeros, as they would in the multiplication."""
    if not values.dtype.is_float:
        return values
    upper, lower = values.shuffle(range(_SIDE, 2 * _SIDE)), values.resized(_SIDE)
    both = values.function.call("llvm.x86.avx512bf16.cvtne2ps2bf16.512", [upper, lower], DType.BF16, 2 * _SIDE)
    return both.bits_as(DType.U16)


def _on_tiles(k: Kernel, rows: Pointer, panel: Pointer, depth: int, present: Index, sums: Pointer) -> None:
    product = "tdpbf16ps" if sums.dtype.is_float else "tdpbusd"
    pitch, width = _pitch(depth), TILE.columns

    def compute(halves: int) -> None:
        squares = {2 * i + j: (i, j) for i in range(halves) for j in range(TILE.vectors)}
        for total in squares:
            _instruction(k, "tilezero", total)
        with k.loop(0, depth, _SIDE) as step:
            for total, (i, j) in squares.items():
                if j == 0:
                    _move(k, "tileloadd64", _LEFT + i, rows + (step + i * _SIDE * pitch), pitch)
                if i == 0:
                    _move(k, "tileloadd64", _RIGHT + j, panel + (step * width + j * _SIDE), width)
                _instruction(k, product, total, _LEFT + i, _RIGHT + j)
        for total, (i, j) in squares.items():
            _move(k, "tilestored64", total, sums + (i * width + j) * _SIDE, width)

    k.branch(present > _SIDE, lambda: compute(2), lambda: compute(1))


def _on_vectors(
    k: Kernel, rows: Pointer, panel: Pointer, depth: int, present: Index, sums: Pointer, multiply_add: MultiplyAdd
) -> None:
    tile = TILE._replace(rows=_VECTOR_ROWS)
    with k.loop(0, present, tile.rows) as top:
        totals = microkernel.multiply(
            k,
            rows.dtype,
            [rows + (top + r) * _pitch(depth) for r in range(tile.rows)],
            [SumAxis(depth, 1)],
            microkernel.panel_reader(k, panel, DType.I32, tile.columns, tile),
            microkernel.zeros(k, sums.dtype, tile),
            multiply_add=multiply_add,
        )
        microkernel.spill(sums + top * tile.columns, totals)


def _ask_permission(k: Kernel) -> Val:
    """Asking here means that the code is safe in any process that loads it. Once given, the answer is quick."""
    return k.call("syscall", [*map(k.index, AMX_REQUEST)], DType.I64).equals(0)


def _configure(k: Kernel) -> None:
    """Each thread has its own configuration, and other code may have changed it since the last call."""
    place = k.local_array(DType.U8, len(_CONFIGURATION))
    place.store(k.vector(_CONFIGURATION, DType.U8))
    k.call_void("llvm.x86.ldtilecfg", [place])


def _instruction(k: Kernel, name: str, *registers: int) -> None:
    k.call_void(f"llvm.x86.{name}", [k.constant(register, DType.I8) for register in registers])


def _move(k: Kernel, name: str, register: int, start: Pointer, pitch: int) -> None:
    k.call_void(f"llvm.x86.{name}", [k.constant(register, DType.I8), start, k.index(pitch * _WORD)])
