"""Which model a stage is of, and which of that model's layers each of its steps came from."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from tensorglass.ir.graph import Layer
from tensorglass.observe.snapshot import GraphSnapshot, Inputs, Mark, SnapshotStep

_HARMLESS = ("dropout", "clone", "alias", "detach", "contiguous", "identity")
"""Layers whose removal leaves the value before them as it was."""


@dataclass(eq=False)
class Family:
    """The stages of one model. The first is the reference for the others."""

    stages: list[Recorded] = field(default_factory=list)
    source: object = None
    """The module that was exported."""
    calibration: list[Inputs] = field(default_factory=list)


@dataclass(eq=False)
class Recorded:
    name: str
    description: str
    snapshot: GraphSnapshot
    family: Family
    origin: dict[SnapshotStep, int]
    """The layer whose work a step does, where that is known."""
    layers: dict[SnapshotStep, list[int]]
    """Each step's layers, including those that were folded into it and those that it serves as a quantizer."""
    holders: dict[int, SnapshotStep]
    """The step that yields each layer's result, as the next layer reads it. A layer in any doubt is left out."""


class Lineage:
    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.stages: list[Recorded] = []
        self.families: list[Family] = []
        self._marks: dict[Mark, tuple[Family, int]] = {}

    def ancestors_of(self, snapshot: GraphSnapshot) -> Family | None:
        votes = Counter(self._marks[mark][0] for step in snapshot.steps for mark in step.marks if mark in self._marks)
        return next((family for family, _ in votes.most_common(1) if _fits(snapshot, family)), None)

    def add(self, name: str, description: str, snapshot: GraphSnapshot, source: object = None) -> Recorded:
        """A graph with no known ancestor joins the last model that has like inputs and, if given, this source."""
        steps = [step for step in snapshot.steps if step.role == "op"]
        alike = [f for f in self.families if _fits(snapshot, f) and (source is None or source is f.source)]
        if family := self.ancestors_of(snapshot):
            origin = self._by_marks(steps, family)
        elif alike:
            family = alike[-1]
            origin = _by_names(steps, family.stages[0])
        else:
            self.families.append(family := Family(source=source))
            origin = self._as_new_layers(steps)
        for step in snapshot.steps:
            if step.role == "part" and step.inputs and step.inputs[0] in origin:
                origin[step] = origin[step.inputs[0]]
        self._marks |= {step.marks[0]: (family, layer) for step, layer in origin.items() if step.marks}
        layers = {step: [layer] for step, layer in origin.items()}
        stage = Recorded(self._unused(name), description, snapshot, family, origin, layers, _holders(snapshot, origin))
        if family.stages:
            _account_for_lost_layers(stage, family.stages[0])
        _spread(stage)
        family.stages.append(stage)
        self.stages.append(stage)
        return stage

    def _by_marks(self, steps: list[SnapshotStep], family: Family) -> dict[SnapshotStep, int]:
        ours = {mark: layer for mark, (owner, layer) in self._marks.items() if owner is family}
        return {step: ours[mark] for step in steps for mark in reversed(step.marks) if mark in ours}

    def _as_new_layers(self, steps: list[SnapshotStep]) -> dict[SnapshotStep, int]:
        new = dict.fromkeys(step.layer for step in steps if step.layer)
        places = {layer: place for place, layer in enumerate(new, len(self.layers))}
        self.layers += new
        return {step: places[step.layer] for step in steps if step.layer}

    def _unused(self, name: str) -> str:
        taken, found, count = {stage.name for stage in self.stages}, name, 1
        while found in taken:
            count += 1
            found = f"{name} {count}"
        return found


def _fits(snapshot: GraphSnapshot, family: Family) -> bool:
    return snapshot.takes_the_inputs_of(family.stages[0].snapshot)


def _by_names(steps: list[SnapshotStep], first: Recorded) -> dict[SnapshotStep, int]:
    layers = {step.layer.name: layer for step, layer in first.origin.items() if step.layer}
    nodes = {step.name: layer for step, layer in first.origin.items()}
    by_ancestor = {step: nodes[mark.name] for step in steps for mark in step.marks[1:] if mark.name in nodes}
    return by_ancestor | {step: layers[step.layer.name] for step in steps if step.layer and step.layer.name in layers}


def _readers(snapshot: GraphSnapshot) -> dict[SnapshotStep, list[SnapshotStep]]:
    readers: dict[SnapshotStep, list[SnapshotStep]] = {step: [] for step in snapshot.steps}
    for step in snapshot.steps:
        if step.role != "size":
            for read in dict.fromkeys(step.inputs):
                readers[read].append(step)
    return readers


def _holders(snapshot: GraphSnapshot, origin: dict[SnapshotStep, int]) -> dict[int, SnapshotStep]:
    readers, outputs = _readers(snapshot), set(snapshot.outputs)

    def destinations(step: SnapshotStep) -> set[int | None]:
        """The layers that read it, past any quantizers. None is a step of unknown origin, and -1 the caller."""
        found: set[int | None] = {-1} if step in outputs else set()
        for reader in readers[step]:
            found |= destinations(reader) if reader.role in ("encoding", "observer") else {origin.get(reader)}
        return found

    def as_read(step: SnapshotStep) -> SnapshotStep:
        """Follows `step` past a quantizer and its dequantizer, unless something reads the value unrounded."""
        while step not in outputs and readers[step] and all(r.role in ("encoding", "observer") for r in readers[step]):
            if any("qparams" in reader.op for reader in readers[step]):
                break  # dynamic quantization is the work of the layer that reads
            step = readers[step][0]
        return step

    exits: dict[int, list[SnapshotStep]] = {}
    for step, layer in origin.items():
        if destinations(step) - {layer}:
            exits.setdefault(layer, []).append(step)
    # A step that nothing accounts for may be the rest of the layer, as where QAT rescales a convolution.
    return {
        layer: as_read(step)
        for layer, (step, *others) in exits.items()
        if not others and None not in destinations(step)
    }


def _account_for_lost_layers(stage: Recorded, first: Recorded) -> None:
    """A layer that has gone may have been folded into the one before, whose result is then no longer its own."""
    present, readers = set(stage.origin.values()), _readers(first.snapshot)
    hosts: dict[int, int] = {}
    for step, lost in first.origin.items():
        if lost in present or step.role != "op":
            continue
        before = next((s for s in step.inputs if s in first.origin and len(readers[s]) == 1), None)
        if before is None or (previous := first.origin[before]) == lost:
            continue
        hosts[lost] = hosts.get(previous, previous)
        holder = stage.holders.pop(previous, None)
        kind = (step.layer.op_type if step.layer else step.op).lower().replace("_", "")
        if holder and ("batchnorm" in kind or any(word in kind for word in _HARMLESS)):
            stage.holders[lost] = holder
    guests: dict[int, list[int]] = {}
    for lost, host in hosts.items():
        guests.setdefault(host, []).append(lost)
    for step, layer in stage.origin.items():
        stage.layers[step] += guests.get(layer, [])


def _spread(stage: Recorded) -> None:
    """A step of no layer goes with the one that feeds it, or else with the one that it feeds."""
    steps, layers = stage.snapshot.steps, stage.layers
    for step in steps:
        if step not in layers and (before := next((read for read in step.inputs if read in layers), None)):
            layers[step] = layers[before]
    for step in reversed(steps):
        for read in step.inputs if step in layers else ():
            if read.role != "input":
                layers.setdefault(read, layers[step])
