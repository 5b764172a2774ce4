"""Ops that slide a window over an image: convolutions and pooling."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from tensorglass.ir import dims
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import Array, DType, Index
from tensorglass.ir.ops.base import Op, op
from tensorglass.ir.ops.matmuls import in_float64, matmul_dtype
from tensorglass.ir.types import TensorType, expect

_ELEMENTS_PER_CALL = 1024
"""NumPy could go through about so many in the time that a call takes."""


class Window(NamedTuple):
    """How a window slides over the axes that follow batch and channel."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[Dim, ...]
    after: tuple[Dim, ...]

    @staticmethod
    def dense(rank: int) -> Window:
        return Window((1,) * rank, (1,) * rank, (0,) * rank, (0,) * rank)

    @property
    def is_padded(self) -> bool:
        return any(amount != 0 for amount in self.before + self.after)

    def unpadded(self) -> Window:
        return self._replace(before=(0,) * len(self.strides), after=(0,) * len(self.strides))

    def spans(self, kernel: Sequence[Dim]) -> Shape:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(kernel, self.dilations, strict=True))

    def padded(self, spatial: Sequence[Dim]) -> Shape:
        return tuple(a + size + b for a, size, b in zip(self.before, spatial, self.after, strict=True))

    def positions(self, spatial: Sequence[Dim], kernel: Sequence[Dim]) -> Shape:
        expect(all(len(part) == len(spatial) for part in (kernel, *self)), "the window's rank is not the input's")
        expect(min(self.strides + self.dilations, default=1) > 0, "strides and dilations must be positive")
        steps = zip(self.padded(spatial), self.spans(kernel), self.strides, strict=True)
        return tuple((size - span) // stride + 1 for size, span, stride in steps)

    def taps(self, kernel: Sequence[int], positions: Sequence[int]) -> Iterator[tuple[Index, Index]]:
        """For each place in the kernel, its index in the weights and that of all that it meets in a padded input."""
        for tap in np.ndindex(*kernel):
            steps = zip(tap, self.dilations, self.strides, positions, strict=True)
            yield (..., *tap), (slice(None), slice(None), *(slice(t * d, t * d + n * s, s) for t, d, s, n in steps))

    def padded_size(self, x: TensorType) -> Dim:
        return dims.product((*x.shape[:2], *self.padded(x.shape[2:])))

    def pad(self, x: Array, fill: float) -> Array:
        amounts = [(0, 0), (0, 0), *zip(dims.static(self.before), dims.static(self.after), strict=True)]
        return np.pad(x, amounts, constant_values=np.array(fill, x.dtype))

    def __repr__(self) -> str:
        plain = Window.dense(len(self.strides))
        parts = zip(self._fields, self, plain, strict=True)
        return "(" + ", ".join(f"{name}={dims.format_shape(got)}" for name, got, usual in parts if got != usual) + ")"


@op
class Conv(Op):
    """[N, C, *spatial] with weights [M, C / groups, *kernel]."""

    window: Window
    groups: int = 1
    widens: bool = False
    """As in `MatMul`."""

    def infer(self, x: TensorType, w: TensorType) -> TensorType:
        fits = x.rank == w.rank > 2 and dims.is_static(w.shape) and self.groups > 0
        fits = fits and x.shape[1] == w.shape[1] * self.groups and w.shape[0] % self.groups == 0
        expect(fits and 0 not in w.shape[2:], f"can't convolve {x} with {w} in {self.groups} groups")
        shape = (x.shape[0], w.shape[0], *self.window.positions(x.shape[2:], w.shape[2:]))
        return TensorType(matmul_dtype(x, w, self.widens), shape)

    def evaluate(self, x: Array, w: Array) -> Array:
        if self.widens:
            return in_float64(Conv(self.window, self.groups).evaluate, x, w)
        positions = dims.static(self.window.positions(x.shape[2:], w.shape[2:]))
        padded = self.window.pad(x, 0)
        grouped = w.reshape(self.groups, len(w) // self.groups, *w.shape[1:])
        total = np.zeros((len(x), *grouped.shape[:2], math.prod(positions)), x.dtype)
        for tap, index in self.window.taps(w.shape[2:], positions):
            columns = padded[index].reshape(len(x), self.groups, w.shape[1], total.shape[-1])
            weights = np.ascontiguousarray(grouped[tap])
            total += weights * columns if w.shape[1] == 1 else weights @ columns
        return total.reshape(len(x), len(w), *positions)

    def flops(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        return 2 * output.size * dims.product(inputs[1].shape[1:])

    def footprint(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        return output.size + self.window.padded_size(inputs[0])


@op
class ConvTranspose(Op):
    """The adjoint of an unpadded `Conv`: [N, C, *spatial] with weights [C, M / groups, *kernel]."""

    window: Window
    groups: int = 1

    def infer(self, x: TensorType, w: TensorType) -> TensorType:
        fits = x.rank == w.rank > 2 and x.dtype is w.dtype and dims.is_static(w.shape) and self.groups > 0
        fits = fits and x.shape[1] == w.shape[0] and w.shape[0] % self.groups == 0 and not self.window.is_padded
        expect(fits and 0 not in w.shape[2:], f"can't deconvolve {x} with {w} in {self.groups} groups")
        return x.with_shape((x.shape[0], w.shape[1] * self.groups, *self._spatial(x.shape[2:], w.shape[2:])))

    def _spatial(self, spatial: Shape, kernel: Shape) -> Shape:
        self.window.positions(spatial, kernel)
        steps = zip(spatial, self.window.strides, self.window.spans(kernel), strict=True)
        return tuple((size - 1) * stride + span for size, stride, span in steps)

    def evaluate(self, x: Array, w: Array) -> Array:
        channels = w.shape[1] * self.groups
        total = np.zeros((len(x), channels, *dims.static(self._spatial(x.shape[2:], w.shape[2:]))), x.dtype)
        grouped = w.reshape(self.groups, len(w) // self.groups, *w.shape[1:]).swapaxes(1, 2)
        columns = x.reshape(len(x), self.groups, len(w) // self.groups, math.prod(x.shape[2:]))
        for tap, index in self.window.taps(w.shape[2:], x.shape[2:]):
            total[index] += (grouped[tap] @ columns).reshape(len(x), channels, *x.shape[2:])
        return total

    def flops(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        return 2 * inputs[0].size * dims.product(inputs[1].shape[1:])


@op
class Pool(Op):
    """Padding never wins a max. In a mean it is zero, and it is counted."""

    kind: Literal["max", "mean"]
    kernel: tuple[int, ...]
    window: Window

    def infer(self, x: TensorType) -> TensorType:
        fits = x.rank > 2 and min(self.kernel, default=0) > 0 and (self.kind == "max" or x.dtype.is_float)
        expect(fits, f"can't pool {x} by {self.kernel}")
        return x.with_shape((*x.shape[:2], *self.window.positions(x.shape[2:], self.kernel)))

    def fill(self, dtype: DType) -> float:
        return dtype.extremes[0] if self.kind == "max" else 0

    def evaluate(self, x: Array) -> Array:
        positions = dims.static(self.window.positions(x.shape[2:], self.kernel))
        fill = self.fill(DType.of(x.dtype))
        padded = self.window.pad(x, fill)
        total = np.full((*x.shape[:2], *positions), fill, x.dtype)
        for _, index in self.window.taps(self.kernel, positions):
            (np.maximum if self.kind == "max" else np.add)(total, padded[index], out=total)
        return total if self.kind == "max" else total / math.prod(self.kernel)

    def flops(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        return output.size * math.prod(self.kernel)

    def footprint(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        """No weights bound the number of taps, and each one costs a call of NumPy, so all of them count."""
        return self.window.padded_size(inputs[0]) + (output.size + _ELEMENTS_PER_CALL) * math.prod(self.kernel)
