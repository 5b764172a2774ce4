"""Groups refusals by their root cause, and ranks the causes by the compute that they block."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from tensorglass.targets.data_sizes import HEAVY_OPERATORS, MOST_PADDED_ROWS
from tensorglass.targets.partition import Partition
from tensorglass.targets.remedies import Command
from tensorglass.targets.results import Cause, Cut
from tensorglass.targets.target import Rejection, Rule
from tensorglass.targets.view import Node, View, ViewTensor

SYMBOLIC_SIZE, UNKNOWN_SHAPE, NON_CONSTANT_INPUT = "symbolic-size", "unknown-shape", "non-constant-input"
_RANKLESS = "an input has no declared shape"
_BY_VALUE = "a shape depends on the value of an input"
_BY_DATA = "a size depends on data"
_NOT_INFERRED = "ONNX Runtime can't infer a shape"
_REPAIRABLE = ("unsupported-operator", "rank", "size-limit", "dtype", "empty-tensor", "subgraph-order")
"""The causes for which there are rewrites."""


class Shares:
    """Of a view's compute. If it has none, each node counts alike."""

    def __init__(self, view: View) -> None:
        self.flops = sum(node.flops for node in view.nodes)
        self._count = len(view.nodes)

    def of(self, nodes: Collection[Node]) -> float:
        return sum(node.flops for node in nodes) / self.flops if self.flops else len(nodes) / max(self._count, 1)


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
    tensors = [tensor for tensor in _tensors(node) if not tensor.is_static]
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
    if rule.cause == NON_CONSTANT_INPUT and view.depends_on_data(node) and not _inputs_behind_parameters(view, node):
        return _unknown_shape(view, rule, tensors)
    return Rejection(rule, detail)


def _unknown_shape(view: View, rule: Rule, tensors: Sequence[ViewTensor]) -> Rejection:
    sizes = view.data_sizes
    tensor = next((tensor for tensor in tensors if sizes.of(tensor.name)), tensors[0])
    if _rankless(view):
        reason = _RANKLESS
    elif sizes.inputs_behind_shape(tensor.name):
        reason = _BY_VALUE
    else:
        reason = _BY_DATA if sizes.of(tensor.name) else _NOT_INFERRED
    return Rejection(dataclasses.replace(rule, cause=UNKNOWN_SHAPE, reason=reason), repr(tensor))


def _rankless(view: View) -> list[str]:
    return [tensor.name for tensor in view.inputs if tensor.shape is None]


def _inputs_behind_parameters(view: View, node: Node) -> list[str]:
    """All the operands of an If and of a Range are parameters."""
    given = node.inputs if node.op_type in ("If", "Range") else node.inputs[1:]
    return [name for x in given if x and not x.is_constant for name in view.data_sizes.inputs_behind_contents(x.name)]


def _folds(tensors: Collection[ViewTensor]) -> bool:
    return bool(tensors) and all(tensor.computed_from for tensor in tensors)


def _tensors(node: Node) -> list[ViewTensor]:
    members = node.unit.nodes if node.unit else (node,)
    return [tensor for member in members for tensor in (*member.reads, *member.writes)]


def explain(rejection: Rejection) -> str:
    return f"{rejection.rule.reason} ({rejection.detail})" if rejection.detail else rejection.rule.reason


def rank_causes(view: View, rejections: Mapping[Node, Sequence[Rejection]], command: Command) -> tuple[Cause, ...]:
    groups: dict[tuple[str, str], dict[Node, Rejection]] = {}
    for node in sorted(rejections, key=lambda node: -node.flops):
        for rejection in rejections[node]:
            groups.setdefault((rejection.rule.cause, rejection.rule.reason), {})[node] = rejection
    # Most repairs need fixed sizes, so every command has those pins.
    unpinned = [node for (cause, _), group in groups.items() if cause == SYMBOLIC_SIZE for node in group]
    shares, command = Shares(view), command.pinning("--dim", dict.fromkeys(_sizes_to_pin(view, unpinned), "N"))
    causes = (_cause(view, group, rejections, shares, command) for group in groups.values())
    return tuple(sorted(causes, key=lambda cause: (-cause.compute_share, -len(cause.nodes))))


def _cause(
    view: View,
    group: Mapping[Node, Rejection],
    rejections: Mapping[Node, Sequence[Rejection]],
    shares: Shares,
    command: Command,
) -> Cause:
    heaviest, (rule, detail) = next(iter(group.items()))
    reason, sizes = rule.reason, _sizes_to_pin(view, group) if rule.cause == SYMBOLIC_SIZE else []
    if sizes:
        reason = f"the sizes {_listed(sizes)} are symbolic" if len(sizes) > 1 else f"the size {sizes[0]} is symbolic"
        remedy, detail = f"pin {'them' if len(sizes) > 1 else 'it'}: {command}", ""
    elif rule.cause == UNKNOWN_SHAPE:
        remedy = _shape_remedy(view, group, reason, command)
    else:
        remedy = _remedy(
            view, [n for n in group if all(r.rule.reason != _BY_DATA for r in rejections[n])], rule, command
        )
    layers = tuple(dict.fromkeys(layer for node in group for layer in node.layers))
    return Cause(
        rule.cause,
        reason,
        remedy,
        rule.source,
        tuple(sizes),
        layers,
        op_types=dict(Counter(view.layers[layer] for layer in layers).most_common()),
        example=f"{heaviest.layers[0]}: {detail}" if detail else heaviest.layers[0],
        compute_share=shares.of(group),
        sole_compute_share=shares.of([node for node in group if len(rejections[node]) == 1]),
    )


