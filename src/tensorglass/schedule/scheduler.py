"""Walks a graph in order, gives each value a tensor, and collects the steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic

import numpy as np

from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Node, Provenance, Value
from tensorglass.ir.layout import AxisOrder, Layout
from tensorglass.ir.scalar import Region
from tensorglass.ir.types import with_rank
from tensorglass.runtime.program import VERY_LARGE
from tensorglass.schedule.backend import Backend, Kernel, TargetT
from tensorglass.schedule.destinations import Destinations
from tensorglass.schedule.formulas import Formula
from tensorglass.schedule.steps import Branch, CheckSizes, Launch, Step
from tensorglass.schedule.tensors import Tensor


class Scheduler(Generic[TargetT]):
    """The state that lowerings share."""

    def __init__(self, backend: Backend[TargetT], on_kernel: Callable[[str], None] = lambda _: None) -> None:
        self.backend = backend
        self._on_kernel = on_kernel
        self.destinations = Destinations(backend.storage_type)
        self.steps: list[Step] = []
        self.tensors: dict[Value, Tensor] = {}
        self.provenance = Provenance()
        self.tied_matmuls: dict[Node, Node] = {}
        """For a lookup in an embedding, the matmul whose weights are that embedding's transpose."""
        self.taps: dict[Value, int] = {}
        self._rearranged: dict[tuple[Tensor, AxisOrder, DType | None], Tensor] = {}
        self._assumed: set[Dim] = {1}

    def tensor(self, value: Value) -> Tensor:
        if value.is_constant and value not in self.tensors:
            self.tensors[value] = Tensor.constant(value.data)
        return self.tensors[value]

    def result(self, value: Value, order: Sequence[int] | None = None) -> Tensor:
        """Where to write `value`. Row-major is preferred unless an order is given."""
        self.tensors[value] = self.destinations.place(value, tuple(range(value.rank) if order is None else order))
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
                change = "narrow" if copy.dtype.bits < tensor.dtype.bits else "widen"
                self.copy(tensor, copy, "layout copy" if copy.dtype is tensor.dtype else change)
        return self._rearranged[key]

    def copy(self, source: Tensor, destination: Tensor, name: str = "copy") -> None:
        if source != destination:
            self.launch(self.backend.copy(source, destination, name), destination)

    def launch(self, k: Kernel, result: Tensor, flops: Dim = 0) -> None:
        if result.size == 0:
            return
        for condition in k.assumptions:
            if condition not in self._assumed:
                self._assumed.add(condition)
                self.steps.append(CheckSizes(ops.Check(condition, VERY_LARGE, (), "assumption"), self.provenance))
        step = Launch.of(k, result, self.provenance, flops)
        self.steps.append(step)
        self._on_kernel(step.source)

    def bind(self, *symbols: Dim) -> None:
        self.destinations.bound |= dims.symbols(*symbols)

    @contextmanager
    def nested(self) -> Iterator[list[Step]]:
        """Collects the steps of a branch or a loop's body, whose symbols and copies are not seen outside it."""
        outer = self.steps, self.destinations.bound, self._rearranged, self._assumed, self.provenance
        self.steps, self.destinations.bound = [], set(self.destinations.bound)
        self._rearranged, self._assumed = dict(self._rearranged), set(self._assumed)
        yield self.steps
        self.steps, self.destinations.bound, self._rearranged, self._assumed, self.provenance = outer

    def either(
        self, condition: Dim, if_true: Callable[[], None], if_false: Callable[[], None], same_work: bool = False
    ) -> None:
        """Lowers one of two alternatives. Where sizes are symbolic, both are compiled and each run takes one."""
        if isinstance(condition, int):
            (if_true if condition else if_false)()
            return
        sides = []
        for lower in (if_true, if_false):
            with self.nested() as steps:
                lower()
            sides.append(steps)
        self.steps.append(Branch(condition, sides[0], sides[1], same_work))
