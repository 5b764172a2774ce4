"""The error at each layer: how much has built up there, and how much that layer adds."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from tensorglass.compare.metrics import Deviation
from tensorglass.compare.traces import Holder, Trace
from tensorglass.ir import dims
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph, Layer, Node, Value


@dataclass
class LayerError:
    value: str
    """The reference's name for the tensor that is compared."""
    layers: tuple[Layer, ...]
    """Those of the reference that make it from the compared tensors before it. The main one comes first."""
    accumulated: Deviation = field(default_factory=Deviation)
    added: Deviation = field(default_factory=Deviation)
    """From a reference that is given the subject's own inputs to these layers."""


class LayerComparison:
    """Runs two traces in step, so that only live tensors are in memory, however many layers and samples there are."""

    def __init__(self, reference: Trace, subject: Trace, pairs: Mapping[str, str] | None = None) -> None:
        """`pairs` has the subject's name for each of the reference's values. By default, like names are paired."""
        self._reference, self._subject = reference, subject
        if pairs is None:
            pairs = past_clamps(
                reference, subject, {name: name for name in reference.holders if name in subject.holders}
            )
        chosen = {
            reference.holders[name].value: name
            for name in sorted(pairs, key=lambda n: subject.holders[pairs[n]].scale is not None)
        }
        self._pairs = {value: (reference.holders[name], subject.holders[pairs[name]]) for value, name in chosen.items()}
        groups = layer_groups(reference.graph, chosen)
        self._errors = {value: LayerError(chosen[value], layers) for value, layers in groups.items()}
        self.errors = list(self._errors.values())
        """In the reference's order."""

    def include(self, feeds: Mapping[str, Array], subject_feeds: Mapping[str, Array] | None = None) -> None:
        wanted = [theirs for _, theirs in self._pairs.values()]
        subject = _Reader(self._subject.run(feeds if subject_feeds is None else subject_feeds), wanted)
        for (value, free), (_, led) in zip(self._reference.run(feeds), self._reference.run(feeds), strict=True):
            if value not in self._pairs:
                continue
            ours, theirs = self._pairs[value]
            got, error = subject.take(theirs), self._errors[value]
            got = got.reshape(free.shape) if got.size == free.size else got
            error.accumulated.include(got, free if ours.scale is None else ours.decode(free))
            error.added.include(got, led if ours.scale is None else ours.decode(led))
            if led.flags.writeable and led.shape == got.shape:
                led[...] = ours.encode(got)


def past_clamps(reference: Trace, subject: Trace, pairs: Mapping[str, str]) -> dict[str, str]:
    """Quantizers drop a ReLU or a clip that saturation does anyway. The codes then stand for the clamp's result."""
    moved: dict[str, str] = {}
    for name, other in pairs.items():
        ours, theirs = reference.holders[name], subject.holders[other]
        new_name = _clamped_name(reference, ours, theirs) or name
        if new_name == name or new_name not in pairs:
            moved[new_name] = _clamped_name(subject, theirs, ours) or other
    return moved


def _clamped_name(trace: Trace, real: Holder, codes: Holder) -> str | None:
    """Of the last clamp after `real` that would change nothing that `codes` can hold."""
    if real.scale is not None or codes.scale is None or codes.zero is None or not codes.value.dtype.is_integer:
        return None
    step = codes.scale.astype(np.float32)
    low, high = ((end - codes.zero.astype(np.float32)) * step for end in codes.value.dtype.finite_range)
    value, name = real.value, None
    while (node := value.sole_use) and node.op.name in ("max", "min"):
        bound = next((operand.scalar for operand in node.inputs if operand.scalar is not None), None)
        if bound is None or not np.all(low + step > bound if node.op.name == "max" else high - step < bound):
            break
        value = node.output
        name = next((each for each in value.names if each in trace.holders), name)
    return name


class _Reader:
    """Takes a run's tensors in any order. One that comes early is kept until it has been taken."""

    def __init__(self, run: Iterator[tuple[Value, Array]], wanted: Collection[Holder]) -> None:
        self._run = run
        self._holders: dict[Value, list[Holder]] = {}
        for holder in wanted:
            self._holders.setdefault(holder.value, []).append(holder)
        self._early: dict[int, list[Array]] = {}

    def take(self, holder: Holder) -> Array:
        while not self._early.get(id(holder)):
            value, stored = next(self._run)
            for each in self._holders.get(value, ()):
                self._early.setdefault(id(each), []).append(each.decode(stored))
        return self._early[id(holder)].pop()


def layer_groups(graph: Graph, compared: Collection[Value]) -> dict[Value, tuple[Layer, ...]]:
    """Each node goes to the first compared value that needs it."""
    groups: dict[Value, tuple[Layer, ...]] = {}
    taken: set[Node] = set()
    for root in graph.nodes:
        for value in filter(compared.__contains__, root.outputs):
            members, pending = [], [root]
            while pending:
                members.append(node := pending.pop())
                taken.add(node)
                pending += dict.fromkeys(v.producer for v in node.inputs if v.producer and v.producer not in taken)
            members.sort(key=_arithmetic, reverse=True)
            groups[value] = tuple(dict.fromkeys(layer for node in members for layer in node.provenance))
    return groups


def _arithmetic(node: Node) -> int:
    if node.op.name in ("quantize", "dequantize"):
        return -1  # they serve a layer of the float model
    if len(node.outputs) != 1:
        return 0
    return dims.estimate(node.op.flops([value.type for value in node.inputs], node.output.type))
