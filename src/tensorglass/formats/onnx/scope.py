"""What names mean at one place in an ONNX model."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import onnx

from tensorglass.formats.onnx.blocks import Block, Step
from tensorglass.formats.onnx.schemas import domain_of


class Subgraph(NamedTuple):
    """A graph attribute, and the scope in which it was written."""

    block: Block
    scope: Scope


@dataclass(frozen=True)
class Scope:
    values: ChainMap[str, Any]
    opsets: Mapping[str, int]
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    """The attributes of the function call that this scope is the body of."""
    graph_arguments: Mapping[str, Subgraph] = field(default_factory=dict)
    prefix: str | None = ""
    """Goes before the names of layers and values. None in the specification's bodies, which the user never wrote."""

    def opset(self, domain: str) -> int:
        return self.opsets.get(domain_of(domain), 1)

    def nested(self) -> Scope:
        return replace(self, values=self.values.new_child())

    def resolve_attributes(self, node: onnx.NodeProto) -> dict[str, onnx.AttributeProto]:
        found = {a.name: self.arguments.get(a.ref_attr_name) if a.ref_attr_name else a for a in node.attribute}
        return {name: attribute for name, attribute in found.items() if attribute is not None}

    def resolve_subgraphs(self, step: Step) -> dict[str, Subgraph]:
        passed = self.graph_arguments
        found = {a.name: passed[a.ref_attr_name] for a in step.proto.attribute if a.ref_attr_name in passed}
        return found | {name: Subgraph(block, self) for name, block in step.bodies.items()}
