"""The tree of the user's modules, which every stage's graph and the table of layers share."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tensorglass.reporting.archive import Layer, Node, Stage
from tensorglass.reporting.modules import only_rounds, path_of
from tensorglass.reporting.viewer.layout import components

_OPENING_SHARE, _FEW_LAYERS = 2 / 3, 16
"""A module starts open if it holds more than this share of the layers, or if the whole model has only so many."""
_MINOR_LAYERS = 3
_MANY_PORTS = 6

_Path: TypeAlias = tuple[str, ...]


@dataclass(eq=False)
class Module:
    """A leaf stands for one layer, or for one of the model's inputs and outputs. The page sees only the others."""

    path: _Path
    children: list[Module] = field(default_factory=list)
    member: int | tuple[str, str] | None = None
    """A leaf's layer, or its port's kind and name."""
    title: str = ""
    is_open: bool = False
    is_gathered: bool = False
    """Whether it is a run of loose layers, which has its parent's path."""
    alike: int = 1
    """How many of its siblings have the same operators and shapes, counting itself."""

    def members(self) -> Iterator[int | tuple[str, str]]:
        if self.member is not None:
            yield self.member
        for child in self.children:
            yield from child.members()


class ModuleTree:
    """`stages` has the first stage of each run. Module 0 is the whole model, and parents come before children."""

    def __init__(self, layers: Sequence[Layer], stages: Sequence[Stage]) -> None:
        self._layers = layers
        self._edges = [(_member(s.nodes[x]), _member(node)) for s in stages for node in s.nodes for x in node.inputs]
        self._nodes: dict[object, list[Node]] = defaultdict(list)
        for node in (node for stage in stages for node in stage.nodes):
            self._nodes[_member(node)].append(node)
        root = _branch((), [*self._paths().items(), *self._port_paths().items()])
        self._total = self._size(root)
        self.modules: list[dict[str, Any]] = []
        self.homes: dict[object, int] = {}
        root.is_open = True
        self._add(root, -1)

    def chains(self, nodes: Sequence[Node]) -> list[list[int]]:
        """The modules around each node, the outermost first. A node that came from no layer joins a neighbour."""
        homes = {place: self.homes[node.layers[0]] for place, node in enumerate(nodes) if node.layers}
        edges = [(source, target) for target, node in enumerate(nodes) for source in node.inputs]
        _extend(homes, [edge for edge in edges if all(nodes[end].kind == "op" for end in edge)])
        return [self._chain(homes.get(place, self.homes.get(_member(node), 0))) for place, node in enumerate(nodes)]

    def _chain(self, module: int) -> list[int]:
        return [*self._chain(self.modules[module]["parent"]), module] if module else []

    def _paths(self) -> dict[int, _Path]:
        """A layer that only rounds joins a neighbour."""
        paths = {place: path_of(layer) for place, layer in enumerate(self._layers) if not only_rounds(layer)}
        _extend(paths, [(a, b) for a, b in self._edges if isinstance(a, int) and isinstance(b, int)])
        return {place: paths.get(place, ()) for place in range(len(self._layers))}

    def _port_paths(self) -> dict[tuple[str, str], _Path]:
        """Many ports with a common prefix, such as a decoder's caches, are gathered under it."""
        prefixes = {port: (port[0], port[1].partition(".")[0]) for port in self._nodes if isinstance(port, tuple)}
        counts = Counter(prefixes.values())
        return {
            port: (f"{name} ({kind}s)",) for port, (kind, name) in prefixes.items() if counts[kind, name] > _MANY_PORTS
        }

    def _size(self, module: Module) -> int:
        return sum(
            isinstance(m, int) and m in self._nodes and not only_rounds(self._layers[m]) for m in module.members()
        )

    def _add(self, module: Module, parent: int) -> None:
        number = len(self.modules)
        name = ".".join(module.path)
        if module.is_gathered:
            name = f"{name}: {module.title}".removeprefix(": ")
        entry = {"name": name, "title": module.title, "open": module.is_open, "alike": module.alike}
        self.modules.append(entry | {"parent": parent})
        if module.is_open and not module.is_gathered and self._total > _FEW_LAYERS:
            self._gather_minors(module)
        inner = [child for child in module.children if child.member is None]
        self.homes |= {child.member: number for child in module.children if child.member is not None}
        shapes = [self._shape(child) for child in inner]
        counts = Counter(shapes)
        for child, shape in zip(inner, shapes, strict=True):
            size, start = self._size(child), len(module.path)
            child.is_open = size > 0 and (self._total <= _FEW_LAYERS or size > _OPENING_SHARE * self._total)
            child.alike = counts[shape] if shape else 1
            child.title = child.title or ".".join(child.path[max(start - child.path[start].isdigit(), 0) :])
            self._add(child, number)

    def _shape(self, module: Module) -> tuple[tuple[str, str], ...]:
        nodes = (node for member in module.members() for node in self._nodes.get(member, ()) if node.kind == "op")
        return tuple(sorted((node.op, node.sizes or node.type) for node in nodes))

    def _gather_minors(self, module: Module) -> None:
        """Beside large modules, each connected run of loose layers and tiny modules becomes a module too."""
        sizes = {child: self._size(child) for child in module.children}
        minors = [child for child in module.children if 0 < sizes[child] <= _MINOR_LAYERS]
        if 2 * sum(sizes[child] for child in minors) >= sum(sizes.values()):
            return
        owners: dict[object, int] = {member: place for place, child in enumerate(minors) for member in child.members()}
        edges = [(owners[a], owners[b]) for a, b in self._edges if a in owners and b in owners]
        ports = [(a, b) for a, b in self._edges if isinstance(a, tuple) or isinstance(b, tuple)]
        ends = {
            "stem": {b for a, b in ports if isinstance(a, tuple)},
            "head": {a for a, b in ports if isinstance(b, tuple)},
        }
        for places in (sorted(places) for places in components(len(minors), edges) if len(places) > 1):
            run = Module(module.path, [minors[place] for place in places], is_gathered=True)
            members = set(run.members())
            first, last = (self._short_name(run.children[end]) for end in (0, -1))
            run.title = next((name for name, end in ends.items() if end and end <= members), f"{first} \u2026 {last}")
            module.children = [run if c is run.children[0] else c for c in module.children if c not in run.children[1:]]

    def _short_name(self, child: Module) -> str:
        is_named = child.member is None or (isinstance(child.member, int) and self._layers[child.member].module)
        return child.path[-1] if is_named and child.path else self._nodes[child.member][0].op


def _extend(values: dict[int, Any], edges: Sequence[tuple[int, int]]) -> None:
    """Gives each vertex that has no value that of one which it reads, or else that of one which reads it."""
    for known, unknown in (*edges, *(edge[::-1] for edge in reversed(edges))):
        if known in values:
            values.setdefault(unknown, values[known])


def _member(node: Node) -> int | tuple[str, str] | None:
    if node.layers:
        return node.layers[0]
    return (node.kind, node.label) if node.kind in ("input", "output") else None


def _branch(path: _Path, members: Sequence[tuple[Any, _Path]]) -> Module:
    """A module that holds one thing gives way to it."""
    depth, module = len(path), Module(path)
    parts: dict[object, list[tuple[Any, _Path]]] = defaultdict(list)
    for member, own in members:
        parts[own[depth] if len(own) > depth else member].append((member, own))
    for (member, own), *others in parts.values():
        inner = _branch(own[: depth + 1], [(member, own), *others]) if others else Module(own, member=member)
        module.children.append(inner)
    return module.children[0] if len(module.children) == 1 and module.children[0].member is None else module
