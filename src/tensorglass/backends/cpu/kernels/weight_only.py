"""The weight-only quantized matmul: 4- or 8-bit weights, with a scale for each block of the sum.

A panel is two vectors wide. Of a 4-bit code's byte, the low half belongs to the first vector and the high half to the
second, so one load and two masks unpack both.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel, Lanes, Operand
from tensorglass.backends.cpu.kernels import dots, matmul, microkernel
from tensorglass.backends.cpu.kernels.microkernel import CACHE_LINE, RegisterTile, SumAxis
from tensorglass.backends.cpu.kernels.regions import BoundSink
from tensorglass.backends.cpu.llvm.values import Index, Pointer, Val
from tensorglass.ir import dims
from tensorglass.ir.dtypes import Array, DType
from tensorglass.schedule.formulas import Sink
from tensorglass.schedule.repeats import written_once
from tensorglass.schedule.tensors import Tensor, extent

F32, I16, I32, U8 = DType.F32, DType.I16, DType.I32, DType.U8
_WORD = 4
_SHORT_SUM = 32
"""This many products of 4 by 8 bits can be summed in two 16-bit halves."""
_ROWS_WORTH_EXPANDING = 6
_BLOCK_ROWS = 96
_PREFETCH_BYTES = 2048

Sums = list[list[Val]]


class QuantizedPanels(NamedTuple):
    """Codes and zero points are unsigned here. Each tensor's first axis is the panel."""

    bits: int
    block: int
    codes: Tensor
    scales: Tensor
    zeros: Tensor | int


def pack(target: CpuTarget, codes: Array, scales: Array, zeros: Array, on_integers: bool) -> QuantizedPanels:
    dtype, lanes = DType.of(codes.dtype), target.lanes(F32)
    bits, low = max(dtype.bits, 4), int(dtype.finite_range[0])
    panels = matmul.pack((codes.astype(dtype.wide.numpy) - np.array(low, dtype.wide.numpy)).view(np.uint8), 2 * lanes)
    if bits == 4:
        panels = panels[..., :lanes] | panels[..., lanes:] << 4
    if on_integers:
        panels = panels.reshape(len(panels), -1, _WORD, lanes).swapaxes(2, 3)
    unsigned = (zeros.astype(np.int32) - low).astype(np.uint8)
    is_uniform = (unsigned == unsigned.flat[0]).all()
    return QuantizedPanels(
        bits,
        len(codes) // len(scales),
        Tensor.constant(panels.reshape(len(panels), -1)),
        Tensor.constant(matmul.pack(matmul.narrowed(scales), 2 * lanes)),
        int(unsigned.flat[0]) if is_uniform else Tensor.constant(matmul.pack(unsigned, 2 * lanes)),
    )


@written_once
def weight_only_matmul(
    target: CpuTarget, x: Tensor, quantized: Sequence[Tensor], weights: QuantizedPanels, sink: Sink
) -> Kernel:
    """`x` is float, or else int8, with its blocks' scales and sums in `quantized`."""
    return _WeightOnlyMatmul(target, x, quantized, weights, sink).k


