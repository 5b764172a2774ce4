"""Cuts some nodes out of an ONNX graph as a model of their own, fed with what the reference gave them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.onnx.blocks import Step, model_block
from tensorglass.formats.onnx.tensors import TensorLoader
from tensorglass.formats.onnx.writer import write_model
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array
from tensorglass.ir.interpreter import Interpreter
from tensorglass.verification.cases import Case, Opened

_MOST_SIZES = 8
_FREE_INITIALIZERS = 4
"""The IR version since which an initializer need not be an input too."""


class Piece(NamedTuple):
    proto: onnx.ModelProto
    case: Case
    steps: Sequence[Step]
    """Without those that only prepare constants."""


class Cutter:
    """`steps` are the nodes to choose from, in order. Those that make constants come along wherever they are read."""

    def __init__(self, case: Case) -> None:
        if not isinstance(case.model.source.parsed, OnnxModel):
            written = write_model(case.graph, case.model.signature)
            case = Case(Opened(written), {name: case.feeds[name] for name in case.graph.input_names})
        parsed, file = case.model.source.parsed, case.model.onnx_file
        assert isinstance(parsed, OnnxModel)
        self._proto, self._block = parsed.proto, model_block(parsed.proto.graph)
        self._loader = TensorLoader(file.parent if file else None)
        self._pinned, self._given = case.model.pinned.values, set(case.feeds)
        self._producers = {name: step for step in self._block.steps for name in step.outputs if name}
        self._named = case.graph.named_values()
        self._arrays = {name: value.data for name, value in self._named.items() if value.is_constant}
        for value, array in Interpreter().trace(case.graph, case.feeds):
            with np.errstate(all="ignore"):
                self._arrays |= dict.fromkeys(value.names, array.astype(value.dtype.numpy, copy=False))
        for name, value in zip(case.graph.input_names, case.graph.inputs, strict=True):
            self._arrays |= dict.fromkeys(value.names, case.feeds[name])
        self._arrays |= case.feeds

        live = self._needed(self._block.outputs, set(self._block.steps))
        self._varying = set(case.feeds)
        for step in live:
            if not self._varying.isdisjoint(step.reads):
                self._varying.update(filter(None, step.outputs))
        self.steps = [step for step in live if not self._varying.isdisjoint(step.outputs)] or live

    def cut(self, steps: Collection[Step], outputs: Sequence[str] | None = None) -> Piece | None:
        """By default its outputs are whatever the rest of the model reads from it. None if that is nothing."""
        chosen = set(steps)
        if outputs is None:
            read = {*self._block.outputs, *(name for step in self.steps if step not in chosen for name in step.reads)}
            made = (name for step in self.steps if step in chosen for name in step.outputs)
            outputs = [name for name in made if name in read and name in self._arrays]
        if not outputs:
            return None
        kept = self._needed(outputs, chosen)
        inner = {name for step in kept for name in step.outputs}
        graph, feeds = onnx.GraphProto(name="minimal"), {}
        symbols: dict[Dim, str] = {}
        for name in dict.fromkeys(name for step in kept for name in step.reads if name not in inner):
            if (constant := self._constant(name)) is not None:
                graph.initializer.append(numpy_helper.from_array(np.asarray(constant, order="C"), name))
                continue
            feeds[name] = np.asarray(self._arrays[name], order="C")
            shape = self._named[name].shape
            sizes = [n if isinstance(n, int) else symbols.setdefault(n, f"size{len(symbols)}") for n in shape]
            graph.input.append(self._declare(name, sizes))
        for step in kept:
            graph.node.append(step.proto)
            graph.node[-1].name = step.layer.name
        graph.output.extend(self._declare(name, [None] * self._arrays[name].ndim) for name in outputs)
        proto = onnx.ModelProto(
            ir_version=max(self._proto.ir_version, _FREE_INITIALIZERS),
            opset_import=self._proto.opset_import,
            functions=self._proto.functions,
            producer_name="tensorglass",
            graph=graph,
        )
        return Piece(proto, Case(Opened(proto), feeds), [step for step in kept if step in chosen])

    def _needed(self, outputs: Sequence[str], chosen: Collection[Step]) -> list[Step]:
        """What is not chosen is left out, if a tensor can be fed in its place. A sequence, for one, can't be."""
        needed, pending = set(), list(outputs)
        while pending:
            step = self._producers.get(name := pending.pop())
            if step and step not in needed and (step in chosen or not self._can_feed(name)):
                needed.add(step)
                pending += step.reads
        return [step for step in self._block.steps if step in needed]

    def _can_feed(self, name: str) -> bool:
        return name in self._arrays and name in self._varying

    def _constant(self, name: str) -> Array | None:
        if name in self._given:
            return None
        if name in self._pinned:
            return self._pinned[name]
        if name in self._block.stored:
            return self._loader.load(self._block.stored[name])
        array = self._arrays[name]
        # Sizes and axes that the model worked out: engines need to know them before a run.
        return array if array.dtype == np.int64 and array.ndim <= 1 and array.size <= _MOST_SIZES else None

    def _declare(self, name: str, shape: Sequence[int | str | None]) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self._arrays[name].dtype), shape)
