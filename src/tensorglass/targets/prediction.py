"""Which nodes a target's rules accept, and the partitions that they form."""

from __future__ import annotations

from dataclasses import dataclass

from tensorglass.targets.captures import MISORDERED, misordered
from tensorglass.targets.partition import Partition, partition
from tensorglass.targets.target import Rejection, Target
from tensorglass.targets.view import Node, Unit, View


@dataclass(frozen=True)
class Prediction:
    rejections: dict[Node, list[Rejection]]
    """Of the refused nodes alone."""
    accepted: set[Node]
    partitions: list[Partition]
    """Those of the host too, in an order in which they can run."""


def predict(view: View, target: Target) -> Prediction:
    rejections: dict[Node, list[Rejection]] = {}
    for unit in _form_units(view, target):
        if grounds := target.judge(unit):
            rejections |= dict.fromkeys(unit.nodes, grounds)
    accepted = {node for node in view.nodes if node not in rejections}
    partitions = partition(view, accepted)
    dropped = {part: ground for part in partitions if part.accepted and (ground := target.judge_partition(part))}
    for part, ground in dropped.items():
        rejections |= {node: [ground] for node in part.nodes}
        accepted -= set(part.nodes)
    if not target.sees_captures and (early := misordered(view, accepted)):
        rejections |= {
            node: [Rejection(MISORDERED, f"{early.op_type} {early.layers[0]!r}")]
            for node in view.nodes
            if node in accepted
        }
        return Prediction(rejections, set(), partition(view, ()))
    return Prediction(rejections, accepted, partition(view, accepted) if dropped else partitions)


def _form_units(view: View, target: Target) -> list[Unit]:
    """Of two units that share a node, the first stands."""
    for node in view.nodes:
        node.unit = None
    for unit in list(target.units(view)):
        if not any(node.unit for node in unit.nodes):
            for node in unit.nodes:
                node.unit = unit
    for node in view.nodes:
        node.unit = node.unit or Unit(node, (node,))
    return list(dict.fromkeys(node.unit for node in view.nodes if node.unit))
