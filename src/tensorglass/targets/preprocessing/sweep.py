"""Builds the view in one sweep that infers shapes, folds constants and drops no-ops, as ONNX Runtime does."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper

from tensorglass.errors import Error
from tensorglass.formats.onnx.blocks import Block, Step, text_of, walk_nodes
from tensorglass.formats.onnx.schemas import Schema, domain_of, find_schema, opsets_of
from tensorglass.ir import dims
from tensorglass.ir.dtypes import Array
from tensorglass.targets.preprocessing import fusions
from tensorglass.targets.preprocessing.estimates import Estimates
from tensorglass.targets.preprocessing.inference import (
    SMALL,
    UNNAMED,
    Inference,
    Inferred,
    attribute_key,
    constant,
    dtype_name,
    from_proto,
    named_sizes,
    small_value,
)
from tensorglass.targets.preprocessing.no_ops import constant_target_shape, passed_through
from tensorglass.targets.source import OnnxSource
from tensorglass.targets.view import Node, Tensor, View

_Scope: TypeAlias = ChainMap[str, Tensor]

_RANDOM = ("Random", "Multinomial", "Bernoulli", "Dropout")
_MOST_SHARED = 8
"""Equal constants of up to this many elements count as one when nodes are compared."""


def build_view(source: OnnxSource, runtime_version: tuple[int, int] | None = None) -> View:
    with source.naming_errors():
        view = _Sweep(source).run()
        fusions.rewrite(view, runtime_version)
    return view


class _Sweep:
    def __init__(self, source: OnnxSource) -> None:
        self._source = source
        self._opsets = opsets_of(source.proto.opset_import)
        self._inference = Inference(self._opsets, source.proto.ir_version)
        self._estimates = Estimates(source)
        graph = source.proto.graph
        self._hints = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        self._results = set(source.block.outputs)
        self._nodes: list[Node] = []
        self._layers: dict[str, str] = {}
        self._equal: dict[Hashable, Node] = {}
        self._upstream: dict[Tensor, frozenset[str]] = {}
        """The symbolic sizes of the inputs from which each tensor is computed."""

    def run(self) -> View:
        source, notes = self._source, []
        inputs = [Tensor(spec.name, spec.element.label, spec.shape, is_input=True) for spec in source.signature.inputs]
        for tensor in inputs:
            self._upstream[tensor] = frozenset(named_sizes(tensor.shape)) - {UNNAMED}
            self._estimate(tensor)
        scope = ChainMap({tensor.name: tensor for tensor in inputs})
        if source.proto.ir_version >= 4 and (optional := source.signature.optional_inputs):
            for spec in optional:
                scope[spec.name] = self._stored(spec.name, source.block.stored[spec.name])
                scope[spec.name].load, scope[spec.name].is_input = None, True
            notes.append(
                f"{len(optional)} of the initializers are also listed as inputs, so ONNX Runtime does not take them "
                "for constants; --fix removes them from the inputs"
            )
        outputs = self._block(source.block, scope)
        for tensor in outputs:
            tensor.is_output = True
        if refusal := self._estimates.refusal:
            notes.append(f"compute and bytes are rough, as tensorglass can't read the whole model: {refusal}")
        return View(source, self._nodes, inputs, outputs, self._layers, self._estimates.nominal_sizes, notes)

    def _block(self, block: Block, scope: _Scope) -> list[Tensor]:
        scope.update(
            {name: self._stored(name, tensor) for name, tensor in block.stored.items() if name not in scope.maps[0]}
        )
        for step in block.steps:
            self._layers[step.layer.name] = step.layer.op_type
            results = self._step(step, scope)
            scope.update({name: tensor for name, tensor in zip(step.outputs, results, strict=False) if name and tensor})
        return [scope[name] for name in block.outputs]

    def _stored(self, name: str, stored: onnx.TensorProto | onnx.SparseTensorProto) -> Tensor:
        dense = stored if isinstance(stored, onnx.TensorProto) else stored.values
        tensor = Tensor(
            name, dtype_name(dense.data_type), tuple(stored.dims), is_external=self._source.is_external(dense)
        )
        is_text = tensor.dtype == "string"
        tensor.load = lambda: onnx.numpy_helper.to_array(dense) if is_text else self._source.tensors.load(stored)
        return tensor

    def _step(self, step: Step, scope: _Scope) -> list[Tensor | None]:
        proto, domain = step.proto, text_of(domain_of(step.proto.domain))
        node = Node(step.layer.name, step.layer.op_type, domain, self._opsets.get(domain, 1), layers=(step.layer.name,))
        node.attributes = {a.name: _attribute(a) for a in proto.attribute if a.type}
        node.inputs = [scope[name] if name else None for name in proto.input]
        reads = {name: scope[name] for name in step.reads}
        if (shape := constant_target_shape(node)) is not None:
            node.inputs[1] = reads[proto.input[1]] = constant(f"{node.name}/shape", shape)
        node.captures = [tensor for name, tensor in reads.items() if step.bodies and name not in proto.input]
        if not domain and (known := self._without_running(node, step, scope)):
            return known

        schema = find_schema(domain, node.op_type, node.opset)
        node.since_version = schema.definition.since_version if schema else 1
        self._infer(node, step, schema, reads)
        is_pure = not step.bodies and not node.op_type.startswith(_RANDOM) and (schema or self._estimates.values)
        if is_pure and self._fold(node, step, reads):
            return node.outputs
        if not self._results.intersection(step.outputs):
            if source := passed_through(node):
                return [source, *node.outputs[1:]]
            if is_pure and (twin := self._equal.setdefault(_identity(node, step), node)) is not node:
                twin.layers += node.layers
                return twin.outputs

        inner = [text_of(inner.name) for inner in walk_nodes([proto])][1:] if step.bodies else []
        node.flops = self._estimates.flops(node, inner)
        for tensor in node.writes:
            tensor.producer, tensor.computed_from = node, _sizes_behind(node) if is_pure else ()
        self._nodes.append(node)
        return node.outputs

    def _without_running(self, node: Node, step: Step, scope: _Scope) -> list[Tensor | None]:
        """The results of a Constant, of the Shape of a static tensor, and of an If whose condition is constant."""
        first, name = node.input(0), step.outputs[0] if step.outputs else ""
        if node.op_type == "Constant" and len(node.attributes) == 1:
            ((kind, value),) = node.attributes.items()
            if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
                return [self._stored(name, value)]
            if kind.startswith(("value_int", "value_float")):
                return [constant(name, np.array(value, np.int64 if "int" in kind else np.float32))]
        if node.op_type == "Shape" and first and first.static_shape is not None:
            start, end = node.attributes.get("start", 0), node.attributes.get("end")
            if isinstance(start, int) and isinstance(end, int | None):
                return [constant(name, np.array(first.static_shape[start:end], np.int64))]
        if node.op_type == "If" and first and first.size == 1 and (condition := small_value(first)) is not None:
            body = step.bodies.get("then_branch" if condition.item() else "else_branch")
            if body and len(body.outputs) == len(step.outputs) and not body.inputs:
                return list(self._block(body, scope.new_child()))
        return []

    def _infer(self, node: Node, step: Step, schema: Schema | None, reads: Mapping[str, Tensor]) -> None:
        found = self._inference.outputs(schema, step.proto, reads) if schema else [Inferred()] * len(step.outputs)
        upstream = frozenset[str]().union(*(self._upstream.get(tensor, ()) for tensor in reads.values()))
        for name, type in zip(step.outputs, found, strict=True):
            if not name:
                node.outputs.append(None)
                continue
            if type.shape is None or type.dtype == "unknown":
                type = type.refined(self._contributed(name, node, has_shape=schema is None))
            if name in self._hints:
                type = type.refined(from_proto(self._hints[name]))
            tensor = Tensor(name, *type)
            self._upstream[tensor] = upstream
            self._estimate(tensor)
            node.outputs.append(tensor)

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

    def _estimate(self, tensor: Tensor) -> None:
        if tensor.is_static:
            return
        nominal, value = self._estimates.nominal_sizes, self._estimates.values.get(tensor.name)
        if value is not None:
            tensor.true_shape = tuple(map(self._estimates.number, value.shape))
            if self._estimates.depends_on_data(value) and not dims.symbols(*value.shape) & self._input_symbols:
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

    def _fold(self, node: Node, step: Step, reads: Mapping[str, Tensor]) -> bool:
        """Makes the outputs constants if it can. A large one is not computed unless a rule asks for its value."""
        # DequantizeLinear stays, so that a provider can take the quantized weight.
        if node.op_type == "DequantizeLinear" or not reads or not all(x.is_constant for x in reads.values()):
            return False
        evaluated = functools.cache(lambda: self._inference.evaluate(step.proto, reads))

        def load(name: str) -> Array:
            value = self._estimates.values.get(name)
            return value.data if value is not None and value.is_constant else evaluated()[name]

        try:
            small = {x: load(x.name) for x in node.writes if not x.is_static or x.size <= SMALL}
        except Error:
            return False
        for tensor in node.writes:
            tensor.load = functools.partial(load, tensor.name)
            if tensor in small:
                tensor.shape, tensor.true_shape, tensor.symbols = small[tensor].shape, None, ()
            del self._upstream[tensor]
        return True


def _sizes_behind(node: Node) -> tuple[str, ...]:
    if node.op_type in ("Shape", "Size") and node.reads and node.reads[0].symbols:
        return node.reads[0].symbols
    varying = [tensor.computed_from for tensor in node.reads if not tensor.is_constant]
    return tuple(dict.fromkeys(name for names in varying for name in names)) if all(varying) else ()


def _attribute(attribute: onnx.AttributeProto) -> Any:
    if attribute.ref_attr_name:
        return None
    value = helper.get_attribute_value(attribute)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return list(map(text_of, value))
    return text_of(value) if isinstance(value, bytes) else value


def _identity(node: Node, step: Step) -> Hashable:
    """Equal for nodes that compute the same."""

    def of(tensor: Tensor | None) -> Hashable:
        value = small_value(tensor) if tensor and tensor.size <= _MOST_SHARED else None
        return tensor if value is None else (value.dtype, value.shape, value.tobytes())

    attributes = attribute_key(step.proto)
    return node.domain, node.op_type, attributes, tuple(map(of, node.inputs)), tuple(map(bool, step.outputs))
