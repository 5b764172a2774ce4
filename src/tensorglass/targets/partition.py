"""Groups accepted nodes into partitions, each of which can run as one step."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tensorglass.errors import InputError
from tensorglass.targets.view import Node, View, ViewTensor

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Partition:
    accepted: bool
    nodes: tuple[Node, ...]
    """In an order in which they can run."""
    inputs: tuple[ViewTensor, ...]
    """What it reads from outside, other than constants."""
    outputs: tuple[ViewTensor, ...]
    weights: tuple[ViewTensor, ...]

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

    The nodes of a unit stay together, and are accepted only if all of them are.
    """
    taken, position = set(accepted), {node: index for index, node in enumerate(view.nodes)}
    leader = {node: node.unit.main if node.unit else node for node in view.nodes}
    members: dict[Node, list[Node]] = {}
    for node in view.nodes:
        members.setdefault(leader[node], []).append(node)
    needs = {head: {leader[source] for source in _producers(nodes)} - {head} for head, nodes in members.items()}
    turns = take_turns(needs, {head for head, nodes in members.items() if taken.issuperset(nodes)})
    placed = {head for _, heads in turns for head in heads}
    if stuck := next((head for head in members if head not in placed), None):
        raise InputError(f"the target's units form a cycle before {stuck.name!r}; no path may leave a unit and return")
    return [
        Partition.of(sorted((node for head in heads for node in members[head]), key=position.__getitem__), is_accepted)
        for is_accepted, heads in turns
    ]


def take_turns(needs: Mapping[T, Collection[T]], accepted: Container[T]) -> list[tuple[bool, list[T]]]:
    """Groups of accepted and of other items in turn. Each comes after those that it `needs`; a cycle is left out.

    Each side takes all that is ready before the other has its turn. Starting with the host, the k-th accepted
    group then ends as far on as any k groups could, so no acyclic grouping has fewer. ONNX Runtime's providers
    group nodes in much the same way.
    """
    waiting = {item: len(sources) for item, sources in needs.items()}
    users: dict[T, list[T]] = {item: [] for item in needs}
    for item, sources in needs.items():
        for source in sources:
            users[source].append(item)
    ready = {side: deque(x for x in needs if not waiting[x] and (x in accepted) == side) for side in (False, True)}
    groups, side = [], False
    while any(ready.values()):
        group = []
        while ready[side]:
            group.append(item := ready[side].popleft())
            for user in users[item]:
                waiting[user] -= 1
                if not waiting[user]:
                    ready[user in accepted].append(user)
        if group:
            groups.append((side, group))
        side = not side
    return groups


def _producers(nodes: Iterable[Node]) -> Iterable[Node]:
    return (tensor.producer for node in nodes for tensor in node.reads if tensor.producer)
