"""What `verify` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from tensorglass.json_data import to_json_data

Cause: TypeAlias = Literal["rewrite", "kernel", "layer", "rounding", "random", "precision", "unknown"]
Symptom: TypeAlias = Literal["mismatch", "refusal", "crash", "hang"]


@dataclass(frozen=True)
class OutputCheck:
    """How one output compares with the reference's, on the sample where it does worst."""

    name: str
    passed: bool
    mismatched: int
    elements: int
    """With `argmax`, this and `mismatched` count rows."""
    max_absolute: float
    relative_l2: float
    cosine: float
    problem: str | None = None
    """Why the elements could not be compared."""


@dataclass(frozen=True)
class LayerCheck:
    name: str
    op_type: str
    nodes: tuple[str, ...]
    """All the layers between this tensor and the compared tensors before it."""
    value: str
    counterpart: str
    """The reference's name for `value`."""
    added: float
    accumulated: float
    """This and `added` are relative L2 errors."""


@dataclass(frozen=True)
class RangeProblem:
    name: str
    op_type: str
    kind: Literal["overflow", "underflow", "not finite"]
    tensor: Literal["input", "constant", "result"]
    magnitude: float
    """The tensor's largest magnitude, in the model's own precision."""
    remedy: str
    origin: str | None = None
    """The earlier layer at which the values left the range, if this one only passes them on."""


@dataclass(frozen=True)
class RangeCause:
    """Problems with one cause: those of one constant or one kind of layer, and all that follow from them."""

    worst: RangeProblem
    layers: tuple[str, ...]
    """Those at which values leave the range."""
    followers: tuple[str, ...]


@dataclass(frozen=True)
class Culprit:
    cause: Cause
    explanation: str
    nodes: tuple[str, ...] = ()
    layer: str | None = None
    """The first of the model's layers whose result is wrong."""
    rewrites: tuple[str, ...] = ()
    """All of these must be on for the fault to show."""
    kernel: str | None = None

    @property
    def rewrite(self) -> str | None:
        return " + ".join(self.rewrites) or None


@dataclass(frozen=True)
class Minimal:
    model: str
    inputs: str
    nodes: int


@dataclass(frozen=True)
class Verification:
    subject: str
    reference: str
    rtol: float
    atol: float
    argmax: bool
    samples: int
    seeded_inputs: dict[str, tuple[int, ...]]
    outputs: tuple[OutputCheck, ...]
    symptom: Symptom | None = None
    error: str | None = None
    """What the engine said, if it gave no outputs."""
    failed_sample: str | None = None
    culprit: Culprit | None = None
    minimal: Minimal | None = None
    layers: tuple[LayerCheck, ...] = ()
    """The layer that adds the most error comes first."""
    ranges: tuple[RangeProblem, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return self.symptom is None

    @property
    def range_causes(self) -> tuple[RangeCause, ...]:
        """`ranges`, grouped by cause."""
        groups: dict[object, list[RangeProblem]] = {}
        for p in self.ranges:
            if p.origin is None:
                groups.setdefault((p.kind, p.tensor, p.op_type, p.tensor == "constant" and p.magnitude), []).append(p)
        causes = []
        for group in groups.values():
            kind, layers = group[0].kind, dict.fromkeys(p.name for p in group)
            worst = (min if kind == "underflow" else max)(group, key=lambda p: p.magnitude)
            followers = tuple(p.name for p in self.ranges if p.kind == kind and p.origin in layers)
            causes.append(RangeCause(worst, tuple(layers), followers))
        return tuple(causes)

    def to_json(self) -> dict[str, Any]:
        document = {"passed": self.passed, **to_json_data(self), "seeded_inputs": list(self.seeded_inputs)}
        document["range_causes"] = to_json_data(self.range_causes)
        if self.culprit:
            document["culprit"] |= {"rewrite": self.culprit.rewrite}
        return document
