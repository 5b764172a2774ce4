"""Groups refusals by their root cause, and ranks the causes by the compute that they block."""

from __future__ import annotations

import dataclasses
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from tensorglass.targets.results import Cause
from tensorglass.targets.target import Rejection, Rule
from tensorglass.targets.view import Node, View, ViewTensor

SYMBOLIC_SIZE, NON_CONSTANT_INPUT = "symbolic-size", "non-constant-input"


class Shares:
    """Of a view's compute. If it has none, each node counts alike."""

    def __init__(self, view: View) -> None:
        self.flops = sum(node.flops for node in view.nodes)
        self._count = len(view.nodes)

    def of(self, nodes: Collection[Node]) -> float:
        return sum(node.flops for node in nodes) / self.flops if self.flops else len(nodes) / max(self._count, 1)


def traced(node: Node, rejections: Iterable[Rejection]) -> list[Rejection]:
    """Each with the rule of its root cause, and with the op type in its words."""
    op_type = node.unit.main.op_type if node.unit else node.op_type
    found: dict[tuple[str, str], Rejection] = {}
    for rule, detail in rejections:
        reason, remedy = (text.replace("{op}", op_type) for text in (rule.reason, rule.remedy))
        root = _root(node, dataclasses.replace(rule, reason=reason, remedy=remedy), detail)
        found.setdefault((root.rule.cause, root.rule.reason), root)
    return list(found.values())


def _root(node: Node, rule: Rule, detail: str) -> Rejection:
    symbolic = dataclasses.replace(rule, cause=SYMBOLIC_SIZE, reason="a size is symbolic")
    if rule.about_sizes:
        tensors = [tensor for tensor in _tensors(node) if not tensor.is_static]
        if symbols := dict.fromkeys(symbol for tensor in tensors for symbol in tensor.symbols):
            return Rejection(symbolic, ", ".join(symbols))
        if tensors:
            reason = "a shape depends on data, or ONNX Runtime can't infer it"
            remedy = (
                "give an input that has no rank a --shape, pin one that decides a shape with --value, and use --fix"
            )
            unknown = dataclasses.replace(rule, cause="unknown-shape", reason=reason, remedy=remedy)
            return Rejection(unknown, repr(tensors[0]))
    # With the sizes pinned, shape arithmetic folds away, and the parameters that it gave are constants.
    parameters = [tensor for tensor in node.reads[1:] if not tensor.is_constant]
    folding = parameters if rule.cause == NON_CONSTANT_INPUT and not _folds(node.writes) else node.writes
    if _folds(folding):
        names = dict.fromkeys(name for tensor in folding for name in tensor.computed_from)
        return Rejection(symbolic, f"{', '.join(names)}, and {rule.reason}")
    return Rejection(rule, detail)


def _folds(tensors: Collection[ViewTensor]) -> bool:
    return bool(tensors) and all(tensor.computed_from for tensor in tensors)


def _tensors(node: Node) -> list[ViewTensor]:
    members = node.unit.nodes if node.unit else (node,)
    return [tensor for member in members for tensor in (*member.reads, *member.writes)]


def explain(rejection: Rejection) -> str:
    return f"{rejection.rule.reason} ({rejection.detail})" if rejection.detail else rejection.rule.reason


def rank_causes(view: View, rejections: Mapping[Node, Sequence[Rejection]]) -> tuple[Cause, ...]:
    groups: dict[tuple[str, str], dict[Node, Rejection]] = {}
    for node in sorted(rejections, key=lambda node: -node.flops):
        for rejection in rejections[node]:
            groups.setdefault((rejection.rule.cause, rejection.rule.reason), {})[node] = rejection
    shares = Shares(view)
    causes = (_cause(view, group, [n for n in group if len(rejections[n]) == 1], shares) for group in groups.values())
    return tuple(sorted(causes, key=lambda cause: (-cause.compute_share, -len(cause.nodes))))


def _cause(view: View, group: Mapping[Node, Rejection], sole: Collection[Node], shares: Shares) -> Cause:
    heaviest, (rule, detail) = next(iter(group.items()))
    reason, remedy, sizes = rule.reason, rule.remedy, []
    if rule.cause == SYMBOLIC_SIZE:
        blocking = {name for node in group for x in _tensors(node) for name in (*x.symbols, *x.computed_from)}
        sizes = [name for name in view.nominal_sizes if name in blocking]
    if sizes:
        listed = " and ".join(filter(None, [", ".join(sizes[:-1]), sizes[-1]]))
        reason = f"the sizes {listed} are symbolic" if len(sizes) > 1 else f"the size {listed} is symbolic"
        pins = " ".join(f"--dim {shlex.quote(f'{name}=N')}" for name in sizes)
        remedy, detail = f"pin {'them' if len(sizes) > 1 else 'it'}: {pins} --fix -o fixed.onnx", ""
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
        sole_compute_share=shares.of(sole),
    )