def _sizes_to_pin(view: View, nodes: Iterable[Node]) -> list[str]:
    blocking = {name for node in nodes for x in _tensors(node) for name in (*x.symbols, *x.computed_from)}
    return [name for name in view.nominal_sizes if name in blocking]


def _remedy(view: View, nodes: Sequence[Node], rule: Rule, command: Command) -> str:
    """`nodes` leaves out those that a size which depends on data keeps on the CPU in any case."""
    if not nodes:
        return "none would help, since these nodes also have sizes that depend on data"
    if all(node.op_type == "Size" for node in nodes):
        return "none is needed, since these nodes do no work"
    if rule.cause in (NON_CONSTANT_INPUT, "subgraph"):
        deciding = (node for node in nodes if node.op_type not in ("Loop", "Scan"))
        if names := [name for node in deciding for name in _inputs_behind_parameters(view, node)]:
            return _pinning_values(view, names, command)
        if any(x.is_input and x.onnx.const_value is not None for node in nodes for x in node.reads):
            return f"make constants of the initializers that are listed as inputs too: {command}"
    if rule.cause not in _REPAIRABLE or all(node.onnx.bodies for node in nodes):
        return rule.remedy
    attempt = "no repair applies" if command.is_spent else f"a repair may do it: {command}"
    return "; ".join(filter(None, (rule.remedy, attempt)))


def _shape_remedy(view: View, nodes: Collection[Node], reason: str, command: Command) -> str:
    sizes, tensors = view.data_sizes, [x.name for node in nodes for x in _tensors(node) if not x.is_static]
    if reason == _RANKLESS:
        return f"state it: {command.pinning('--shape', dict.fromkeys(_rankless(view), 'N,N,...'))}"
    if reason == _BY_VALUE:
        return _pinning_values(
            view, [name for tensor in tensors for name in sizes.inputs_behind_shape(tensor)], command
        )
    if reason == _NOT_INFERRED:
        if command.is_spent or sizes.values.keys().isdisjoint(tensors):
            return f"state the shape of {tensors[0]!r} in the model's value_info, if it is fixed"
        return f"write the shapes into the model: {command}"
    heavy = [node for node in view.nodes if node in nodes and node.op_type in HEAVY_OPERATORS]
    if not heavy:
        return "leave these nodes on the CPU, as ONNX Runtime does: no convolution or matmul is among them"
    bounds = {node: sizes.limits.most(rows[1]) for node in heavy if (rows := sizes.rows(node.writes[0].name))}
    if not command.is_spent and any(most <= MOST_PADDED_ROWS for most in bounds.values()):
        return f"pad the rows of its convolutions and matmuls to a fixed count: {command}"
    if loose := next((node for node, most in bounds.items() if most > MOST_PADDED_ROWS), None):
        return (
            f"leave these nodes on the CPU, or export the model with a TopK or a Slice that keeps at most "
            f"{MOST_PADDED_ROWS:,} rows before {loose.layers[0]!r}, so that they can be padded"
        )
    return f"leave these nodes on the CPU, as ONNX Runtime does: padding does not help {heavy[0].layers[0]!r}"


def _pinning_values(view: View, names: Iterable[str], command: Command) -> str:
    inputs = {tensor.name: tensor for tensor in view.inputs}
    pins = {name: ",".join("X" * inputs[name].size) if (inputs[name].rank or 0) <= 1 else "F.npy" for name in names}
    return f"pin {_listed(list(map(repr, pins)))}: {command.pinning('--value', pins)}"


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def find_cut(view: View, rejections: Mapping[Node, Sequence[Rejection]]) -> Cut | None:
    """The tail is all that follows from a node that is refused for a size which depends on data."""
    tail, first = set[Node](), []
    for node in view.nodes:
        if any(tensor.producer in tail for tensor in node.reads):
            tail.add(node)
        elif any(rejection.rule.reason == _BY_DATA for rejection in rejections.get(node, ())):
            tail.add(node)
            first.append(node.layers[0])
    if not tail:
        return None
    before = Partition.of([node for node in view.nodes if node not in tail], accepted=True)
    names = tuple(tensor.name for tensor in before.outputs)
    return Cut(tuple(first), names, sum(x.nbytes for x in before.outputs), Shares(view).of(before.nodes))
