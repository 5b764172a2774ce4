"""What `place` finds."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensorglass.json_data import to_json_data
from tensorglass.targets.target import Traffic

if TYPE_CHECKING:
    from tensorglass.targets.logs.checking import LogCheck
    from tensorglass.targets.qnn import ContextBinary
    from tensorglass.targets.repair import Repair


@dataclass(frozen=True)
class PlacedNode:
    """A node of the user's model."""

    name: str
    op_type: str
    accepted: bool
    reason: str | None
    """Every ground for refusing it. None if it is accepted."""
    causes: tuple[str, ...]
    partition: int | None
    """Its position in `Placement.partition_details`."""
    flops: int
    predicted: bool
    """What the rules say. It differs from `accepted` only where the real provider did otherwise."""


@dataclass(frozen=True)
class Cause:
    """One root cause. A node that has several counts towards each."""

    cause: str
    reason: str
    remedy: str
    source: str
    sizes: tuple[str, ...]
    """The symbolic sizes to pin."""
    nodes: tuple[str, ...]
    """The one with the most work first."""
    op_types: dict[str, int]
    example: str
    compute_share: float
    sole_compute_share: float
    """The share that nothing else blocks."""


@dataclass(frozen=True)
class Cut:
    """Where to split a model so that no size in its first part depends on data."""

    nodes: tuple[str, ...]
    """Those at which the rest begins."""
    tensors: tuple[str, ...]
    """The outputs of the first part."""
    output_bytes: int
    compute_share: float
    """That of the first part."""


@dataclass(frozen=True)
class PartitionDetail:
    nodes: int
    first: str
    last: str
    flops: int
    compute_share: float
    input_bytes: int
    output_bytes: int
    weight_bytes: int
    ddr: Traffic
    too_small: bool
    """Its work would not pay for its transfers."""


@dataclass(frozen=True)
class Placement:
    """Where the provider was asked, every field follows its answer, and otherwise the prediction."""

    target: str
    nodes: tuple[PlacedNode, ...]
    folded: tuple[str, ...]
    """The user's nodes that ONNX Runtime folds or removes before the provider is asked."""
    causes: tuple[Cause, ...]
    """The one that blocks the most compute first."""
    partitions: int
    partition_details: tuple[PartitionDetail, ...]
    compute_share: float
    flops: int
    nominal_sizes: dict[str, int]
    """What the figures take each symbolic size to be."""
    predicted_partitions: int
    confirmed: bool = False
    provider: str | None = None
    """The real provider that answered."""
    unconfirmed: str | None = None
    """Why it is only a prediction."""
    provider_error: str | None = None
    """How the real provider failed, if it was asked and gave no answer."""
    notes: tuple[str, ...] = ()
    log: LogCheck | None = None
    context_binary: ContextBinary | None = None
    output: str | None = None
    """The repaired model, which the other fields then describe."""
    repair: Repair | None = None
    before: Placement | None = None
    cut: Cut | None = None

    @property
    def accepted_nodes(self) -> int:
        return sum(node.accepted for node in self.nodes)

    @property
    def node_share(self) -> float:
        return self.accepted_nodes / len(self.nodes) if self.nodes else 0.0

    @property
    def differences(self) -> tuple[PlacedNode, ...]:
        """The nodes with which the real provider did not do as predicted."""
        return tuple(node for node in self.nodes if node.accepted != node.predicted)

    @property
    def boundary_bytes(self) -> int:
        return sum(part.input_bytes + part.output_bytes for part in self.partition_details)

    @property
    def ddr(self) -> Traffic:
        return Traffic(*map(sum, zip(*(part.ddr for part in self.partition_details), strict=True)))

    def to_json(self) -> dict[str, Any]:
        names = [field.name for field in dataclasses.fields(self)]
        document = {name: getattr(self, name) for name in (*names, "node_share", "boundary_bytes", "ddr")}
        document["differences"] = [node.name for node in self.differences]
        document |= {"log": self.log and self.log.to_json(), "before": self.before and self.before.to_json()}
        return dict(to_json_data(document))
