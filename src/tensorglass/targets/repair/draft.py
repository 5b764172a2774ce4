"""An ONNX graph under repair. Its weights stay outside its nodes, as arrays that every version of it shares."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensorglass.formats.onnx.blocks import walk_nodes
from tensorglass.formats.onnx.schemas import domain_of
from tensorglass.formats.onnx.writer.draft import code_of
from tensorglass.formats.writing import Names
from tensorglass.ir import dims
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Graph
from tensorglass.ir.types import TensorType

_SHARED_ELEMENTS = 16


class Change(NamedTuple):
    sentence: str
    gives_up: str = ""
    """How results may differ, other than by the rounding of floats."""


@dataclass
class Context:
    """What all the drafts of one repair have in common."""

    domains: Mapping[str, int]
    """The versions of the domains other than the standard one."""
    names: Names = field(default_factory=Names)
    symbols: Graph = field(default_factory=Graph)
    """Numbers the sizes that depend on data, so that those of two readings are never taken to be equal."""
    _small_constants: dict[tuple[object, ...], str] = field(default_factory=dict)

    def name_constant(self, data: Array, hint: str) -> str:
        """Equal small constants get one name, but for int8, which ONNX Runtime can't always share."""
        if data.size > _SHARED_ELEMENTS or data.dtype == np.int8:
            return self.names.claim(hint)
        key = data.dtype, data.shape, data.tobytes()
        if key not in self._small_constants:
            self._small_constants[key] = self.names.claim(hint)
        return self._small_constants[key]


@dataclass(frozen=True)
class Draft:
    """Neither a draft nor its nodes are ever changed, so an attempt that fails is simply dropped."""

    context: Context
    opset: int
    inputs: Sequence[str]
    outputs: Sequence[str]
    nodes: Sequence[onnx.NodeProto]
    """In an order in which they can run, each with a name of its own."""
    constants: Mapping[str, Array]
    types: Mapping[str, TensorType]
    """Of every tensor, constants too. A sequence has none."""
    changes: Counter[Change] = field(default_factory=Counter)
    seams: frozenset[str] = frozenset()
    """Nodes that convert at the edge of a replacement, and should cancel against those of its neighbours."""

    def alone(self, node: onnx.NodeProto) -> Draft | None:
        """One node as a model, unless it takes or gives something other than tensors."""
        reads, writes = list(dict.fromkeys(self.reads(node))), [name for name in node.output if name]
        if not all(name in self.types for name in (*reads, *writes)):
            return None
        constants = {name: self.constants[name] for name in reads if name in self.constants}
        inputs = [name for name in reads if name not in constants]
        types = {name: self.types[name] for name in (*reads, *writes)}
        return Draft(self.context, self.opset, inputs, writes, [node], constants, types)

    def spliced(self, replacements: Mapping[str, Draft]) -> Draft:
        """With other drafts in the place of the nodes of these names."""
        nodes: list[onnx.NodeProto] = []
        constants, types, changes = dict(self.constants), dict(self.types), self.changes.copy()
        for node in self.nodes:
            if part := replacements.get(node.name):
                constants.update(part.constants)
                types.update(part.types)
                changes.update(part.changes)
            nodes += part.nodes if part else [node]
        return replace(self, nodes=nodes, constants=constants, types=types, changes=changes)

    def pruned(self) -> Draft:
        """Without what no output needs."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                kept.append(node)
                needed.update(self.reads(node))
        constants = {name: data for name, data in self.constants.items() if name in needed}
        return replace(self, nodes=kept[::-1], constants=constants)

    def noting(self, change: Change, count: int = 1) -> Draft:
        return replace(self, changes=self.changes + Counter({change: count}))

    def reads(self, node: onnx.NodeProto) -> list[str]:
        """Its inputs, and what its subgraphs take from this graph."""
        inner = (name for body in bodies_of(node) for name in names_in(body) if name in self._defined)
        return [*filter(None, node.input), *inner]

    @functools.cached_property
    def _defined(self) -> set[str]:
        return {*self.inputs, *self.constants, *(name for node in self.nodes for name in node.output if name)}

    def static_shape(self, name: str) -> tuple[int, ...] | None:
        type = self.types.get(name)
        return dims.static(type.shape) if type and dims.is_static(type.shape) else None

    def proto(self, most_inline: float = np.inf) -> onnx.ModelProto:
        """A constant of more than `most_inline` elements is declared, but its contents are left out."""
        used = {domain_of(node.domain) for node in walk_nodes(self.nodes)}
        versions = {"": self.opset} | {d: v for d, v in self.context.domains.items() if d and d in used}
        opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
        model = onnx.ModelProto(ir_version=helper.find_min_ir_version_for(opsets[:1]), opset_import=opsets)
        graph = model.graph
        graph.name = "main"
        graph.node.extend(self.nodes)
        graph.input.extend(map(self._value_info, self.inputs))
        graph.output.extend(map(self._value_info, self.outputs))
        inner = (name for node in self.nodes for name in node.output if name not in self.outputs)
        graph.value_info.extend(self._value_info(name) for name in inner if name in self.types)
        for name, data in self.constants.items():
            dtype = DType.of(data.dtype)
            tensor = graph.initializer.add(name=name, data_type=code_of(dtype), dims=data.shape)
            if data.size <= most_inline:
                is_packed = dtype.bits < 8 and dtype is not DType.BOOL
                tensor.raw_data = numpy_helper.from_array(data).raw_data if is_packed else data.tobytes()
        return model

    def _value_info(self, name: str) -> onnx.ValueInfoProto:
        dtype, shape = self.types[name]
        sizes = [size if isinstance(size, int) else None if "?" in str(size) else str(size) for size in shape]
        return helper.make_tensor_value_info(name, code_of(dtype), sizes)


def bodies_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def names_in(graph: onnx.GraphProto) -> Iterable[str]:
    """Of all tensors that it or its subgraphs mention."""
    yield from (value.name for value in (*graph.input, *graph.output))
    yield from (tensor.name for tensor in graph.initializer)
    for node in graph.node:
        yield from (*node.input, *node.output)
        for body in bodies_of(node):
            yield from names_in(body)


def renamed(node: onnx.NodeProto, names: Mapping[str, str]) -> onnx.NodeProto:
    """A copy in which tensors have other names, in its subgraphs too."""
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    for inner in walk_nodes([copy]):
        inner.input[:] = [names.get(name, name) for name in inner.input]
        inner.output[:] = [names.get(name, name) for name in inner.output]
        for body in bodies_of(inner):
            for value in (*body.input, *body.output, *body.value_info):
                value.name = names.get(value.name, value.name)
            for tensor in body.initializer:
                tensor.name = names.get(tensor.name, tensor.name)
    return copy


def type_of(data: Array) -> TensorType:
    return TensorType(DType.of(data.dtype), data.shape)
