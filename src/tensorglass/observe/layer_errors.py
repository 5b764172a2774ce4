"""The error at each layer of a stage, against the first stage of its model."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tensorglass.compare.metrics import Deviation
from tensorglass.ir.dtypes import Array
from tensorglass.observe.lineage import Recorded
from tensorglass.observe.snapshot import Inputs, Step


class GroupError(NamedTuple):
    layers: list[int]
    """Those that make a compared tensor from the ones before it, in their order."""
    accumulated: Deviation
    added: Deviation
    """From a reference that is given the stage's own inputs to these layers."""


def layer_errors(stage: Recorded, samples: Sequence[Inputs]) -> list[GroupError]:
    """The runs go in step, so only live tensors are in memory."""
    first = stage.family.stages[0]
    pairs = {ours: stage.holders[layer] for layer, ours in first.holders.items() if layer in stage.holders}
    pairs = _comparable(first, stage, pairs, samples[0]) if samples and pairs else {}
    errors = {step: GroupError(layers, Deviation(), Deviation()) for step, layers in _groups(first, pairs).items()}
    for inputs in samples if pairs else ():
        run, wanted = stage.snapshot.trace(inputs), set(pairs.values())
        early: dict[Step, Array] = {}
        for (step, free), (_, led) in zip(first.snapshot.trace(inputs), first.snapshot.trace(inputs), strict=True):
            if step in pairs:
                got = _take(run, pairs[step], wanted, early)
                errors[step].accumulated.include(got, free)
                errors[step].added.include(got, led)
                if led.flags.writeable and led.shape == got.shape:
                    led[...] = got
    return list(errors.values())


def _comparable(first: Recorded, stage: Recorded, pairs: dict[Step, Step], inputs: Inputs) -> dict[Step, Step]:
    """A tensor that has changed its shape, or has become integer codes, no longer means what it did."""
    ours, theirs = (
        {step: (array.shape, array.dtype.kind in "iub") for step, array in each.snapshot.trace(inputs)}
        for each in (first, stage)
    )
    return {a: b for a, b in pairs.items() if a in ours and ours[a] == theirs.get(b)}


def _take(run: Iterator[tuple[Step, Array]], step: Step, wanted: Collection[Step], early: dict[Step, Array]) -> Array:
    while step not in early:
        made, array = next(run)
        if made in wanted:
            early[made] = array.copy(order="K")
    return early.pop(step)


def _groups(first: Recorded, compared: Collection[Step]) -> dict[Step, list[int]]:
    """Each layer goes to the first compared tensor that needs it."""
    groups, taken = {}, set[Step]()
    for root in filter(compared.__contains__, first.snapshot.steps):
        members, pending = set(), [root]
        while pending:
            taken.add(step := pending.pop())
            members |= {first.origin[step]} if step in first.origin else set()
            pending += dict.fromkeys(read for read in step.inputs if read not in taken)
        groups[root] = sorted(members)
    return groups
