"""Traces a refusal to its root: a symbolic size, an input's value, or a size that depends on data."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Sequence

from tensorglass.targets.target import Rejection, Rule
from tensorglass.targets.view import Node, View, ViewTensor

SYMBOLIC_SIZE, UNKNOWN_SHAPE, NON_CONSTANT_INPUT = "symbolic-size", "unknown-shape", "non-constant-input"
RANKLESS = "an input has no declared shape"
BY_VALUE = "a shape depends on the value of an input"
BY_DATA = "a size depends on data"
NOT_INFERRED = "ONNX Runtime can't infer a shape"
"""These four are the reasons for an unknown shape."""


def traced(view: View, node: Node, rejections: Iterable[Rejection]) -> list[Rejection]:
    """Each with the rule of its root cause, and with the op type in its words."""
    op_type = node.unit.main.op_type if node.unit else node.op_type
    found: dict[tuple[str, str], Rejection] = {}
    for rule, detail in rejections:
        reason, remedy = (text.replace("{op}", op_type) for text in (rule.reason, rule.remedy))
        root = _root(view, node, dataclasses.replace(rule, reason=reason, remedy=remedy), detail)
        found.setdefault((root.rule.cause, root.rule.reason), root)
    return list(found.values())


def _root(view: View, node: Node, rule: Rule, detail: str) -> Rejection:
    symbolic = dataclasses.replace(rule, cause=SYMBOLIC_SIZE, reason="a size is symbolic")
    tensors = [tensor for tensor in tensors_of(node) if not tensor.is_static]
    if rule.about_sizes:
        if symbols := dict.fromkeys(symbol for tensor in tensors for symbol in tensor.symbols):
            return Rejection(symbolic, ", ".join(symbols))
        if tensors:
            return _unknown_shape(view, rule, tensors)
    # With the sizes pinned, shape arithmetic folds away, and the parameters that it gave are constants.
    parameters = [tensor for tensor in node.reads[1:] if not tensor.is_constant]
    folding = parameters if rule.cause == NON_CONSTANT_INPUT and not _folds(node.writes) else node.writes
    if _folds(folding):
        names = dict.fromkeys(name for tensor in folding for name in tensor.computed_from)
        return Rejection(symbolic, f"{', '.join(names)}, and {rule.reason}")
    if rule.cause == NON_CONSTANT_INPUT and view.depends_on_data(node) and not inputs_behind_parameters(view, node):
        return _unknown_shape(view, rule, tensors)
    return Rejection(rule, detail)


def _unknown_shape(view: View, rule: Rule, tensors: Sequence[ViewTensor]) -> Rejection:
    sizes = view.data_sizes
    tensor = next((tensor for tensor in tensors if sizes.of(tensor.name)), tensors[0])
    if rankless_inputs(view):
        reason = RANKLESS
    elif sizes.inputs_behind_shape(tensor.name):
        reason = BY_VALUE
    else:
        reason = BY_DATA if sizes.of(tensor.name) else NOT_INFERRED
    return Rejection(dataclasses.replace(rule, cause=UNKNOWN_SHAPE, reason=reason), repr(tensor))


def rankless_inputs(view: View) -> list[str]:
    return [tensor.name for tensor in view.inputs if tensor.shape is None]


def inputs_behind_parameters(view: View, node: Node) -> list[str]:
    """All the operands of an If and of a Range are parameters."""
    given = node.inputs if node.op_type in ("If", "Range") else node.inputs[1:]
    return [name for x in given if x and not x.is_constant for name in view.data_sizes.inputs_behind_contents(x.name)]


def _folds(tensors: Collection[ViewTensor]) -> bool:
    return bool(tensors) and all(tensor.computed_from for tensor in tensors)


def tensors_of(node: Node) -> list[ViewTensor]:
    members = node.unit.nodes if node.unit else (node,)
    return [tensor for member in members for tensor in (*member.reads, *member.writes)]
