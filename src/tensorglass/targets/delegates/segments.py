"""Cuts an ONNX graph into models that run one after another, with the types that the IR gives their edges."""

from __future__ import annotations

from collections.abc import Collection, Container
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.onnx.editing.folding import fold_constants
from tensorglass.formats.onnx.editing.graph import OnnxNode, OnnxValue, ancestors, inputs_of
from tensorglass.formats.onnx.editing.messages import load_graph, to_message
from tensorglass.formats.onnx.writer import write_model
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver
from tensorglass.sources.model_source import ModelSource
from tensorglass.sources.pins import Variant, input_types
from tensorglass.targets.partition import take_turns

_EXCHANGED = {dtype for dtype in DType if hasattr(np, dtype.label)}
"""The types of the arrays that ONNX Runtime takes and gives."""
_MOST_FOLDED = 1024
"""Enough for shape arithmetic. Each side prepares larger constants itself, so no more copies of weights are held."""
_NEWEST_NEEDLESS_IR_VERSION = 10
"""Only a newer opset needs a newer version of the format, which an older ONNX Runtime would refuse."""


class Segment(NamedTuple):
    """The nodes that run together, on the delegate or on our kernels."""

    is_delegated: bool
    members: tuple[OnnxNode, ...]
    nodes: tuple[OnnxNode, ...]
    """The members and the shared nodes that they need, in order."""
    inputs: tuple[OnnxValue, ...]
    outputs: tuple[OnnxValue, ...]


class Segmenter:
    """Each of the `members` goes to one segment. The other nodes are shared: each segment that needs one has a copy.

    Shared are those that prepare constants; dequantizers, which a provider must see beside their readers; and those
    whose result is no tensor of one rank, as a sequence is not. Sizes that are known are written in as constants.
    """

    def __init__(self, source: ModelSource, variant: Variant) -> None:
        model = source.parsed
        if not isinstance(model, OnnxModel):
            graph = source.read(variant)
            Driver().run(graph, pipeline.SIMPLIFY)
            model, variant = OnnxModel(write_model(graph)), variant._replace(values={})
        self.graph = load_graph(model, input_types(variant), variant.values)
        fold_constants(self.graph, _MOST_FOLDED)
        nodes, results = self.graph.nodes, set(self.graph.outputs)
        self._order = {node: position for position, node in enumerate(nodes)}
        functions = {(function.domain, function.name) for function in model.proto.functions}
        self._fixed = {x for x in self.graph.values() if x.is_constant}
        self._copied: set[OnnxValue] = set()
        for node in nodes:
            if self._fixed.issuperset(node.reads) and node.is_pure and (node.domain, node.op_type) not in functions:
                self._fixed.update(node.writes)
            is_shared = node.op_type == "DequantizeLinear"
            self._copied.update(y for y in node.writes if is_shared or y in self._fixed or not y.tensor_type)
        self._copied -= results
        wanted = {*results, *(x for node in nodes for x in node.reads)} - self._copied
        self.members = [node for node in nodes if not wanted.isdisjoint(node.writes)]

    def can_delegate(self, node: OnnxNode) -> bool:
        """Whether it has work to do in a run, on arrays that can be handed over."""
        crossing = (*self._inputs_for([node]), *node.writes)
        is_plain = all(value.tensor_type for value in (*crossing, *node.reads))
        is_exchanged = is_plain and all(value.element in _EXCHANGED for value in crossing)
        return is_exchanged and not self._fixed.issuperset(node.reads)

    def split(self, accepted: Container[OnnxNode]) -> list[Segment]:
        """In an order in which they can run."""
        needs = {node: {source for x in self._inputs_for([node]) if (source := x.producer())} for node in self.members}
        turns = take_turns(needs, accepted)
        read = {*self.graph.outputs, *(x for _, group in turns for x in self._inputs_for(group))}
        segments = (self.segment(group, is_accepted, read) for is_accepted, group in turns)
        return [segment for segment in segments if segment.outputs]

    def segment(
        self, members: Collection[OnnxNode], is_delegated: bool, wanted: Container[OnnxValue] | None = None
    ) -> Segment:
        """By default its outputs are all that the other members and the model's caller read."""
        if wanted is None:
            wanted = {*self.graph.outputs, *self._inputs_for({*self.members} - {*members})}
        members = tuple(sorted(members, key=self._order.__getitem__))
        nodes = self._with_shared(members)
        outputs = (y for node in members for y in node.writes if y in wanted and y not in self._copied)
        return Segment(is_delegated, members, tuple(nodes), tuple(inputs_of(nodes)), tuple(outputs))

    def write(self, segment: Segment) -> onnx.ModelProto:
        """A model that needs no other file. Its nodes are the segment's, under their layers' names."""
        part = self.graph.extract(segment.nodes, segment.outputs)
        symbols: dict[Dim, str] = {size: str(size) for x in self.graph.inputs for size in x.sizes or ()}
        for value in (*part.inputs, *part.outputs):
            sizes = value.sizes or ()
            value.declare([n if isinstance(n, int) else symbols.setdefault(n, f"size.{len(symbols)}") for n in sizes])
        model = to_message(part)
        least = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
        model.ir_version = min(model.ir_version, max(least, _NEWEST_NEEDLESS_IR_VERSION))
        return model

    def _with_shared(self, members: Collection[OnnxNode]) -> list[OnnxNode]:
        shared = ancestors((x for node in members for x in node.reads), self._copied.__contains__)
        return sorted({*members, *shared}, key=self._order.__getitem__)

    def _inputs_for(self, members: Collection[OnnxNode]) -> list[OnnxValue]:
        return inputs_of(self._with_shared(members))
