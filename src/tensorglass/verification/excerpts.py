"""Cuts some nodes out of an ONNX graph as a model of their own, whose inputs are the reference's tensors."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.onnx.editing.graph import OnnxGraph, OnnxNode, OnnxValue, ancestors
from tensorglass.formats.onnx.editing.messages import load_graph, to_message
from tensorglass.formats.onnx.writer import write_model
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.interpreter import Interpreter
from tensorglass.ir.types import TensorType
from tensorglass.verification.cases import Case, CheckedModel

_MOST_SIZES = 8


class Excerpt(NamedTuple):
    proto: onnx.ModelProto
    case: Case
    nodes: Sequence[OnnxNode]
    """The chosen nodes, without those that only compute constants."""


class ExcerptCutter:
    """`nodes` lists the nodes to choose from. A node that computes a constant is copied along with its readers."""

    def __init__(self, case: Case) -> None:
        if not isinstance(case.model.source.parsed, OnnxModel):
            written = write_model(case.graph, case.model.signature)
            case = Case(CheckedModel(written), {name: case.feeds[name] for name in case.graph.input_names})
        parsed = case.model.source.parsed
        assert isinstance(parsed, OnnxModel)
        pinned = {name: data for name, data in case.model.pinned.values.items() if name not in case.feeds}
        self._graph = load_graph(parsed, dict.fromkeys(case.feeds), pinned)
        self._graph.remove_dead_code()
        stated = {info.name: info.type for info in (*parsed.proto.graph.value_info, *parsed.proto.graph.output)}
        for y in (y for node in self._graph.nodes for y in node.writes):
            y.declared = stated.get(y.name)  # an engine may trip over these
        self._symbols = {size for spec in case.model.signature.inputs for size in spec.shape or ()}
        self._named = case.graph.named_values()
        self._arrays = {name: value.data for name, value in self._named.items() if value.is_constant}
        for value, array in Interpreter().trace(case.graph, case.feeds):
            with np.errstate(all="ignore"):
                self._arrays |= dict.fromkeys(value.names, array.astype(value.dtype.numpy, copy=False))
        for name, value in zip(case.graph.input_names, case.graph.inputs, strict=True):
            self._arrays |= dict.fromkeys(value.names, case.feeds[name])
        self._arrays |= case.feeds

        self._varying = set(self._graph.inputs)
        for node in self._graph.nodes:
            if not self._varying.isdisjoint(node.reads):
                self._varying.update(node.writes)
        self.nodes = [n for n in self._graph.nodes if not self._varying.isdisjoint(n.writes)] or self._graph.nodes

    def cut(self, nodes: Collection[OnnxNode], outputs: Collection[str] | None = None) -> Excerpt | None:
        """By default its outputs are whatever the rest of the model reads from it. None if that is nothing."""
        chosen = set(nodes)
        made = [y for node in self.nodes if node in chosen for y in node.writes if y.name in self._arrays]
        if outputs is None:
            outputs = {y.name for y in made if y.is_graph_output() or not chosen.issuperset(y.readers)}
        if not (results := [y for y in made if y.name in outputs]):
            return None
        # A node that is not chosen stays if its result can't be fed as a tensor, as with a sequence.
        needed = ancestors(
            results, lambda x: x.producer() in chosen or not (x in self._varying and x.name in self._arrays)
        )
        kept = [node for node in self._graph.nodes if node in needed]
        part = self._graph.extract(kept, results)
        feeds = self._feed(part)
        for y in part.outputs:
            y.tensor_type = _type_of(self._arrays[y.name])
            y.declare([None] * self._arrays[y.name].ndim)
        proto = to_message(part)
        proto.producer_name, proto.graph.name = "tensorglass", "minimal"
        return Excerpt(proto, Case(CheckedModel(proto), feeds), [node for node in kept if node in chosen])

    def _feed(self, part: OnnxGraph) -> dict[str, Array]:
        """Sizes and axes that the model worked out become constants, since engines need to know them before a run."""
        feeds, given, symbols = {}, {x.name for x in self._graph.inputs}, dict[Dim, str]()
        for x in list(part.inputs):
            array = np.asarray(self._arrays[x.name], order="C")
            if x.name not in given and array.dtype == np.int64 and array.ndim <= 1 and array.size <= _MOST_SIZES:
                part.inputs.remove(x)
                x.replace_all_uses_with(OnnxValue.constant(array, x.name))
                continue
            feeds[x.name], x.tensor_type, x.const_value = array, _type_of(array), None
            sizes = self._named[x.name].shape
            for size in sizes:
                symbols.setdefault(size, str(size) if str(size) in self._symbols else f"size{len(symbols)}")
            x.declare([size if isinstance(size, int) else symbols[size] for size in sizes])
        return feeds


def _type_of(array: Array) -> TensorType:
    return TensorType(DType.of(array.dtype), array.shape)
