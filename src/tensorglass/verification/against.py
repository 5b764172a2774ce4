"""Compares two models layer by layer, and ranks the layers by the error that each adds."""

from __future__ import annotations

from collections.abc import Iterable

from tensorglass.compare.layers import LayerComparison, LayerError
from tensorglass.compare.pairing import map_feeds, pair_outputs, pair_values
from tensorglass.compare.traces import InterpretedTrace
from tensorglass.ir.dtypes import Array
from tensorglass.verification.cases import Case, Opened
from tensorglass.verification.results import Culprit, LayerCheck


def counterpart(case: Case, other: Opened) -> Case:
    optional = [spec for spec in other.signature.optional_inputs if spec.name in case.feeds]
    return Case(other, map_feeds({**case.feeds, **case.model.pinned.values}, [*other.pinned.inputs, *optional]))


def paired_outputs(case: Case, reference: Case) -> tuple[dict[str, Array], list[str]]:
    """The reference's outputs under the model's names, and the names of those that the model lacks."""
    got, expected = case.expected, reference.expected
    pairs = pair_outputs(got, expected)
    renamed = {name: _shaped_like(expected[other], got[name]) for name, other in pairs.items()}
    return renamed, [name for name in expected if name not in pairs.values()]


def _shaped_like(array: Array, like: Array) -> Array:
    """Core ML has no scalars among its outputs, and exporters drop or add a batch of one."""
    return array.reshape(like.shape) if array.squeeze().shape == like.squeeze().shape else array


def rank_layers(case: Case, reference: Case) -> tuple[LayerCheck, ...]:
    ours, theirs = InterpretedTrace(case.graph), InterpretedTrace(reference.graph)
    pairs = pair_values(theirs, ours, reference.feeds, case.feeds)
    forward = LayerComparison(theirs, ours, pairs)
    forward.include(reference.feeds, case.feeds)
    # This one groups the model's own layers. And a quantized reference rounds what it is handed by its own scale, so
    # a bad scale there would be blamed on the next layer too: a layer is held to the lesser of the two errors.
    backward = LayerComparison(ours, theirs, {name: other for other, name in pairs.items()})
    if is_mutual := any(holder.scale is not None for holder in theirs.holders.values()):
        backward.include(case.feeds, reference.feeds)
    own = {ours.holders[error.value].value: error for error in backward.errors}
    checks = []
    for error in forward.errors:
        mine = own[ours.holders[pairs[error.value]].value]
        added = min(error.added.relative_l2, mine.added.relative_l2) if is_mutual else error.added.relative_l2
        checks.append(_check(mine, error.value, added, error.accumulated.relative_l2))
    return _ranked(checks)


def ranked_errors(errors: Iterable[LayerError]) -> tuple[LayerCheck, ...]:
    return _ranked(_check(e, e.value, e.added.relative_l2, e.accumulated.relative_l2) for e in errors)


def _check(error: LayerError, other_name: str, added: float, accumulated: float) -> LayerCheck:
    name, op_type = error.layers[0][:2] if error.layers else (error.value, "")
    nodes = tuple(layer.name for layer in error.layers)
    return LayerCheck(name, op_type, nodes, error.value, other_name, added, accumulated)


def _ranked(checks: Iterable[LayerCheck]) -> tuple[LayerCheck, ...]:
    return tuple(sorted(checks, key=lambda check: -check.added))


def blame(layers: tuple[LayerCheck, ...]) -> Culprit:
    if not layers or not layers[0].added:
        return Culprit("unknown", "the outputs differ, but none of the tensors that could be paired does")
    first = layers[0]
    explanation = f"{first.op_type} {first.name!r} adds the most error: {first.added:.3g}"
    if len(layers) > 1:
        explanation += f", where the next adds {layers[1].added:.3g}"
    return Culprit("layer", explanation, first.nodes, first.name)
