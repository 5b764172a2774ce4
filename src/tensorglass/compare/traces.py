"""Runs a graph one tensor at a time, so that two runs can be compared without keeping either."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tensorglass.cpu import backend, lowering
from tensorglass.cpu.objects import ObjectCode
from tensorglass.engine import compiler
from tensorglass.engine.variants import Progress, silent
from tensorglass.ir import ops
from tensorglass.ir.copying import GraphCopy
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Graph, Value
from tensorglass.ir.interpreter import Interpreter, evaluate
from tensorglass.ir.scalar import Region
from tensorglass.passes.driver import Driver, remove_dead_code
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.executable import Executable


class Holder(NamedTuple):
    """Where one of the user's values now is. With a scale, that holds its quantized codes."""

    value: Value
    scale: Array | None = None
    zero: Array | None = None

    def decode(self, stored: Array) -> Array:
        """A copy, in the user's own terms."""
        if self.scale is None or self.zero is None:
            return stored.copy(order="K")
        real: Array = (stored.astype(np.float32) - self.zero.astype(np.float32)) * self.scale.astype(np.float32)
        return real

    def encode(self, real: Array) -> Array:
        if self.scale is None or self.zero is None:
            return real
        codes: Array = evaluate(
            ops.Pointwise(Region.of("quantize", [DType.F32, DType.F32, self.value.dtype])),
            [real.astype(np.float32), self.scale.astype(np.float32), self.zero],
        )[0]
        return codes


class Trace(ABC):
    """It works on a copy of the graph, and sees what lies outside loops and branches."""

    def __init__(self, graph: Graph) -> None:
        self.graph = GraphCopy(graph).whole()
        remove_dead_code(self.graph)
        self._encodings = _mark_codes(self.graph)
        for name, value in zip(self.graph.output_names, self.graph.outputs, strict=True):
            value.names.append(name)

    @functools.cached_property
    def holders(self) -> dict[str, Holder]:
        """By the user's name. Of a float tensor and its codes, the codes are what later layers read."""
        values = [value for node in self.graph.nodes for value in node.outputs]
        named = [(name, value) for value in values for name in value.names]
        holders = {name: Holder(value) for name, value in named if name not in self._encodings}
        for mark, value in named:
            if mark in self._encodings:
                names, scale, zero = self._encodings[mark]
                holders |= dict.fromkeys(names, Holder(value, scale, zero))
        return holders

    @abstractmethod
    def run(self, feeds: Mapping[str, Array]) -> Iterator[tuple[Value, Array]]:
        """At least each holder, in order. An array lasts until the next, and later layers see what is written to it."""


class InterpretedTrace(Trace):
    def __init__(self, graph: Graph, round_each_op: bool = False) -> None:
        super().__init__(graph)
        self._round_each_op = round_each_op

    def run(self, feeds: Mapping[str, Array]) -> Iterator[tuple[Value, Array]]:
        return Interpreter(self._round_each_op).trace(self.graph, feeds)


class NativeTrace(Trace):
    """The very kernels that `compile` makes, with a pause after each. `graph` is the fused one, and `plan` its steps.

    If `optimistic`, a run may raise `AssumptionError`, as on a NaN, and must be repeated on a trace that is not.
    """

    def __init__(
        self,
        graph: Graph,
        threads: int,
        optimistic: bool = True,
        driver: Driver | None = None,
        progress: Progress = silent,
    ) -> None:
        target = compiler.host_target(threads, optimistic)
        with compiler.collector_paused(), ObjectCode(target.isa, Cache()) as objects:
            super().__init__(graph)
            compiler.optimise(self.graph, target, driver or Driver(), progress)
            self._taps = list(dict.fromkeys(holder.value for holder in self.holders.values()))
            self.plan = lowering.lower(
                self.graph, target, functools.partial(progress, "writing kernels"), (), self._taps, objects.request
            )
            built = backend.build_from(self.plan, objects, functools.partial(progress, "compiling kernels"))
        self.executable = Executable(*built, threads)

    def arguments(self, feeds: Mapping[str, Array]) -> list[Array]:
        return [np.asarray(feeds[port.name], order="C") for port in self.executable.program.inputs]

    def run(self, feeds: Mapping[str, Array]) -> Iterator[tuple[Value, Array]]:
        return ((self._taps[number], view) for number, view in self.executable.trace(self.arguments(feeds)))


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
