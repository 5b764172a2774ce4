"""ONNX graphs and function bodies, checked and put in an order in which they can be read."""

from __future__ import annotations

import functools
import graphlib
import heapq
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.layers import describe
from tensorglass.ir.graph import Layer

MAX_NESTING = 30
"""Subgraphs and function calls within one another. Protocol Buffers itself parses few more levels."""
_SHOWN_OF_CYCLE = 5
MODULE_SCOPES = "pkg.torch.onnx.name_scopes"
_QUOTED = re.compile(r"'([^']*)'")


@dataclass(eq=False, slots=True)
class Step:
    """A node, with its layer and its checked subgraphs."""

    proto: onnx.NodeProto
    layer: Layer
    outputs: tuple[str, ...]
    bodies: Mapping[str, Block]
    """Its subgraphs, by attribute."""
    reads: tuple[str, ...]
    """Its inputs, and the outer values that its subgraphs read."""


@dataclass(eq=False)
class Block:
    """A graph, or the body of a function."""

    inputs: Sequence[str]
    stored: Mapping[str, onnx.TensorProto | onnx.SparseTensorProto]
    steps: Sequence[Step]
    outputs: Sequence[str]
    outer_reads: Mapping[str, Layer | None]
    """Each name that it uses without defining it, and a node that does so; None for an output."""

    @functools.cached_property
    def last_reads(self) -> dict[str, int]:
        positions = {name: position for position, step in enumerate(self.steps) for name in step.reads}
        return positions | dict.fromkeys(self.outputs, len(self.steps))


def model_block(graph: onnx.GraphProto) -> Block:
    return _closed(_Planner(graph.node).graph(graph))


def function_block(function: onnx.FunctionProto, outputs: Sequence[str]) -> Block:
    return _closed(_Planner(function.node).block(function.input, [], function.node, outputs))


def text_of(raw: bytes | str) -> str:
    """Protocol Buffers gives bytes for a name that is not valid UTF-8."""
    return raw if isinstance(raw, str) else raw.decode(errors="replace")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise UnsupportedError(f"subgraphs and functions are nested past the limit of {MAX_NESTING} levels")


def walk_nodes(nodes: Iterable[onnx.NodeProto], depth: int = 0) -> Iterator[onnx.NodeProto]:
    """These nodes, and those of their subgraphs."""
    check_nesting(depth)
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from walk_nodes(attribute.g.node, depth + 1)


class _Planner:
    """Makes the blocks of one graph and its subgraphs, within which no two layers have the same name."""

    def __init__(self, nodes: Iterable[onnx.NodeProto]) -> None:
        self._given = {text_of(node.name) for node in walk_nodes(nodes)}
        self._taken: set[str] = set()
        self._numbers = itertools.count()

    def graph(self, graph: onnx.GraphProto) -> Block:
        stored: list[tuple[str, onnx.TensorProto | onnx.SparseTensorProto]] = [(t.name, t) for t in graph.initializer]
        stored += [(t.values.name, t) for t in graph.sparse_initializer]
        return self.block([x.name for x in graph.input], stored, graph.node, [y.name for y in graph.output])

    def block(
        self,
        inputs: Sequence[str],
        stored: Sequence[tuple[str, onnx.TensorProto | onnx.SparseTensorProto]],
        nodes: Iterable[onnx.NodeProto],
        outputs: Sequence[str],
    ) -> Block:
        steps = [self._step(node) for node in nodes]
        given = _distinct(inputs, "inputs") | _distinct([name for name, _ in stored], "initializers")
        producers = _producers(steps, given)
        reads: dict[str, Layer | None] = dict.fromkeys(outputs)
        reads |= {name: step.layer for step in reversed(steps) for name in step.reads}
        outer = {name: layer for name, layer in reads.items() if name not in given and name not in producers}
        return Block(list(inputs), dict(stored), _ordered(steps, producers), list(outputs), outer)

    def _step(self, node: onnx.NodeProto) -> Step:
        layer = self._layer(node)
        bodies = {a.name: self.graph(a.g) for a in node.attribute if a.HasField("g")}
        reads = (*filter(None, node.input), *(name for body in bodies.values() for name in body.outer_reads))
        return Step(node, layer, tuple(node.output), bodies, reads)

    def _layer(self, node: onnx.NodeProto) -> Layer:
        name, op_type, number = text_of(node.name), text_of(node.op_type), next(self._numbers)
        if not name or name in self._taken:
            name = f"{name or op_type}_{number}"
            while name in self._given or name in self._taken:
                name += "_"
        self._taken.add(name)
        return Layer(name, op_type, module=_module(node))


def _module(node: onnx.NodeProto) -> str:
    """PyTorch's exporter lists the modules around a node, and then the call, as `['', 'layer1', 'layer1.0', 'add']`."""
    listed = next((text_of(entry.value) for entry in node.metadata_props if entry.key == MODULE_SCOPES), "")
    *_, module, call = "", "", *_QUOTED.findall(listed)
    if "batch_norm" in call and node.op_type != "BatchNormalization" and len(node.input) > 1:
        # The exporter has folded the norm into the layer before it. Only the weights still have that layer's name.
        owner, has_weights, _ = text_of(node.input[1]).rpartition(".weight")
        return owner if has_weights else module
    return module


def _closed(block: Block) -> Block:
    for name, layer in block.outer_reads.items():
        user = f"{describe(layer)} reads" if layer else "one of the outputs is"
        raise ModelError(f"{user} {name!r}, which no node, input or initializer defines")
    return block


def _distinct(names: Iterable[str], kind: str) -> set[str]:
    found: set[str] = set()
    for name in names:
        if name in found:
            raise ModelError(f"{name!r} is defined twice: two {kind} have that name")
        found.add(name)
    return found


def _producers(steps: Sequence[Step], given: set[str]) -> dict[str, int]:
    producers: dict[str, int] = {}
    for position, step in enumerate(steps):
        for name in filter(None, step.outputs):
            if name in given or name in producers:
                first = "an input or initializer" if name in given else describe(steps[producers[name]].layer)
                raise ModelError(f"{name!r} is defined twice: by {first} and by {describe(step.layer)}")
            producers[name] = position
    return producers


def _ordered(steps: Sequence[Step], producers: Mapping[str, int]) -> list[Step]:
    """A topological order, which is the stored order if that is one."""
    awaited = {
        position: {producers[name] for name in step.reads if name in producers} for position, step in enumerate(steps)
    }
    sorter = graphlib.TopologicalSorter(awaited)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = sorted(set(error.args[1]))
        shown = ", ".join(describe(steps[position].layer) for position in cycle[:_SHOWN_OF_CYCLE])
        more = " and more" * (len(cycle) > _SHOWN_OF_CYCLE)
        raise ModelError(f"the graph has a cycle through {shown}{more}") from None
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for position in sorter.get_ready():
            heapq.heappush(ready, position)
        earliest = heapq.heappop(ready)
        order.append(steps[earliest])
        sorter.done(earliest)
    return order
