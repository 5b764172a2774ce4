"""The edits that ONNX Runtime's rewrites make, which keep a view's nodes in step with the graph under them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorglass.formats.onnx.editing.graph import OnnxNode, OnnxValue, lazy_tensor
from tensorglass.formats.onnx.schemas import find_schema
from tensorglass.ir.dtypes import Array
from tensorglass.targets.preprocessing.inference import dtype_code
from tensorglass.targets.view import Node, ViewTensor


def constant(name: str, array: Array) -> ViewTensor:
    return ViewTensor.of(OnnxValue.constant(array, name))


def lazy_constant(name: str, load: Callable[[], Array], dtype: str, shape: Sequence[int]) -> ViewTensor:
    return ViewTensor.of(OnnxValue(name=name, const_value=lazy_tensor(load, dtype_code(dtype), shape)))


def set_inputs(node: Node, inputs: Sequence[ViewTensor | None]) -> None:
    node.onnx.set_inputs([x.onnx if x else None for x in inputs])
    node.refresh()


def set_attributes(node: Node, **attributes: object) -> None:
    node.onnx.set_attributes(attributes)
    node.attributes = node.onnx.plain_attributes()


def become(node: Node, op_type: str, inputs: Sequence[ViewTensor | None], **attributes: object) -> None:
    schema = find_schema("", op_type, node.opset)
    node.since_version = schema.definition.since_version if schema else 1
    node.onnx.become(op_type, [x.onnx if x else None for x in inputs])
    set_attributes(node, **attributes)
    node.refresh()


def absorb(node: Node, *others: Node) -> None:
    """`node` now stands for the others too. The caller has rewired it."""
    for other in others:
        node.layers = tuple(dict.fromkeys(node.layers + other.layers))
        other.onnx.discard()


def write_instead(x: ViewTensor, y: ViewTensor) -> None:
    """The producer of `x`, which nothing else needs, writes `y` in its place."""
    y.onnx.hand_over_to(x.onnx)
    y.onnx, x.onnx.meta["view"] = x.onnx, y
    if y.producer:
        y.producer.refresh()


def insert(before: Node, like: Node, op_type: str, output: ViewTensor) -> Node:
    """A node that stands for the same layers as `like`. The caller gives it its inputs."""
    name = like.onnx.graph.context.names.claim(f"{like.name}/{op_type}")
    node = OnnxNode(op_type, [], [output.onnx], name=name, domain=like.domain)
    before.onnx.prepend(node)
    return Node(node, like.opset, like.since_version, like.layers)
