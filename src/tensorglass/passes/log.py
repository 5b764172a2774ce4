"""The record of what the driver did, from which reports and bisection are read."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorglass.ir.graph import Provenance


class Firing(NamedTuple):
    rule: str
    provenance: Provenance
    """The layers of the nodes that it removed."""


class Refusal(NamedTuple):
    rule: str
    provenance: Provenance
    reason: str


@dataclass
class PassLog:
    name: str
    nodes_before: int
    nodes_after: int = 0
    firings: list[Firing] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    """Those that still stood when the pass ended."""

    def fired(self) -> dict[str, int]:
        return dict(Counter(firing.rule for firing in self.firings).most_common())

    def declined(self) -> dict[str, int]:
        return dict(Counter(f"{refusal.rule}: {refusal.reason}" for refusal in self.refusals).most_common())
