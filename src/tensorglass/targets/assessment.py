"""Turns a prediction, and the real provider's answer if there is one, into a placement of the user's nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorglass.targets.causes import Shares, explain, find_cut, rank_causes
from tensorglass.targets.partition import Partition, partition
from tensorglass.targets.prediction import Prediction
from tensorglass.targets.remedies import Command
from tensorglass.targets.results import PartitionDetail, PlacedNode, Placement
from tensorglass.targets.roots import traced
from tensorglass.targets.target import Assignment, Rejection, Rule, Target
from tensorglass.targets.view import Node, View

_UNEXPLAINED = Rule(
    "provider",
    "the provider refuses this {op}, though no rule does",
    rejects=lambda node: True,
    source="the real provider",
    remedy="ONNX Runtime's verbose log may say why",
)


def assess(
    view: View, target: Target, prediction: Prediction, answer: Assignment | None, command: Command
) -> Placement:
    outcome = prediction if answer is None else _corrected(view, prediction, answer)
    rejections = {node: traced(view, node, grounds) for node, grounds in outcome.rejections.items()}
    taken, shares = [part for part in outcome.partitions if part.accepted], Shares(view)
    nodes = _placed_nodes(view, rejections, taken, prediction)
    placed = {node.name for node in nodes}
    return Placement(
        target=target.describe(),
        nodes=nodes,
        folded=tuple(layer for layer in view.layers if layer not in placed),
        causes=rank_causes(view, rejections, command),
        partitions=len(taken) if answer is None else answer.partitions,
        partition_details=tuple(_detail(part, target, shares, is_whole=not rejections) for part in taken),
        compute_share=shares.of(outcome.accepted),
        flops=shares.flops,
        nominal_sizes=dict(view.nominal_sizes),
        predicted_partitions=sum(part.accepted for part in prediction.partitions),
        confirmed=answer is not None,
        provider=None if answer is None else answer.provider or target.name,
        notes=tuple(view.notes),
        cut=find_cut(view, rejections),
    )


def _corrected(view: View, prediction: Prediction, answer: Assignment) -> Prediction:
    rejections = {}
    for node in view.nodes:
        name = next((name for name in (node.name, *node.layers) if name in answer.accepted), None)
        if not (node in prediction.accepted if name is None else answer.accepted[name]):
            words = answer.reasons.get(name or "", "")
            rejections[node] = prediction.rejections.get(node) or [Rejection(_UNEXPLAINED, words)]
    accepted = {node for node in view.nodes if node not in rejections}
    for node in view.nodes:
        if node.unit and len({member in accepted for member in node.unit.nodes}) > 1:  # the provider saw no unit
            for member in node.unit.nodes:
                member.unit = None
    return Prediction(rejections, accepted, partition(view, accepted))


def _placed_nodes(
    view: View, rejections: Mapping[Node, Sequence[Rejection]], taken: Sequence[Partition], prediction: Prediction
) -> tuple[PlacedNode, ...]:
    """A layer that became several nodes is where the one with the most work is, or failing that one that is refused."""
    homes: dict[str, Node] = {}
    flops = dict.fromkeys(view.layers, 0)
    for node in sorted(view.nodes, key=lambda node: (node.flops, node in rejections)):
        homes |= dict.fromkeys(node.layers, node)
        flops[node.name if node.name in flops else node.layers[0]] += node.flops
    numbers = {node: number for number, part in enumerate(taken) for node in part.nodes}

    def placed(layer: str, node: Node) -> PlacedNode:
        grounds = rejections.get(node, ())
        reason = "; ".join(map(explain, grounds)) or None
        causes = tuple(dict.fromkeys(ground.rule.cause for ground in grounds))
        predicted = node in prediction.accepted
        return PlacedNode(
            layer, view.layers[layer], not grounds, reason, causes, numbers.get(node), flops[layer], predicted
        )

    return tuple(placed(layer, homes[layer]) for layer in view.layers if layer in homes)


def _detail(part: Partition, target: Target, shares: Shares, is_whole: bool) -> PartitionDetail:
    taken, given, weights = (sum(x.nbytes for x in tensors) for tensors in (part.inputs, part.outputs, part.weights))
    return PartitionDetail(
        nodes=len({layer for node in part.nodes for layer in node.layers}),
        first=part.nodes[0].layers[0],
        last=part.nodes[-1].layers[0],
        flops=part.flops,
        compute_share=shares.of(part.nodes),
        input_bytes=taken,
        output_bytes=given,
        weight_bytes=weights,
        ddr=target.traffic(part),
        too_small=not is_whole and part.flops < target.flops_per_call + target.flops_per_byte * (taken + given),
    )
