"""Compares two models layer by layer, and ranks the layers by the error that each adds."""

from __future__ import annotations

from collections.abc import Iterable

from tensorglass.compare.layers import LayerError, TwoWayComparison
from tensorglass.compare.pairing import map_feeds, pair_outputs, pair_values
from tensorglass.compare.traces import InterpretedTrace
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Value
from tensorglass.verification.cases import Case, CheckedModel
from tensorglass.verification.results import Culprit, LayerCheck


def counterpart(case: Case, other: CheckedModel) -> Case:
    return Case(other, map_feeds({**case.feeds, **case.model.pinned.values}, other.specs(case.feeds)))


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
    comparison = TwoWayComparison(theirs, ours, pair_values(theirs, ours, reference.feeds, case.feeds))
    # Only a quantized reference rounds the values that are written into it, so any other is compared one way.
    is_quantized = any(holder.scale is not None for holder in theirs.holders.values())
    (comparison if is_quantized else comparison.forward).include(reference.feeds, case.feeds)
    return ranked_checks(comparison.errors())


def ranked_checks(errors: Iterable[tuple[LayerError[Value], LayerError[Value]]]) -> tuple[LayerCheck, ...]:
    """In each pair, the first error gives the figures, and the second gives the checked model's names."""
    checks = []
    for error, own in errors:
        name, op_type = own.layers[0][:2] if own.layers else (own.value, "")
        nodes = tuple(layer.name for layer in own.layers)
        figures = error.added.relative_l2, error.accumulated.relative_l2
        checks.append(LayerCheck(name, op_type, nodes, own.value, error.value, *figures))
    return tuple(sorted(checks, key=lambda check: -check.added))


def blame(layers: tuple[LayerCheck, ...]) -> Culprit:
    if not layers or not layers[0].added:
        return Culprit("unknown", "the outputs differ, but none of the tensors that could be paired does")
    first = layers[0]
    explanation = f"{first.op_type} {first.name!r} adds the most error: {first.added:.3g}"
    if len(layers) > 1:
        explanation += f", where the next adds {layers[1].added:.3g}"
    return Culprit("layer", explanation, first.nodes, first.name)
