"""Builds the view in one pass that infers shapes, folds constants and drops no-ops, as ONNX Runtime does."""

from __future__ import annotations

import functools
from collections.abc import Hashable

import numpy as np
import onnx

from tensorglass.errors import Error
from tensorglass.formats.onnx.editing.folding import hoist_branch, read
from tensorglass.formats.onnx.editing.graph import OnnxNode, OnnxValue
from tensorglass.formats.onnx.editing.messages import FREE_INITIALIZERS, load_graph, stored_tensor
from tensorglass.formats.onnx.schemas import Schema, find_schema
from tensorglass.ir import dims
from tensorglass.ir.interpreter import Interpreter
from tensorglass.targets.preprocessing import fusions
from tensorglass.targets.preprocessing.editing import constant, lazy_constant, set_inputs
from tensorglass.targets.preprocessing.estimates import Estimates
from tensorglass.targets.preprocessing.inference import SMALL, UNNAMED, Inference, Inferred, from_proto, named_sizes
from tensorglass.targets.preprocessing.no_ops import constant_target_shape, passed_through
from tensorglass.targets.source import OnnxSource
from tensorglass.targets.view import Node, View, ViewTensor

_NOT_NUMBERS = ("string", "sequence", "optional", "map")


def build_view(source: OnnxSource, runtime_version: tuple[int, int] | None = None) -> View:
    with source.naming_errors():
        return _FirstPass(source).run(runtime_version)


