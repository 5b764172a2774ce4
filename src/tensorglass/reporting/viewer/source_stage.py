"""The imported graph in the user's own terms: one node for each layer, under the layer's op type."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from tensorglass.reporting.archive import Layer, Node, Stage

_DESCRIPTION = "Your own operators, without those that only compute sizes."


def source_stage(imported: Stage, layers: Sequence[Layer]) -> Stage:
    """A reader makes a layer's nodes one after another, so joining neighbours keeps the order of the graph."""
    nodes, live = imported.nodes, _live(imported.nodes)
    runs = [list(run) for _, run in itertools.groupby(live, lambda place: nodes[place].layers[:1] or place)]
    joined = {place: number for number, run in enumerate(runs) for place in run}
    results = {source for place in live for source in nodes[place].inputs if joined[source] != joined[place]}

    def join(number: int, run: list[int]) -> Node:
        parts, outputs = [nodes[place] for place in run], [nodes[place] for place in run if place in results]
        inputs = list(dict.fromkeys(joined[each] for part in parts for each in part.inputs if joined[each] != number))
        if not parts[0].layers:
            return replace(parts[0], inputs=inputs, code=None)
        details = {
            key: text
            for key in ("tensors", "constants", "holds")
            if (text := ", ".join(part.details[key] for part in parts if key in part.details))
        }
        own, outputs = list(dict.fromkeys(layer for part in parts for layer in part.layers)), outputs or parts[-1:]
        type, sizes = ", ".join(y.type for y in outputs), ", ".join(y.sizes or y.type for y in outputs)
        return Node(layers[own[0]].op_type, "", type, inputs, own, details, sizes=sizes if sizes != type else "")

    return Stage("your model", list(itertools.starmap(join, enumerate(runs))), _DESCRIPTION, run=imported.run)


def _live(nodes: Sequence[Node]) -> list[int]:
    """The inputs, and the nodes from which a tensor flows to an output. Sizes are followed as formulas instead."""
    live = {place for place, node in enumerate(nodes) if node.kind == "output"} or set(range(len(nodes)))
    for place in reversed(range(len(nodes))):
        if place in live:
            live.update(nodes[place].inputs)
    return [place for place, node in enumerate(nodes) if place in live or node.kind == "input"]
