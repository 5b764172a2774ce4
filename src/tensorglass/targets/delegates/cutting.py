"""Cuts an ONNX graph into models that run one after another, with the types that the IR gives their edges."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.onnx.blocks import Step, walk_nodes
from tensorglass.formats.onnx.program import Program
from tensorglass.formats.onnx.reader import Reader
from tensorglass.formats.onnx.writer import write_model
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Value
from tensorglass.ir.partial import is_numeric
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver
from tensorglass.sources.model_source import ModelSource
from tensorglass.sources.pins import Variant, input_types
from tensorglass.targets.partition import partition
from tensorglass.targets.view import Node, Tensor, View

_EXCHANGED = {dtype for dtype in DType if hasattr(np, dtype.label)}
"""The types of the arrays that ONNX Runtime takes and gives."""
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_MOST_FOLDED = 1024
_IR_VERSIONS = 4, 10
"""From the first, an initializer need not be an input. Only a newer opset needs more than the second."""


class Piece(NamedTuple):
    is_delegated: bool
    members: tuple[Step, ...]
    steps: tuple[Step, ...]
    """The members and the shared steps that they need, in order."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Cutter:
    """Each of the `members` goes to one piece. The other steps are shared: every piece that needs one has a copy.

    Shared are those that prepare constants; dequantizers, which a provider must see beside their readers; and those
    whose result is no tensor of one rank, as a sequence is not. Sizes that are known are written in as constants.
    """

    def __init__(self, model_source: ModelSource, variant: Variant) -> None:
        source = model_source.parsed
        if not isinstance(source, OnnxModel):
            graph = model_source.read(variant)
            Driver().run(graph, pipeline.SIMPLIFY)
            source, variant = OnnxModel(write_model(graph)), variant._replace(values={})
        self._proto, self._tensors, self._program = source.proto, source.tensors, Program(source.proto)
        reader = Reader(self._program, self._tensors)
        self.graph = reader.read_model(input_types(variant), variant.values, speculative=False)
        self._values = {name: value for name, value in reader.main_values.items() if isinstance(value, Value)}

        block = self._program.main
        self._order = {step: position for position, step in enumerate(block.steps)}
        self._constants = {*block.stored, *variant.values} - {*self.graph.input_names}
        self._producers: dict[str, Step] = {}
        for step in block.steps:
            made = list(filter(None, step.outputs))
            if step.layer.op_type != "DequantizeLinear" and all(map(self._is_known, made)):
                self._constants.update(made)
            else:
                self._producers |= dict.fromkeys(made, step)

        live = self._needed(block.outputs, lambda _: True)
        self._fixed, self._copied = set(self._constants), set[str]()
        for step in live:
            if self._fixed.issuperset(step.reads) and self._is_repeatable(step):
                self._fixed.update(step.outputs)
            is_shared = step.layer.op_type == "DequantizeLinear"
            self._copied.update(y for y in step.outputs if is_shared or y in self._fixed or y not in self._values)
        self._copied -= {*block.outputs}
        wanted = {*block.outputs, *(name for step in live for name in step.reads)} - self._copied
        self.members = [step for step in live if not wanted.isdisjoint(step.outputs)]
        self.constant_outputs = {name: self._values[name].data for name in block.outputs if name in self._constants}

    def can_delegate(self, step: Step) -> bool:
        """Whether it has work to do in a run, on arrays that can be handed over."""
        inputs = self._inputs_of(self._with_shared([step]))
        edges = (self._values.get(name) for name in (*inputs, *step.reads, *step.outputs) if name)
        is_plain = all(value is not None for value in edges)
        crossing = (name for name in (*inputs, *step.outputs) if name)
        is_exchanged = is_plain and all(self._values[name].dtype in _EXCHANGED for name in crossing)
        return is_exchanged and not self._fixed.issuperset(step.reads)

    def split(self, accepted: Collection[Step]) -> list[Piece]:
        """In an order in which they can run."""
        nodes = {step: Node(step.layer.name, step.layer.op_type) for step in self.members}
        for step, node in nodes.items():
            sources = (self._producers.get(name) for name in self._inputs_of(self._with_shared([step])))
            node.inputs = [Tensor("", producer=nodes[source]) for source in sources if source]
        steps = {node: step for step, node in nodes.items()}
        view = View(cast(Any, None), list(steps), [], [], {})  # the partitioner reads only the nodes and their edges
        parts = partition(view, [nodes[step] for step in accepted])
        groups = [[steps[node] for node in part.nodes] for part in parts]
        read = {name for group in groups for name in self._inputs_of(self._with_shared(group))}
        read.update(self.graph.output_names)
        pieces = (self.piece(group, part.accepted, read) for group, part in zip(groups, parts, strict=True))
        return [piece for piece in pieces if piece.outputs]

    def piece(self, members: Sequence[Step], is_delegated: bool, wanted: Collection[str] | None = None) -> Piece:
        """By default its outputs are all that the other members and the model's caller read."""
        if wanted is None:
            inside = set(members)
            others = self._with_shared([step for step in self.members if step not in inside])
            wanted = {*self._inputs_of(others), *self.graph.output_names}
        steps = self._with_shared(members)
        outputs = (name for step in members for name in step.outputs if name in wanted and name not in self._copied)
        return Piece(is_delegated, tuple(members), tuple(steps), self._inputs_of(steps), tuple(outputs))

    def write(self, piece: Piece) -> onnx.ModelProto:
        """A model that needs no other file. Its nodes are the piece's steps, under their layers' names."""
        least = helper.find_min_ir_version_for(self._proto.opset_import, ignore_unknown=True)
        version = min(max(self._proto.ir_version, _IR_VERSIONS[0]), max(least, _IR_VERSIONS[1]))
        model = onnx.ModelProto(ir_version=version, opset_import=self._proto.opset_import)
        model.functions.extend(self._proto.functions)
        graph = model.graph
        graph.name = "partition"
        for step in piece.steps:
            graph.node.append(step.proto)
            graph.node[-1].name = step.layer.name
        self._embed(walk_nodes([*graph.node, *(node for function in model.functions for node in function.node)]))
        for name in dict.fromkeys(name for step in piece.steps for name in step.reads if name in self._constants):
            graph.initializer.add().CopyFrom(_tensor(self._values[name].data, name))
        symbols: dict[Dim, str] = {size: str(size) for value in self.graph.inputs for size in value.shape}
        graph.input.extend(self._declared(name, symbols) for name in piece.inputs)
        graph.output.extend(self._declared(name, symbols) for name in piece.outputs)
        return model

    def _is_known(self, name: str) -> bool:
        value = self._values.get(name)
        return value is not None and is_numeric(value.known) and value.data.size <= _MOST_FOLDED

    def _is_repeatable(self, step: Step) -> bool:
        return not (step.bodies or self._program.function(step.proto) or step.layer.op_type.startswith(_RANDOM))

    def _needed(self, names: Iterable[str], follows: Callable[[str], bool]) -> list[Step]:
        found, pending = set(), list(names)
        while pending:
            step = self._producers.get(name := pending.pop())
            if step and step not in found and follows(name):
                found.add(step)
                pending += step.reads
        return sorted(found, key=self._order.__getitem__)

    def _with_shared(self, members: Sequence[Step]) -> list[Step]:
        shared = self._needed((name for step in members for name in step.reads), self._copied.__contains__)
        return sorted({*members, *shared}, key=self._order.__getitem__)

    def _inputs_of(self, steps: Sequence[Step]) -> tuple[str, ...]:
        made = {name for step in steps for name in step.outputs}
        read = dict.fromkeys(name for step in steps for name in step.reads)
        return tuple(name for name in read if name not in made and name not in self._constants)

    def _declared(self, name: str, symbols: dict[Dim, str]) -> onnx.ValueInfoProto:
        dtype, shape = self._values[name].type
        sizes = [n if isinstance(n, int) else symbols.setdefault(n, f"size.{len(symbols)}") for n in shape]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype.numpy), sizes)

    def _embed(self, nodes: Iterable[onnx.NodeProto]) -> None:
        for attribute in (attribute for node in nodes for attribute in node.attribute):
            for tensor in (attribute.t, *attribute.g.initializer):
                if tensor.data_location == onnx.TensorProto.EXTERNAL:
                    tensor.CopyFrom(_tensor(self._tensors.load(tensor), tensor.name))


def _tensor(data: Array, name: str) -> onnx.TensorProto:
    return numpy_helper.from_array(np.asarray(data, order="C"), name)
