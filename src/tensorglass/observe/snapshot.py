"""A graph as it was at one moment, in a form that is the same for every format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Layer
from tensorglass.ir.signature import TensorSpec
from tensorglass.samples.fitting import fits_shape

Inputs: TypeAlias = Sequence[Array]
"""A graph's inputs by position, since their names change from stage to stage."""

Role: TypeAlias = Literal["input", "constant", "op", "part", "size", "encoding", "observer"]
"""A `part` picks one of an op's results. An `encoding` quantizes or dequantizes. An `observer` changes nothing."""


class Mark(NamedTuple):
    """How PyTorch refers to a node of an earlier graph."""

    graph: int
    name: str


@dataclass(eq=False)
class SnapshotStep:
    name: str
    op: str
    role: Role
    type: str = ""
    inputs: list[SnapshotStep] = field(default_factory=list)
    details: dict[str, str] = field(default_factory=dict)
    layer: Layer | None = None
    """The layer that it defines, if this graph is the first stage of its model."""
    marks: list[Mark] = field(default_factory=list)
    """Its own mark, and then those of the nodes that it was derived from, the nearest first."""
    backend: str = ""
    """The back end that it is delegated to."""
    partition: int = 0
    """Counted from 1."""


class GraphSnapshot(ABC):
    """It shares nothing with the user's graph, so neither can change the other."""

    steps: list[SnapshotStep]
    """Each comes after its inputs."""
    outputs: list[SnapshotStep]
    inputs: list[TensorSpec] | None
    """None if the graph does not say what it takes."""
    example: Inputs | None = None
    """The inputs that it was exported with."""
    engine: str
    """What runs it."""
    is_traceable = True
    is_partitioned = False
    file_bytes: int | None = None

    @abstractmethod
    def trace(self, inputs: Inputs) -> Iterator[tuple[SnapshotStep, Array]]:
        """Yields each tensor in order. An array is valid until the next, and later steps see writes to it."""

    def inputs_from(self, leaves: Sequence[Any]) -> Inputs | None:
        """Copies of a call's flattened arguments. None if they don't fit."""
        return [np.array(leaf) for leaf in leaves] if len(leaves) == len(self.inputs or ()) else None

    def run(self, inputs: Inputs) -> list[Array]:
        wanted = set(self.outputs)
        found = {step: array.copy() for step, array in self.trace(inputs) if step in wanted}
        return [found[step] for step in self.outputs]

    def close(self) -> None:  # noqa: B027
        """Ends any process that running it started."""

    def takes_the_inputs_of(self, other: GraphSnapshot) -> bool:
        if self.inputs is None or other.inputs is None:
            return True
        return len(self.inputs) == len(other.inputs) and all(map(_agree, self.inputs, other.inputs))


def _agree(a: TensorSpec, b: TensorSpec) -> bool:
    return a.element == b.element and (b.shape is None or fits_shape(a, b.shape))
