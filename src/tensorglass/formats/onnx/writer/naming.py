"""Gives every node and value a name of its own, which is the user's wherever there is one."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence

from tensorglass.formats.onnx.blocks import MODULE_SCOPES
from tensorglass.formats.onnx.editing.graph import OnnxNode, OnnxValue
from tensorglass.formats.writing import Names
from tensorglass.ir.graph import Layer

_LAYERS_CONSIDERED = 32
"""A node at the end of a long folded chain has all of it in its provenance."""


def name_nodes(nodes: Sequence[OnnxNode]) -> None:
    """A layer's name goes to a node of its own operator if there is one, and else to the last that came from it."""
    names = Names()
    layers = {node: list(itertools.islice(node.meta["provenance"], _LAYERS_CONSIDERED)) for node in nodes}
    for must_match in (True, False):
        for node in reversed(nodes):
            fitting = (layer.name for layer in layers[node] if layer.op_type == node.op_type or not must_match)
            if not node.name and (free := next((name for name in fitting if name not in names.taken), None)):
                node.name = names.claim(free)
    for node in nodes:
        if not node.name:
            node.name = names.claim(f"{layers[node][0].name}/{node.op_type}" if layers[node] else node.op_type)
    _keep_modules(layers)


def _keep_modules(layers: Mapping[OnnxNode, Sequence[Layer]]) -> None:
    """A module's path that the name does not give is recorded as PyTorch's exporter records it."""
    for node, own in layers.items():
        layer = next((layer for layer in own if layer.name == node.name), own[0] if own else None)
        if layer and not layer.name.startswith(layer.module):
            node.metadata_props[MODULE_SCOPES] = repr(["", layer.module, node.op_type])


def name_values(nodes: Sequence[OnnxNode], fixed: Collection[OnnxValue]) -> None:
    """The model's inputs and outputs are `fixed`. Any other value keeps its name if that is free."""
    invented: dict[OnnxValue, str] = {}
    for node in nodes:
        invented |= {y: f"{node.name}_output_{position}" for position, y in enumerate(node.outputs)}
        for body in node.bodies:
            invented |= {x: f"{node.name}_body_input_{position}" for position, x in enumerate(body.inputs)}
        for position, x in enumerate(node.inputs):
            if x:
                invented.setdefault(x, f"{node.name}_input_{position}")
    names = Names()
    names.taken.update(value.name for value in fixed)
    for value in sorted(invented, key=lambda value: not value.name):
        if value not in fixed:
            value.name = names.claim(value.name or invented[value])
