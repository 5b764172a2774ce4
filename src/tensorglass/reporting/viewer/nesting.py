"""Cuts a stage's graph into a group for each module. Each is laid out alone, and the page joins the open ones.

An edge that enters or leaves a group passes through a port on its border, so a residual connection stays one line.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tensorglass.reporting.archive import Node
from tensorglass.reporting.viewer.layout import Topology

_MOST_PORTS = 6
"""If there would be more on one side, all the edges share one."""


@dataclass
class Group:
    """Its vertices are its entries, its children and its exits, in that order."""

    module: int
    children: list[int] = field(default_factory=list)
    """A node's place, or the complement (`~`) of a group's. Each reads only earlier ones."""
    entries: list[int] = field(default_factory=list)
    """For each port, the node whose result passes through it. A shared port has -1."""
    exits: list[int] = field(default_factory=list)
    links: list[tuple[int, int, int, int]] = field(default_factory=list)
    """For each edge that passes through the group, its two vertices here, and then its two nodes."""

    @property
    def topology(self) -> Topology:
        size = len(self.entries) + len(self.children) + len(self.exits)
        return Topology(size, tuple(sorted({link[:2] for link in self.links})), len(self.entries), len(self.exits))


def nest(nodes: Sequence[Node], chains: Sequence[list[int]]) -> list[Group]:
    """`chains` has the modules around each node, the outermost first. Group 0 is the whole graph."""
    groups: list[Group] = []
    routes: list[dict[int, int]] = [{} for _ in nodes]
    """For each node, the groups around it, each with the place of the child that holds it."""

    def add(module: int, members: list[int], depth: int) -> int:
        number = len(groups)
        groups.append(group := Group(module))
        owners = {node: chains[node][depth] if len(chains[node]) > depth else ~node for node in members}
        for owner, part in _parts(nodes, owners):
            for node in part:
                routes[node][number] = len(group.children)
            group.children.append(part[0] if len(part) == 1 else ~add(owner, part, depth + 1))
        return number

    add(0, list(range(len(nodes))), 0)
    crossings: dict[int, list[tuple[int | None, int | None, int, int]]] = defaultdict(list)
    for target, source in ((target, source) for target, node in enumerate(nodes) for source in set(node.inputs)):
        out, into = routes[source], routes[target]
        for key in out | into:
            if out.get(key) != into.get(key):
                crossings[key].append((out.get(key), into.get(key), source, target))
    for number, group in enumerate(groups):
        _link(group, crossings[number])
    return groups


def _parts(nodes: Sequence[Node], owners: dict[int, int]) -> Iterator[tuple[int, list[int]]]:
    """Each owner's nodes, after all that they read. An owner on a cycle, such as a module called twice, is split."""
    users: dict[int, list[int]] = defaultdict(list)
    waiting, blocked, ready = Counter[int](), Counter[int](), defaultdict[int, list[int]](list)
    for node, owner in owners.items():
        for source in filter(owners.__contains__, set(nodes[node].inputs)):
            users[source].append(node)
            waiting[node] += 1
            blocked[owner] += owners[source] != owner
    queue: list[tuple[bool, int, int]] = []

    def offer(owner: int) -> None:
        if ready[owner]:
            heapq.heappush(queue, (blocked[owner] > 0, ready[owner][0], owner))

    for node in (node for node in owners if not waiting[node]):
        ready[owners[node]].append(node)
    for owner in list(ready):
        offer(owner)
    while queue:
        *_, owner = heapq.heappop(queue)
        part = ready[owner]
        for node in part:  # it grows as its own nodes become ready
            for user in users[node]:
                waiting[user] -= 1
                if not waiting[user]:
                    ready[owners[user]].append(user)
                if owners[user] != owner:
                    blocked[owners[user]] -= 1
                    offer(owners[user])
        ready[owner] = []
        if part:
            yield owner, sorted(part)


def _link(group: Group, crossings: list[tuple[int | None, int | None, int, int]]) -> None:
    """A crossing has the children at its ends, or None for an end outside the group, and then its two nodes."""

    def ports(sources: set[int]) -> list[int]:
        return sorted(sources) if len(sources) <= _MOST_PORTS else [-1]

    def port(among: list[int], source: int) -> int:
        return among.index(source) if source in among else 0

    group.entries = ports({source for start, _, source, _ in crossings if start is None})
    group.exits = ports({source for _, end, source, _ in crossings if end is None})
    first_child, first_exit = len(group.entries), len(group.entries) + len(group.children)
    for start, end, source, target in crossings:
        tail = port(group.entries, source) if start is None else first_child + start
        head = first_exit + port(group.exits, source) if end is None else first_child + end
        group.links.append((tail, head, source, target))
