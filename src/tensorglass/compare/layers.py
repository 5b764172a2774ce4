"""The error at each layer: how much has built up there, and how much that layer adds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic

from tensorglass.compare.metrics import Deviation
from tensorglass.compare.pairing import past_clamps
from tensorglass.compare.traces import Holder, K, Trace
from tensorglass.ir import dims
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph, Layer, Node, Value


@dataclass(eq=False)
class LayerError(Generic[K]):
    """A tensor of the reference, its counterpart in the subject, and how far apart they are."""

    reference: Holder[K]
    subject: Holder[K]
    value: str = ""
    """The reference's name for the tensor."""
    layers: tuple[Layer, ...] = ()
    """The reference's layers that compute it from the earlier compared tensors, by falling arithmetic."""
    accumulated: Deviation = field(default_factory=Deviation)
    added: Deviation = field(default_factory=Deviation)
    """The error when the reference's layers are given the same inputs as the subject's."""


def measure_sample(
    errors: Iterable[LayerError[K]],
    run_reference: Callable[[], Iterator[tuple[K, Array]]],
    subject_run: Iterator[tuple[K, Array]],
) -> None:
    """Adds one sample to `errors`. The runs go in step, so only live tensors are in memory.

    The reference runs twice: freely, and with each compared tensor overwritten by the subject's.
    """
    by_reference = {error.reference.value: error for error in errors}
    by_subject: dict[K, list[LayerError[K]]] = defaultdict(list)
    for each in by_reference.values():
        by_subject[each.subject.value].append(each)
    early: dict[LayerError[K], Array] = {}
    for (value, free), (_, led) in zip(run_reference(), run_reference(), strict=True):
        if (error := by_reference.get(value)) is None:
            continue
        while error not in early:
            made, stored = next(subject_run)
            early |= {each: each.subject.decode(stored) for each in by_subject[made]}
        got, ours = early.pop(error), error.reference
        got = got.reshape(free.shape) if got.size == free.size else got
        error.accumulated.include(got, free if ours.scale is None else ours.decode(free))
        error.added.include(got, led if ours.scale is None else ours.decode(led))
        if led.flags.writeable and led.shape == got.shape:
            led[...] = ours.encode(got)


class LayerComparison:
    """The errors of one trace against another, in the reference's order."""

    def __init__(self, reference: Trace, subject: Trace, pairs: Mapping[str, str] | None = None) -> None:
        """`pairs` has the subject's name for each of the reference's values. By default, like names are paired."""
        self._reference, self._subject = reference, subject
        ours, theirs = reference.holders, subject.holders
        if pairs is None:
            pairs = past_clamps(reference, subject, {name: name for name in ours if name in theirs})
        names = {ours[name].value: name for name in sorted(pairs, key=lambda n: theirs[pairs[n]].scale is not None)}
        self.errors = [
            LayerError(ours[names[value]], theirs[pairs[names[value]]], names[value], layers)
            for value, layers in layer_groups(reference.graph, names).items()
        ]

    def include(self, feeds: Mapping[str, Array], subject_feeds: Mapping[str, Array] | None = None) -> None:
        subject_run = self._subject.run(feeds if subject_feeds is None else subject_feeds)
        measure_sample(self.errors, lambda: self._reference.run(feeds), subject_run)


class TwoWayComparison:
    """Compares two different models, each of which is the other's reference in turn.

    A quantized tensor with a wrong scale can't represent the other model's values, so its readers would seem to add
    error too. A layer's added error is therefore the lesser of those from the two directions.
    """

    def __init__(self, reference: Trace, subject: Trace, pairs: Mapping[str, str]) -> None:
        self.forward = LayerComparison(reference, subject, pairs)
        self.backward = LayerComparison(subject, reference, {ours: theirs for theirs, ours in pairs.items()})

    def include(self, feeds: Mapping[str, Array], subject_feeds: Mapping[str, Array]) -> None:
        self.forward.include(feeds, subject_feeds)
        self.backward.include(subject_feeds, feeds)

    def errors(self) -> Iterator[tuple[LayerError[Value], LayerError[Value]]]:
        """Each forward error, with the backward one, which names the subject's own tensor and layers."""
        backward = {error.reference.value: error for error in self.backward.errors}
        for error in self.forward.errors:
            own = backward[error.subject.value]
            is_less = own.added.count and own.added.relative_l2 < error.added.relative_l2
            yield replace(error, added=own.added) if is_less else error, own


def layer_groups(graph: Graph, compared: Collection[Value]) -> dict[Value, tuple[Layer, ...]]:
    """The layers of each compared value. A node belongs to the first of them that depends on it."""
    groups: dict[Value, tuple[Layer, ...]] = {}
    taken: set[Node] = set()
    for root in graph.nodes:
        for value in filter(compared.__contains__, root.outputs):
            members = take_ancestors(root, lambda node: (v.producer for v in node.inputs if v.producer), taken)
            members.sort(key=_arithmetic, reverse=True)
            groups[value] = tuple(dict.fromkeys(layer for node in members for layer in node.provenance))
    return groups


def take_ancestors(root: K, parents: Callable[[K], Iterable[K]], taken: set[K]) -> list[K]:
    """Returns `root` and those of its ancestors that were not yet in `taken`, and adds them to it."""
    members, pending = [], [root]
    while pending:
        members.append(node := pending.pop())
        taken.add(node)
        pending += dict.fromkeys(parent for parent in parents(node) if parent not in taken)
    return members


def _arithmetic(node: Node) -> int:
    if node.op.name in ("quantize", "dequantize"):
        return -1  # so that the float model's own layer comes first
    if len(node.outputs) != 1:
        return 0
    return dims.estimate(node.op.flops([value.type for value in node.inputs], node.output.type))