class _FirstPass:
    def __init__(self, source: OnnxSource) -> None:
        self._source, proto = source, source.proto
        self._defaulted = source.signature.optional_inputs if proto.ir_version >= FREE_INITIALIZERS else ()
        inputs = dict.fromkeys(spec.name for spec in (*source.signature.inputs, *self._defaulted))
        self._graph = load_graph(source.model, inputs, {})
        self._inference = Inference(self._graph.opset_imports, proto.ir_version)
        self._estimates = Estimates(source)
        self._hints = {value.name: value.type for value in (*proto.graph.value_info, *proto.graph.output)}
        self._results = {y.name for y in self._graph.outputs}
        self._layers: dict[str, str] = {}
        self._equal: dict[Hashable, Node] = {}
        self._upstream: dict[ViewTensor, frozenset[str]] = {}
        """The symbolic sizes of the inputs from which each tensor is computed."""

    def run(self, runtime_version: tuple[int, int] | None) -> View:
        graph, specs, notes = self._graph, self._source.signature.inputs, []
        inputs = [ViewTensor(x, spec.element.label, spec.shape) for x, spec in zip(graph.inputs, specs, strict=False)]
        for tensor in inputs:
            self._upstream[tensor] = frozenset(named_sizes(tensor.shape)) - {UNNAMED}
            self._estimate(tensor)
        for node in graph.nodes:
            self._visit(node)
        fusions.rewrite(graph, runtime_version)
        if self._defaulted:
            notes.append(
                f"{len(self._defaulted)} of the initializers are also listed as inputs, so ONNX Runtime does not take "
                "them for constants; --fix removes them from the inputs"
            )
        if refusal := self._estimates.refusal:
            notes.append(f"compute and bytes are rough, as tensorglass can't read the whole model: {refusal}")
        nodes, outputs = list(map(Node.of, graph.nodes)), list(map(ViewTensor.of, graph.outputs))
        nominal, data_sizes = self._estimates.nominal_sizes, self._estimates.data_sizes
        view = View(self._source, nodes, inputs, outputs, self._layers, nominal, notes, data_sizes)
        for tensor in view.tensors():
            stored = tensor.onnx.const_value
            tensor.is_external = stored is not None and self._source.is_external(stored.meta.get("stored"))
        return view

    def _visit(self, onnx_node: OnnxNode) -> None:
        self._layers[onnx_node.name] = onnx_node.op_type
        if results := self._without_running(onnx_node):
            onnx_node.replace_with(results)
            return
        for y in onnx_node.writes:
            ViewTensor(y)
        node = Node(onnx_node, self._graph.opset_imports.get(onnx_node.domain, 1), layers=(onnx_node.name,))
        if (shape := constant_target_shape(node)) is not None:
            set_inputs(node, [node.input(0), constant(f"{node.name}/shape", shape)])
        schema = find_schema(node.domain, node.op_type, node.opset)
        node.since_version = schema.definition.since_version if schema else 1
        self._infer(node, schema)
        is_pure = onnx_node.is_pure and bool(schema or self._estimates.values)
        if tensors := (is_pure and self._folded(node)) or self._same_as(node, is_pure):
            onnx_node.replace_with([tensor.onnx for tensor in tensors])
            return
        node.flops = self._estimates.flops(node, [inner.name for inner in onnx_node.walk()])
        for tensor in node.writes:
            tensor.computed_from = _sizes_behind(node) if is_pure else ()

    def _without_running(self, node: OnnxNode) -> list[OnnxValue]:
        """The results of a Constant, of the Shape of a static tensor, and of an If whose condition is constant."""
        if node.domain or not node.writes:
            return []
        name = node.writes[0].name
        if node.op_type == "Constant" and len(stated := node.plain_attributes()) == len(node.outputs) == 1:
            ((kind, value),) = stated.items()
            if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
                return [OnnxValue(name=name, const_value=stored_tensor(value, self._graph.context))]
            if kind.startswith(("value_int", "value_float")):
                return [OnnxValue.constant(np.array(value, np.int64 if "int" in kind else np.float32), name)]
        if node.op_type == "Shape" and node.reads and (shape := ViewTensor.of(node.reads[0]).static_shape) is not None:
            start, end = (node.plain_attributes().get(bound) for bound in ("start", "end"))
            if isinstance(start, int | None) and isinstance(end, int | None) and len(node.outputs) == 1:
                return [OnnxValue.constant(np.array(shape[start:end], np.int64), name)]
        if branch := hoist_branch(node):
            for inner in branch:
                self._visit(inner)
        return [] if branch is None else list(filter(None, node.inputs))

    def _same_as(self, node: Node, is_pure: bool) -> list[ViewTensor]:
        """Earlier tensors that hold the node's results: its input if it does nothing, or an equal node's outputs."""
        if self._results.intersection(tensor.name for tensor in node.writes):
            return []
        if source := passed_through(node):
            return [source]
        if is_pure and (twin := self._equal.setdefault(node.onnx.computation_key(), node)) is not node:
            twin.layers += node.layers
            return twin.writes
        return []

    def _infer(self, node: Node, schema: Schema | None) -> None:
        found = self._inference.outputs(schema, node) if schema else [Inferred()] * len(node.outputs)
        upstream = frozenset[str]().union(*(self._upstream.get(tensor, ()) for tensor in node.reads))
        for tensor, type in zip(node.outputs, found, strict=True):
            if not tensor:
                continue
            if type.shape is None or type.dtype == "unknown":
                type = type.refined(self._contributed(tensor.name, node, has_shape=schema is None))
            if tensor.name in self._hints:
                type = type.refined(from_proto(self._hints[tensor.name]))
            tensor.dtype, tensor.shape = type
            self._upstream[tensor] = upstream
            self._estimate(tensor)

    def _contributed(self, name: str, node: Node, has_shape: bool) -> Inferred:
        """ONNX Runtime has its own inference for the operators that it adds, for which the IR's stands in."""
        value = self._estimates.values.get(name)
        if value is None:
            return Inferred()
        is_static = all(tensor.is_static for tensor in node.reads)
        is_known = is_static or (self._estimates.is_symbolic and all(x.shape is not None for x in node.reads))
        if not (has_shape and is_known):
            return Inferred(value.dtype.label)
        names = self._estimates.nominal_sizes
        shape = tuple(d if isinstance(d, int) else str(d) if str(d) in names else UNNAMED for d in value.shape)
        return Inferred(value.dtype.label, shape)

    def _estimate(self, tensor: ViewTensor) -> None:
        if tensor.is_static:
            return
        nominal, value = self._estimates.nominal_sizes, self._estimates.values.get(tensor.name)
        if value is not None:
            tensor.true_shape = tuple(map(self._estimates.number, value.shape))
            if self._estimates.data_sizes.of(tensor.name) and not dims.symbols(*value.shape) & self._input_symbols:
                return
        elif tensor.shape is not None:
            tensor.true_shape = tuple(nominal.get(size, 1) if isinstance(size, str) else size for size in tensor.shape)
        # A size without an input's name is one that inference lost, and pinning all that lies upstream brings it back.
        named = set(named_sizes(tensor.shape))
        causes = named if named <= nominal.keys() else self._upstream[tensor]
        tensor.symbols = tuple(name for name in nominal if name in causes)

    @functools.cached_property
    def _input_symbols(self) -> set[dims.Atom]:
        return dims.symbols(*map(dims.symbol, self._estimates.nominal_sizes))

    def _folded(self, node: Node) -> list[ViewTensor]:
        """Constants for its outputs, if it can be folded. A large one is computed only if a rule asks for its value."""
        # DequantizeLinear stays, so that a provider can take the quantized weight.
        if node.op_type == "DequantizeLinear" or not node.reads or not all(x.is_constant for x in node.reads):
            return []
        if any(y.dtype in _NOT_NUMBERS for y in node.writes):
            return []
        values = self._estimates.values
        known = {y.name: values[y.name].data for y in node.writes if y.name in values and values[y.name].is_constant}
        alone = None if len(known) == len(node.writes) else self._graph.extract([node.onnx], node.onnx.writes)
        results = functools.cache(lambda: known if alone is None else Interpreter().run(read(alone), {}))

        def folded(y: ViewTensor) -> ViewTensor:
            name, shape = y.name, y.static_shape
            if shape is None or y.size <= SMALL:
                return constant(name, results()[name])
            return lazy_constant(name, lambda: results()[name], y.dtype, shape)

        try:
            return list(map(folded, node.writes))
        except Error:
            return []


def _sizes_behind(node: Node) -> tuple[str, ...]:
    if node.op_type in ("Shape", "Size") and node.reads and node.reads[0].symbols:
        return node.reads[0].symbols
    varying = [tensor.computed_from for tensor in node.reads if not tensor.is_constant]
    return tuple(dict.fromkeys(name for names in varying for name in names)) if all(varying) else ()
