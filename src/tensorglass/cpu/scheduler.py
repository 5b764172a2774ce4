"""Walks a graph in order, gives each value a tensor, and collects the steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tensorglass.cpu import schedule
from tensorglass.cpu.isa import Target
from tensorglass.cpu.kernel import Kernel
from tensorglass.cpu.kernels import elementwise
from tensorglass.cpu.kernels.regions import Formula
from tensorglass.cpu.placement import Placement
from tensorglass.cpu.tensors import Tensor
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Node, Origins, Value
from tensorglass.ir.layout import AxisOrder, Layout
from tensorglass.ir.scalar import Region
from tensorglass.ir.types import with_rank

_SHARED_CYCLES = 12_000
"""Below this much work, handing data to another core costs more than it saves."""


class Scheduler:
    """The state that the functions of `lowering` share."""

    def __init__(self, target: Target, on_kernel: Callable[[str], None] = lambda _: None) -> None:
        self.target = target
        self._on_kernel = on_kernel
        self.placement = Placement()
        self.steps: list[schedule.Step] = []
        self.tensors: dict[Value, Tensor] = {}
        self.origins = Origins()
        self.products: list[Node] = []
        """The matrix products of the whole model, for lookups that share their weights."""
        self.taps: dict[Value, int] = {}
        self._rearranged: dict[tuple[Tensor, AxisOrder, DType | None], Tensor] = {}

    def tensor(self, value: Value) -> Tensor:
        if value.is_constant and value not in self.tensors:
            self.tensors[value] = Tensor.constant(value.data)
        return self.tensors[value]

    def result(self, value: Value, order: Sequence[int] | None = None) -> Tensor:
        """Where to write `value`. Row-major is preferred unless an order is given."""
        self.tensors[value] = self.placement.place(value, tuple(range(value.rank) if order is None else order))
        return self.tensors[value]

    def formula(self, region: Region, operands: Sequence[Value], shape: Shape, order: AxisOrder) -> Formula:
        """Constants are laid out in the order in which the kernel will read them."""
        tensors = []
        for tensor in map(self.tensor, operands):
            if tensor.buffer.role == "constant" and sum(size != 1 for size in tensor.shape) > 1:
                tensor = self.in_order(tensor.broadcast(with_rank(tensor.shape, len(shape))), order)
            tensors.append(tensor.broadcast(shape))
        return Formula(region, tuple(tensors))

    def in_order(self, tensor: Tensor, order: Sequence[int], dtype: DType | None = None) -> Tensor:
        """The same elements, dense in this axis order. They are copied only if they have to be, and only once.

        With `dtype`, they are stored as that, and at the start of their buffer.
        """
        dense = Layout.dense(tensor.shape, order)
        if tensor.strides == dense.strides and (dtype is None or (tensor.dtype, tensor.layout) == (dtype, dense)):
            return tensor
        key = (tensor, tuple(order), dtype)
        if key not in self._rearranged:
            if (data := tensor.array()) is not None and not tensor.layout.is_broadcast:
                self._rearranged[key] = Tensor.constant(np.asarray(data, dtype and dtype.numpy), order)
            else:
                self._rearranged[key] = copy = Tensor.temporary(dtype or tensor.dtype, tensor.shape, order)
                self.copy(tensor, copy, "layout copy" if copy.dtype is tensor.dtype else "widen")
        return self._rearranged[key]

    def copy(self, source: Tensor, destination: Tensor, name: str = "copy") -> None:
        if source != destination:
            self.launch(elementwise.copy(self.target, source, destination, name), destination)

    def launch(self, k: Kernel, result: Tensor, flops: Dim = 0) -> None:
        if result.size == 0:
            return
        shared = dims.at_most(_SHARED_CYCLES, k.work) if self.target.threads > 1 else 0
        step = schedule.Launch(
            k.name, k.source(), k.arguments, k.tile_count, shared, flops, k.bytes, self.origins, result
        )
        self.steps.append(step)
        self._on_kernel(step.source)

    def bind(self, *symbols: Dim) -> None:
        self.placement.bound |= dims.symbols(*symbols)

    @contextmanager
    def nested(self) -> Iterator[list[schedule.Step]]:
        """Collects the steps of a branch or a loop's body, whose symbols and copies are not seen outside it."""
        outer = self.steps, self.placement.bound, self._rearranged, self.origins
        self.steps, self.placement.bound, self._rearranged = [], set(outer[1]), dict(outer[2])
        yield self.steps
        self.steps, self.placement.bound, self._rearranged, self.origins = outer