class _WeightOnlyMatmul:
    def __init__(
        self, target: CpuTarget, x: Tensor, quantized: Sequence[Tensor], weights: QuantizedPanels, sink: Sink
    ) -> None:
        self.k = k = Kernel(f"{weights.bits}-bit {'integer ' * bool(quantized)}matmul", target)
        out, groups = sink.tensor, [range(x.rank - 1), [x.rank - 1]]
        self.weights, self.lanes = weights, target.lanes(F32)
        self.x, *self.quantized = (Operand(k, tensor, groups, read_only=True) for tensor in (x, *quantized))
        self.codes, self.scales = Operand(k, weights.codes, [[0]]), Operand(k, weights.scales, [[0], [1], [2]])
        self.zeros = Operand(k, weights.zeros, [[0], [1], [2]]) if isinstance(weights.zeros, Tensor) else weights.zeros
        self.step_bytes = 2 * self.lanes * weights.bits // 8
        panels, self.blocks, width = dims.static(weights.scales.shape)
        depth, rows, result = self.blocks * weights.block, extent(out, groups[0]), BoundSink.of(k, sink, groups)
        tall = next(height for height, vectors in target.isa.tiles if vectors == 2)
        # A row has two integer sums and two float ones. If the processor multiplies by lane, it holds inputs too.
        short = target.isa.registers // (8 if target.isa.multiplies_by_lane else 4)
        block = matmul.even_block(rows, _BLOCK_ROWS, short if quantized else tall)
        k.work = out.size * depth // self.lanes

        with k.tiles(dims.ceildiv(rows, block), panels) as (row_block, self.panel):
            start = row_block * k.size(block)
            stop = k.minimum(start + k.size(block), k.size(rows))

            def over_rows(height: int, compute: Callable[[Index, int], Sums]) -> None:
                def tile(row: Index, count: int) -> None:
                    sums = compute(row, count)

                    def store(column: Index, lanes: Lanes) -> None:
                        vectors = -(-lanes.present // self.lanes) if isinstance(lanes.present, int) else 2
                        matmul.drain(k, result, [line[:vectors] for line in sums], [row, column], lanes.present)

                    k.vector_at(self.panel * width, out.shape[-1], Lanes(1, width), store)

                microkernel.row_tiles(k, start, stop, rows, height, tile)

            if quantized:
                over_rows(short, functools.partial(self._over_blocks, self._integer_block))
                return
            few_rows = functools.partial(over_rows, 1, functools.partial(self._over_blocks, self._float_block))
            k.branch(stop - start < _ROWS_WORTH_EXPANDING, few_rows, lambda: over_rows(tall, self._expand(depth)))

    def _pair(self, table: Operand, block: Index) -> list[Val]:
        return [table.load([self.panel, block, v * self.lanes], Lanes(2, self.lanes)) for v in range(2)]

    def _zero_points(self, block: Index) -> list[Val]:
        if isinstance(self.zeros, int):
            return [self.k.constant(self.zeros, I32, self.lanes)] * 2
        return [zeros.to(I32) for zeros in self._pair(self.zeros, block)]

    def _block_start(self, block: Index) -> Pointer:
        start = self.codes.at([self.panel]) + block * (self.weights.block * self.step_bytes)
        for offset in range(0, min(self.weights.block * self.step_bytes, _PREFETCH_BYTES), CACHE_LINE):
            (start + (_PREFETCH_BYTES + offset)).prefetch(2)
        return start

    def _centered(self, step: Pointer, zeros: Sequence[Val]) -> list[Val]:
        first = step.load(self.lanes).to(I32)
        codes = (
            [first & 15, first >> 4]
            if self.weights.bits == 4
            else [first, (step + self.lanes).load(self.lanes).to(I32)]
        )
        return [(code - zero).to(F32) for code, zero in zip(codes, zeros, strict=True)]

    def _over_blocks(self, partial: Callable[[Index, int, Index], Sums], row: Index, height: int) -> Sums:
        k = self.k
        totals = [[k.variable(k.constant(0, F32, self.lanes)) for _ in range(2)] for _ in range(height)]
        with k.loop(0, self.blocks) as block:
            sums, scales = partial(row, height, block), self._pair(self.scales, block)
            for line, row_totals in zip(sums, totals, strict=True):
                for value, scale, total in zip(line, scales, row_totals, strict=True):
                    total.value = value.fma(scale, total.value)
        return [[total.value for total in line] for line in totals]

    def _multiply(self, row: Index, height: int, first: Index, count: int, right: microkernel.Reader) -> Sums:
        rows = [self.x.at([row + r, first]) for r in range(height)]
        zeros = microkernel.zeros(self.k, F32, RegisterTile(height, 2, self.lanes))
        return microkernel.multiply(self.k, self.x.dtype, rows, [SumAxis(count, self.x.stride(1))], right, zeros)

    def _float_block(self, row: Index, height: int, block: Index) -> Sums:
        """With few rows each weight is used too seldom to store, so its code is widened in a register."""
        start, zeros, size = self._block_start(block), self._zero_points(block), self.weights.block
        return self._multiply(
            row, height, block * size, size, lambda i, j: self._centered(start + (i + j) * self.step_bytes, zeros)
        )

    def _expand(self, depth: int) -> Callable[[Index, int], Sums]:
        """With many rows, the panel is dequantized once into scratch memory and then multiplied as floats."""
        k, size, width = self.k, self.weights.block, 2 * self.lanes
        expanded = k.scratch(F32, depth * width)
        with k.loop(0, self.blocks) as block:
            start, zeros, scales = self._block_start(block), self._zero_points(block), self._pair(self.scales, block)
            with k.loop(0, size) as step:
                centered = self._centered(start + step * self.step_bytes, zeros)
                microkernel.spill(expanded + (block * size + step) * width, [list(map(Val.__mul__, centered, scales))])
        reader = microkernel.panel_reader(k, expanded, F32, width, RegisterTile(1, 2, self.lanes))
        return lambda row, height: self._multiply(row, height, 0, depth, reader)

    def _integer_block(self, row: Index, height: int, block: Index) -> Sums:
        start, (scales, input_sums) = self._block_start(block), self.quantized
        sum_codes = self._sum_in_words if self.k.target.isa.integer_dot == "sdot" else self._sum_in_halves
        totals = sum_codes(row, height, block, start)
        zeros = self._zero_points(block)
        return [
            [
                (total - zero * input_sums.load([row + r, block])).to(F32) * scales.load([row + r, block])
                for total, zero in zip(line, zeros, strict=True)
            ]
            for r, line in enumerate(totals)
        ]

    def _nibbles(self, start: Pointer, step: Index) -> list[Val]:
        both = (start + step * self.step_bytes).load(_WORD * self.lanes)
        return [both & 15, (both.bits_as(DType.U16) >> 4).bits_as(U8) & 15]

    def _sum_in_words(self, row: Index, height: int, block: Index, start: Pointer) -> Sums:
        size = self.weights.block
        return microkernel.multiply(
            self.k,
            I32,
            [self.x.at([row + r, block * size]).cast(I32) for r in range(height)],
            [SumAxis(size // _WORD, 1)],
            lambda base, extra: self._nibbles(start, (base + extra) * _WORD),
            microkernel.zeros(self.k, I32, RegisterTile(height, 2, self.lanes)),
            multiply_add=dots.sdot,
        )

    def _sum_in_halves(self, row: Index, height: int, block: Index, start: Pointer) -> Sums:
        k, size, lanes = self.k, self.weights.block, self.lanes
        chunk = min(size, _SHORT_SUM)
        totals = [[k.variable(k.constant(0, I32, lanes)) for _ in range(2)] for _ in range(height)]
        rows = [self.x.at([row + r, block * size]) for r in range(height)]
        with k.loop(0, size, chunk) as first:
            halves = [[k.constant(0, I16, 2 * lanes)] * 2 for _ in range(height)]
            for step in range(0, chunk, _WORD):
                codes = self._nibbles(start, first + step)
                for pointer, line in zip(rows, halves, strict=True):
                    inputs = (pointer + (first + step)).cast(I32).load().splat(lanes)
                    products = [dots.byte_pairs(vector, inputs) for vector in codes]
                    line[:] = [
                        dots.in_order(x, fence=True) for x in (map(Val.__add__, line, products) if step else products)
                    ]
            for line, row_totals in zip(halves, totals, strict=True):
                for half, total in zip(line, row_totals, strict=True):
                    total.value += dots.add_halves(half)
        return [[total.value for total in line] for line in totals]
