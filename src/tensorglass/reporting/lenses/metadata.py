"""What a stage is made of."""

from __future__ import annotations

from collections import Counter

from tensorglass.ir.graph import Graph
from tensorglass.reporting.lens import Lens, Notebook, StageView


class Metadata(Lens):
    name = "metadata"

    def look(self, stage: StageView, found: Notebook) -> None:
        groups: dict[str, list[list[int]]] = {}
        for node in stage.nodes:
            if node.kind == "op":
                groups.setdefault(node.op, []).append(node.layers)
        counts = Counter({op: len(group) for op, group in groups.items()})
        found.fact("nodes", counts.total())
        if isinstance(stage.graph, Graph):
            weights = [value.data for value in stage.graph.constants() if value.data.size > 1]
            found.fact("parameters", sum(data.size for data in weights))
            found.fact("weights", sum(data.nbytes for data in weights), "B")
        rows = counts.most_common()
        layers = [dict.fromkeys(layers[0] for layers in groups[op] if layers) for op, _ in rows]
        found.table("ops", ["op", "nodes"], rows, layers)
