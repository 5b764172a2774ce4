"""Groups refusals by their root cause, and ranks the causes by the compute that they block."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from tensorglass.targets.partition import Partition
from tensorglass.targets.remedies import Command, listed, remedy_for, remedy_for_shapes
from tensorglass.targets.results import Cause, Cut
from tensorglass.targets.roots import BY_DATA, SYMBOLIC_SIZE, UNKNOWN_SHAPE, tensors_of
from tensorglass.targets.target import Rejection
from tensorglass.targets.view import Node, View


class Shares:
    """Of a view's compute. If it has none, each node counts alike."""

    def __init__(self, view: View) -> None:
        self.flops = sum(node.flops for node in view.nodes)
        self._count = len(view.nodes)

    def of(self, nodes: Collection[Node]) -> float:
        return sum(node.flops for node in nodes) / self.flops if self.flops else len(nodes) / max(self._count, 1)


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
        reason = f"the sizes {listed(sizes)} are symbolic" if len(sizes) > 1 else f"the size {sizes[0]} is symbolic"
        remedy, detail = f"pin {'them' if len(sizes) > 1 else 'it'}: {command}", ""
    elif rule.cause == UNKNOWN_SHAPE:
        remedy = remedy_for_shapes(view, group, reason, command)
    else:
        curable = [node for node in group if all(ground.rule.reason != BY_DATA for ground in rejections[node])]
        remedy = remedy_for(view, curable, rule, command)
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
    blocking = {name for node in nodes for x in tensors_of(node) for name in (*x.symbols, *x.computed_from)}
    return [name for name in view.nominal_sizes if name in blocking]


def find_cut(view: View, rejections: Mapping[Node, Sequence[Rejection]]) -> Cut | None:
    """The tail is all that follows from a node that is refused for a size which depends on data."""
    tail, first = set[Node](), []
    for node in view.nodes:
        if any(tensor.producer in tail for tensor in node.reads):
            tail.add(node)
        elif any(rejection.rule.reason == BY_DATA for rejection in rejections.get(node, ())):
            tail.add(node)
            first.append(node.layers[0])
    if not tail:
        return None
    before = Partition.of([node for node in view.nodes if node not in tail], accepted=True)
    names = tuple(tensor.name for tensor in before.outputs)
    return Cut(tuple(first), names, sum(x.nbytes for x in before.outputs), Shares(view).of(before.nodes))
