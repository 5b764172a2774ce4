"""Finds what corresponds in two models, whose inputs, outputs and inner tensors may all be named differently."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorglass.compare.traces import Holder, Trace
from tensorglass.errors import InputError
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Graph, Value
from tensorglass.ir.signature import TensorSpec
from tensorglass.samples.fitting import fits_shape, list_names

_SKETCHED_ELEMENTS = 1024
_LEAST_CORRELATED = 8
"""Fewer elements than this correlate by chance, so they must be close instead."""
_ALIKE = 0.4
"""The greatest distance at which two tensors are taken for the same."""


def map_feeds(feeds: Mapping[str, Array], inputs: Sequence[TensorSpec] | Graph) -> dict[str, Array]:
    """Converts one model's feeds for another. An input takes the feed of its name, or else an unused one that fits."""
    specs = _specs_of(inputs) if isinstance(inputs, Graph) else inputs
    chosen = _by_name([spec.name for spec in specs], feeds)
    for spec in specs:
        if spec.name not in chosen:
            left = [name for name in feeds if name not in chosen.values() and fits_shape(spec, feeds[name].shape)]
            left.sort(key=lambda name: DType.of(feeds[name].dtype).is_float != spec.element.is_float)
            if left:
                chosen[spec.name] = left[0]
        if spec.name not in chosen or not fits_shape(spec, feeds[chosen[spec.name]].shape):
            offered = ", ".join(f"{name!r} {list(array.shape)}" for name, array in feeds.items()) or "none"
            raise InputError(
                f"the other model's input {spec.name!r}, {spec.describe()}, fits none of the first one's: {offered}"
            )
    with np.errstate(all="ignore"):
        return {spec.name: np.asarray(feeds[chosen[spec.name]], spec.dtype, order="C") for spec in specs}


def pair_outputs(reference: Mapping[str, Array], subject: Mapping[str, Array]) -> dict[str, str]:
    """The subject's name for each of the reference's outputs that it has: by name, by values, and then by position."""
    pairs = _by_name(reference, subject)

    def left() -> tuple[list[str], list[str]]:
        return [name for name in reference if name not in pairs], [n for n in subject if n not in pairs.values()]

    ours, theirs = left()
    pairs |= _by_values(
        {name: _sketch(reference[name], position / len(ours)) for position, name in enumerate(ours)},
        {name: _sketch(subject[name], position / len(theirs)) for position, name in enumerate(theirs)},
    )
    for name in left()[0]:
        if sized := [other for other in left()[1] if subject[other].size == reference[name].size]:
            pairs[name] = sized[0]
    if len(reference) == len(subject):
        pairs |= dict(zip(*left(), strict=True))
    if reference and not pairs:
        raise InputError(f"the models have no output in common: {list_names(reference)} and {list_names(subject)}")
    return {name: pairs[name] for name in reference if name in pairs}


def pair_values(
    reference: Trace, subject: Trace, feeds: Mapping[str, Array], subject_feeds: Mapping[str, Array]
) -> dict[str, str]:
    """The subject's name for each of the reference's tensors that it has too. Each trace is run once.

    Tensors of the same name are paired, unless their values show that the name is a coincidence. The rest are paired by
    their values, or, after a layer so wrong that no values match, by their places in the graph.
    """
    ours, theirs = _sketches(reference, feeds), _sketches(subject, subject_feeds)
    alike = _by_values(_distinct(ours), _distinct(theirs))
    matches = {id(ours[name]): theirs[other] for name, other in alike.items()}

    def is_chance(name: str) -> bool:
        better = matches.get(id(ours[name]))
        return better is not None and _distance(ours[name], better) < _distance(ours[name], theirs[name]) / 100 - 1e-5

    namesakes = [name for name in ours if name in theirs and ours[name].size == theirs[name].size]
    pairs = past_clamps(reference, subject, {name: name for name in namesakes if not is_chance(name)})

    def add(candidates: Mapping[str, str]) -> None:
        mine = {reference.holders[name].value for name in pairs}
        yours = {subject.holders[name].value for name in pairs.values()}
        for name, other in candidates.items():
            value, counterpart = reference.holders[name].value, subject.holders[other].value
            if value not in mine and counterpart not in yours and ours[name].size == theirs[other].size:
                pairs[name] = other
                mine.add(value)
                yours.add(counterpart)

    add(alike)
    our_outputs, their_outputs = reference.graph.output_names, subject.graph.output_names
    if len(our_outputs) == len(their_outputs):
        add({a: b for a, b in zip(our_outputs, their_outputs, strict=True) if a in ours and b in theirs})
    our_roles, their_roles = _roles(reference, ours), _roles(subject, theirs)
    same = [role for role, names in our_roles.items() if len(names) == len(their_roles.get(role, ()))]
    add({name: other for role in same for name, other in zip(our_roles[role], their_roles[role], strict=True)})
    return past_clamps(reference, subject, pairs)


def past_clamps(reference: Trace, subject: Trace, pairs: Mapping[str, str]) -> dict[str, str]:
    """Quantizers drop a ReLU or a clip that saturation does anyway. The codes then stand for the clamp's result."""
    moved: dict[str, str] = {}
    for name, other in pairs.items():
        ours, theirs = reference.holders[name], subject.holders[other]
        new_name = _clamped_name(reference, ours, theirs) or name
        if new_name == name or new_name not in pairs:
            moved[new_name] = _clamped_name(subject, theirs, ours) or other
    return moved


