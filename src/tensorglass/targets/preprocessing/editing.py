"""Changes to a view that keep its links true."""

from __future__ import annotations

from collections.abc import Sequence

from tensorglass.targets.view import Node, Tensor, View


class Editor:
    """It starts by linking each tensor to its consumers, and `finish` ends by dropping what no output needs."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._before: dict[Node, list[Node]] = {}
        self._removed: set[Node] = set()
        self._names = set(view.layers)
        self.finish()

    def is_live(self, node: Node) -> bool:
        return node not in self._removed

    def set_inputs(self, node: Node, inputs: Sequence[Tensor | None]) -> None:
        for tensor in dict.fromkeys(node.reads):
            if node in tensor.consumers:
                tensor.consumers.remove(node)
        node.inputs = list(inputs)
        for tensor in dict.fromkeys(node.reads):
            tensor.consumers.append(node)

    def set_output(self, node: Node, tensor: Tensor) -> None:
        node.outputs, tensor.producer = [tensor], node

    def absorb(self, node: Node, *others: Node) -> None:
        """`node` now stands for the others too. The caller has rewired it."""
        for other in others:
            node.layers = tuple(dict.fromkeys(node.layers + other.layers))
            self.remove(other)

    def remove(self, node: Node) -> None:
        self.set_inputs(node, [])
        self._removed.add(node)

    def insert(self, before: Node, like: Node, op_type: str, inputs: Sequence[Tensor | None], output: Tensor) -> Node:
        """A node that stands for the same layers as `like`."""
        name = f"{like.name}/{op_type}"
        while name in self._names:
            name = f"{like.name}/{op_type}_{len(self._names)}" if name.endswith(op_type) else f"{name}_"
        self._names.add(name)
        node = Node(name, op_type, like.domain, like.opset, like.since_version, layers=like.layers)
        self.set_inputs(node, inputs)
        self.set_output(node, output)
        self._before.setdefault(before, []).append(node)
        return node

    def finish(self) -> None:
        nodes = [node for old in self.view.nodes for node in (*self._before.pop(old, ()), old) if self.is_live(node)]
        needed, kept = set(self.view.outputs), []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.writes):
                needed.update(node.reads)
                kept.append(node)
        self.view.nodes = kept[::-1]
        for tensor in self.view.tensors():
            tensor.consumers = []
        for node in self.view.nodes:
            for tensor in dict.fromkeys(node.reads):
                tensor.consumers.append(node)
