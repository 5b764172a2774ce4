"""A graph as text."""

from __future__ import annotations

import re

from tensorglass.ir.graph import Graph, Node, Value

_SHOWN_ELEMENTS = 6
_SHOWN_LAYERS = 4


def format_graph(graph: Graph) -> str:
    return "\n".join(_Printer().graph(graph, "graph"))


def quote(name: str) -> str:
    """A name from a model, in a form that can't pass for anything else or steer a terminal."""
    return name if re.fullmatch(r"[\w./:\-]+", name) else repr(name)


class _Printer:
    def __init__(self) -> None:
        self._labels: dict[Value, str] = {}
        self._taken: set[str] = set()

    def graph(self, graph: Graph, title: str) -> list[str]:
        for value, name in zip(graph.inputs, graph.input_names, strict=False):
            self._label(value, name)
        lines = [f"{title}({', '.join(map(self._definition, graph.inputs))}) {{"]
        for node in graph.nodes:
            lines.append(f"  {self._node(node)}")
            for body in node.op.bodies:
                lines += [f"    {line}" for line in self.graph(body, "body")]
        return [*lines, f"  return {', '.join(map(self._use, graph.outputs))}", "}"]

    def _node(self, node: Node) -> str:
        results = f"{', '.join(map(self._definition, node.outputs))} = " if node.outputs else ""
        layers = [quote(layer.name) for layer in node.provenance]
        more = [f"and {len(layers) - _SHOWN_LAYERS} more"] if len(layers) > _SHOWN_LAYERS else []
        comment = f"  # {', '.join(layers[:_SHOWN_LAYERS] + more)}" if layers else ""
        return f"{results}{node.op}({', '.join(map(self._use, node.inputs))}){comment}"

    def _label(self, value: Value, name: str | None = None) -> str:
        if value not in self._labels:
            label = quote(name or value.names[0]) if name or value.names else str(len(self._labels))
            while label in self._taken:
                label += "'"
            self._taken.add(label)
            self._labels[value] = f"%{label}"
        return self._labels[value]

    def _definition(self, value: Value) -> str:
        return f"{self._label(value)}: {value.type}"

    def _use(self, value: Value) -> str:
        if not value.is_constant:
            return self._label(value)
        if value.data.size > _SHOWN_ELEMENTS:
            return f"const {value.type}"
        numbers = value.data.astype(value.dtype.wide.numpy).ravel().tolist()
        text = ", ".join(f"{n:.7g}" if value.dtype.is_float else str(n) for n in numbers)
        return text if value.rank == 0 else f"{value.type}({text})"
