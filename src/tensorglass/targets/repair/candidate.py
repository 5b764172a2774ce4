"""One version of a graph under repair, or of a part of it, with the changes that led to it."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tensorglass.formats.onnx.editing.graph import OnnxGraph, OnnxNode, OnnxValue
from tensorglass.ir.dtypes import Array

_SHARED_ELEMENTS = 16


class Change(NamedTuple):
    sentence: str
    gives_up: str = ""
    """How results may differ, other than by the rounding of floats."""


@dataclass(frozen=True)
class Candidate:
    """Each attempt edits a copy of the graph, so one that fails is simply dropped."""

    graph: OnnxGraph
    changes: Counter[Change] = field(default_factory=Counter)
    seams: frozenset[str] = frozenset()
    """The nodes that convert at the edge of a replacement, and should cancel against those of its neighbours."""

    def spliced(self, replacements: Mapping[str, Candidate]) -> Candidate:
        """With other candidates in the place of the nodes of these names."""
        graph, changes = self.graph.copy(), self.changes.copy()
        for node in graph.nodes:
            if part := replacements.get(node.name):
                node.splice(part.graph)
                changes.update(part.changes)
        return replace(self, graph=graph, changes=changes)


def alone(node: OnnxNode) -> OnnxGraph | None:
    """One node as a graph, unless it takes or gives something other than tensors."""
    is_typed = all(value.tensor_type for value in (*node.reads, *node.writes))
    return node.graph.extract([node], node.writes) if is_typed else None


def named_constant(graph: OnnxGraph, data: Array, hint: str) -> OnnxValue:
    """A small one is named by its contents, so equal ones are stored once. ONNX Runtime can't always share int8."""
    if data.size > _SHARED_ELEMENTS or data.dtype == np.int8:
        return OnnxValue.constant(data, graph.context.names.claim(hint))
    digest = hashlib.sha256(repr((data.dtype, data.shape, data.tobytes())).encode()).hexdigest()
    return OnnxValue.constant(data, f"constant_{digest[:16]}")