def _clamped_name(trace: Trace, real: Holder[Value], codes: Holder[Value]) -> str | None:
    """The name of the last clamp after `real` that would change no value that `codes` can hold."""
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


def _specs_of(graph: Graph) -> list[TensorSpec]:
    return [
        TensorSpec(name, value.dtype, tuple(size if isinstance(size, int) else str(size) for size in value.shape))
        for name, value in zip(graph.input_names, graph.inputs, strict=True)
    ]


def _by_name(ours: Iterable[str], theirs: Iterable[str]) -> dict[str, str]:
    """Formats differ in which characters a name may have."""
    spellings: tuple[Callable[[str], str], ...] = (str, lambda name: re.sub(r"[\W_]", "", name).lower())
    pairs: dict[str, str] = {}
    for spell in spellings:
        left = {spell(name): name for name in theirs if name not in pairs.values()}
        pairs |= {name: left.pop(spell(name)) for name in ours if name not in pairs and spell(name) in left}
    return pairs


class _Sketch(NamedTuple):
    """Some of a tensor's elements, taken at places that depend on its size alone."""

    elements: Array
    shape: tuple[int, ...]
    size: int
    place: float
    """How far through its model it comes, from 0 to 1."""


def _sketch(array: Array, place: float) -> _Sketch:
    if array.size > _SKETCHED_ELEMENTS:
        elements = array.flat[np.random.default_rng(0).integers(array.size, size=_SKETCHED_ELEMENTS)]
    else:
        elements = array.reshape(-1)
    with np.errstate(all="ignore"):
        finite = np.nan_to_num(elements.astype(np.float32), posinf=0, neginf=0)
    return _Sketch(finite, array.shape, array.size, place)


def _sketches(trace: Trace, feeds: Mapping[str, Array]) -> dict[str, _Sketch]:
    """A sketch for each name, in the order of the run. Names of the same tensor share one sketch."""
    held: dict[Value, dict[str, Holder[Value]]] = defaultdict(dict)
    weights = _weights(trace.graph)
    for name, holder in trace.holders.items():
        if holder.value not in weights:
            held[holder.value][name] = holder
    sketches, seen = {}, 0
    for value, stored in trace.run(feeds):
        seen += value in held
        forms: dict[bool, _Sketch] = {}
        for name, holder in held.get(value, {}).items():
            if (is_plain := holder.scale is None) not in forms:
                forms[is_plain] = _sketch(stored if is_plain else holder.decode(stored), seen / len(held))
            sketches[name] = forms[is_plain]
    return sketches


def _weights(graph: Graph) -> set[Value]:
    """The values that are computed from constants alone. An error in one belongs to the layer that reads it."""
    weights: set[Value] = set()
    for node in graph.nodes:
        if node.inputs and all(value.is_constant or value in weights for value in node.inputs):
            weights.update(node.outputs)
    return weights - set(graph.outputs)


def _distinct(sketches: Mapping[str, _Sketch]) -> dict[str, _Sketch]:
    return dict({id(sketch): (name, sketch) for name, sketch in reversed(list(sketches.items()))}.values())


def _distance(a: _Sketch, b: _Sketch) -> float:
    return float(_distances([a], [b])[0, 0])


def _distances(ours: Sequence[_Sketch], theirs: Sequence[_Sketch]) -> Array:
    """The distance is mostly one of correlation, so that a tensor with a wrong scale still finds its counterpart."""
    a, b = (np.array([sketch.elements for sketch in side], np.float64) for side in (ours, theirs))
    energy = (a * a).sum(1)[:, None] + (b * b).sum(1)
    apart: Array = np.sqrt(np.maximum(energy - 2 * a @ b.T, 0) / np.maximum(energy, 1e-300))
    if a.shape[1] < _LEAST_CORRELATED:
        return apart * 4
    a, b = (x - x.mean(1, keepdims=True) for x in (a, b))
    norms = np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=1))
    return np.where(norms > 0, np.abs(1 - a @ b.T / np.maximum(norms, 1e-300)) + apart / 20, apart * 4)


def _by_values(ours: Mapping[str, _Sketch], theirs: Mapping[str, _Sketch]) -> dict[str, str]:
    """Pairs the tensors that are each other's nearest. Shape and place decide among equal tensors."""
    pairs = {}
    for size in {sketch.size for sketch in ours.values()} - {0}:
        rows, columns = ({name: s for name, s in side.items() if s.size == size} for side in (ours, theirs))
        if not columns:
            continue
        cost = _distances(list(rows.values()), list(columns.values()))
        cost += 1e-6 * np.array(
            [[(a.shape != b.shape) + abs(a.place - b.place) for b in columns.values()] for a in rows.values()]
        )
        names, nearest_rows = list(columns), cost.argmin(0)
        for row, (name, column) in enumerate(zip(rows, cost.argmin(1), strict=True)):
            if nearest_rows[column] == row and cost[row, column] < _ALIKE:
                pairs[name] = names[column]
    return {name: pairs[name] for name in ours if name in pairs}


def _roles(trace: Trace, sketches: Mapping[str, _Sketch]) -> dict[object, list[str]]:
    """The tensors of each shape that are made by one op and read by certain others, in order."""
    roles: dict[object, list[str]] = defaultdict(list)
    for name in reversed(_distinct(sketches)):
        value = trace.holders[name].value
        if value.producer and value.producer.op.name != "quantize":
            readers = tuple(sorted(node.op.name for node in value.uses))
            roles[sketches[name].shape, value.producer.op.name, readers].append(name)
    return roles
