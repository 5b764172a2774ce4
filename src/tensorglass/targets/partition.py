"""Groups accepted nodes into partitions, each of which can run as one step."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from tensorglass.errors import InputError
from tensorglass.targets.view import Node, Tensor, View


@dataclass(frozen=True, eq=False)
class Partition:
    accepted: bool
    nodes: tuple[Node, ...]
    """In an order in which they can run."""
    inputs: tuple[Tensor, ...]
    """What it reads from outside, other than constants."""
    outputs: tuple[Tensor, ...]
    weights: tuple[Tensor, ...]

    @staticmethod
    def of(nodes: Sequence[Node], accepted: bool) -> Partition:
        inside = set(nodes)
        read = dict.fromkeys(tensor for node in nodes for tensor in node.reads if tensor.producer not in inside)
        made = (tensor for node in nodes for tensor in node.writes)
        return Partition(
            accepted,
            tuple(nodes),
            inputs=tuple(tensor for tensor in read if not tensor.is_constant),
            outputs=tuple(tensor for tensor in made if tensor.is_output or not inside.issuperset(tensor.consumers)),
            weights=tuple(tensor for tensor in read if tensor.is_constant),
        )

    @property
    def flops(self) -> int:
        return sum(node.flops for node in self.nodes)


def partition(view: View, accepted: Collection[Node]) -> list[Partition]:
    """All of the view's nodes, as accepted and other partitions in turn, in an order in which they can run.

    Each side takes all that is ready before the other has its turn. Starting with the host, the k-th accepted
    partition then ends as far on as any k partitions could, so no acyclic grouping has fewer. ONNX Runtime's providers
    group nodes in much the same way. The nodes of a unit stay together, and are accepted only if all of them are.
    """
    taken, position = set(accepted), {node: index for index, node in enumerate(view.nodes)}
    leader = {node: node.unit.main if node.unit else node for node in view.nodes}
    members: dict[Node, list[Node]] = {}
    for node in view.nodes:
        members.setdefault(leader[node], []).append(node)
    side = {head: taken.issuperset(nodes) for head, nodes in members.items()}

    users: dict[Node, list[Node]] = {head: [] for head in members}
    waiting = {}
    for head, nodes in members.items():
        needs = {leader[source] for source in _producers(nodes)} - {head}
        waiting[head] = len(needs)
        for need in needs:
            users[need].append(head)

    ready = {turn: deque(h for h in members if not waiting[h] and side[h] == turn) for turn in (False, True)}
    partitions, turn = [], False
    while any(ready.values()):
        group: list[Node] = []
        while ready[turn]:
            head = ready[turn].popleft()
            group += members[head]
            for user in users[head]:
                waiting[user] -= 1
                if not waiting[user]:
                    ready[side[user]].append(user)
        if group:
            partitions.append(Partition.of(sorted(group, key=position.__getitem__), turn))
        turn = not turn
    if stuck := next((head for head, count in waiting.items() if count), None):
        raise InputError(f"the target's units form a cycle before {stuck.name!r}; no path may leave a unit and return")
    return partitions


def _producers(nodes: Iterable[Node]) -> Iterable[Node]:
    return (tensor.producer for node in nodes for tensor in node.reads if tensor.producer)
