"""Runs a graph one tensor at a time, so that two runs can be compared without keeping either."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tensorglass.collector import collector_paused
from tensorglass.engine.graphs import CompiledGraph
from tensorglass.ir import ops
from tensorglass.ir.copying import GraphCopy
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.evaluation import evaluate
from tensorglass.ir.graph import Graph, Value
from tensorglass.ir.interpreter import Interpreter
from tensorglass.ir.scalar import Region
from tensorglass.passes.driver import remove_dead_code
from tensorglass.progress import Progress, silent
from tensorglass.runtime.device import Device

K = TypeVar("K")


class Holder(NamedTuple, Generic[K]):
    """The tensor that holds one of the user's values. If there is a scale, it holds that value's quantized codes."""

    value: K
    scale: Array | None = None
    zero: Array | None = None

    def decode(self, stored: Array) -> Array:
        """A copy, which is dequantized if the tensor holds codes."""
        if self.scale is None or self.zero is None:
            return stored.copy(order="K")
        real: Array = (stored.astype(np.float32) - self.zero.astype(np.float32)) * self.scale.astype(np.float32)
        return real

    def encode(self, real: Array) -> Array:
        if self.scale is None or self.zero is None:
            return real
        codes: Array = evaluate(
            ops.Pointwise(Region.of("quantize", [DType.F32, DType.F32, DType.of(self.zero.dtype)])),
            [real.astype(np.float32), self.scale.astype(np.float32), self.zero],
        )[0]
        return codes


class Trace(ABC):
    """A graph that runs whole or a tensor at a time. It shows the tensors that lie outside loops and branches."""

    method: str
    """How it computes, in the words of a report."""
    compiled: CompiledGraph | None = None

    def __init__(self, graph: Graph) -> None:
        self.source, self.graph = graph, GraphCopy(graph).whole()
        remove_dead_code(self.graph)
        self._encodings = _mark_codes(self.graph)
        for name, value in zip(self.graph.output_names, self.graph.outputs, strict=True):
            value.names.append(name)

    @functools.cached_property
    def holders(self) -> dict[str, Holder[Value]]:
        return self._find_holders(self.graph)

    def _find_holders(self, graph: Graph) -> dict[str, Holder[Value]]:
        """By the user's names. If both a float tensor and its codes exist, the codes count: later layers read those."""
        values = [value for node in graph.nodes for value in node.outputs]
        named = [(name, value) for value in values for name in value.names]
        holders = {name: Holder(value) for name, value in named if name not in self._encodings}
        for mark, value in named:
            if mark in self._encodings:
                names, scale, zero = self._encodings[mark]
                holders |= dict.fromkeys(names, Holder(value, scale, zero))
        return holders

    @abstractmethod
    def run(self, feeds: Mapping[str, Array]) -> Iterator[tuple[Value, Array]]:
        """Yields every holder's tensor in order. Each array is valid until the next, and later layers see changes."""

    @abstractmethod
    def outputs(self, feeds: Mapping[str, Array]) -> list[Array]: ...


class InterpretedTrace(Trace):
    method = "this graph, in NumPy"

    def __init__(self, graph: Graph, interpreter: Callable[[], Interpreter] = Interpreter) -> None:
        super().__init__(graph)
        self._interpreter = interpreter

    def run(self, feeds: Mapping[str, Array]) -> Iterator[tuple[Value, Array]]:
        return self._interpreter().trace(self.graph, feeds)

    def outputs(self, feeds: Mapping[str, Array]) -> list[Array]:
        outputs = self._interpreter().run(self.source, feeds)
        return [outputs[name] for name in self.source.output_names]


class NativeTrace(Trace):
    """The same kernels that `compile` makes, with a pause after each. `graph` is the fused one.

    A run may raise `AssumptionError`, as on a NaN, so use it inside `with_fallback`.
    """

    method = "the compiled kernels"
    compiled: CompiledGraph

    def __init__(self, graph: Graph, device: Device, progress: Progress = silent) -> None:
        with collector_paused():
            super().__init__(graph)
        self.compiled = CompiledGraph(self.graph, device, progress, self._tap)

    def _tap(self, fused: Graph) -> list[Value]:
        self.graph, self.holders = fused, self._find_holders(fused)
        return list(dict.fromkeys(holder.value for holder in self.holders.values()))

    def run(self, feeds: Mapping[str, Array]) -> Iterator[tuple[Value, Array]]:
        return self.compiled.trace(feeds)

    def outputs(self, feeds: Mapping[str, Array]) -> list[Array]:
        return self.compiled.run(feeds)


def _mark_codes(graph: Graph) -> dict[str, tuple[list[str], Array, Array]]:
    """Gives each quantized tensor a name that rewrites will carry along, and says what float values it stands for."""
    encodings: dict[str, tuple[list[str], Array, Array]] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Pointwise) and node.op.name == "dequantize":
            codes, *parameters = node.inputs
            scale, zero = map(_constant, parameters)
            if codes.producer and scale is not None and zero is not None:
                before = codes.producer.inputs[0].names if codes.producer.op.name == "quantize" else []
                codes.names.append(mark := f"\0codes {len(encodings)}")
                encodings[mark] = [*before, *node.output.names], scale, zero
    return encodings


def _constant(value: Value) -> Array | None:
    if (made := value.made_by(ops.Reshape)) and made[1][0].is_constant:
        return made[1][0].data.reshape(value.shape)
    return value.data if value.is_constant else None
