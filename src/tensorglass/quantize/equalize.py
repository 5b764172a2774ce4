"""Evens out the channels of what layers read, since one large channel coarsens the rounding of all the others.

Each channel is shifted and divided by a factor, and the weights that read it are multiplied by that factor, so the
float model computes what it did. That is SmoothQuant where a norm absorbs the factors, and cross-layer equalisation
where the layer before does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph, Node, Value
from tensorglass.progress import Progress
from tensorglass.quantize.annotate import Annotation, WeightLayer
from tensorglass.quantize.layer_inputs import some_rows, stream
from tensorglass.runtime.device import Device
from tensorglass.samples.datasets import Samples

_SAMPLES, _ROWS, _COLUMNS = 16, 512, 256
_LEAST_ROWS = 32
"""Fewer say too little about each channel's range, as for a classifier's head, which reads one row of each sample."""
_STRENGTHS = (0, 0.25, 0.5, 0.75)
"""How much of the activations' unevenness goes into the weights."""
_WORTH = 0.8
"""The estimated squared error must fall to this share, since the estimate comes from few samples."""
_LEAST_SHARE = 0.1
"""Of the typical channel's size. One that was nearly silent on the samples may not be on others."""
_COMPENSATED = 0.5
"""About the share of the weights' squared error that is left after rounding them in turn."""

Edit = Callable[[], None]


class _Change(NamedTuple):
    factors: Array
    shifts: Array | None


def equalize(annotation: Annotation, samples: Samples, device: Device, progress: Progress) -> int:
    """Rewrites the annotated graph, which must then be annotated again. Gives the number of tensors that it changed."""
    readers: dict[Value, list[WeightLayer]] = {}
    for layer in annotation.layers:
        if not (layer.is_table or layer.is_nested or layer.input.is_constant):
            readers.setdefault(layer.input, []).append(layer)
    readers = {x: layers for x, layers in readers.items() if len({layer.channel_axis for layer in layers}) == 1}
    if not readers or annotation.scheme.weights == "float16":
        return 0
    few, seen = samples[:: math.ceil(len(samples) / _SAMPLES)], {x: list[Array]() for x in readers}
    extremes = {x: list[Array]() for x in readers}
    for arrays in stream(annotation.graph, readers, few, device, progress, "finding outliers"):
        for x, array in arrays.items():
            if array.size:
                rows = np.moveaxis(array, readers[x][0].channel_axis, -1)
                rows = rows.reshape(-1, rows.shape[-1])
                seen[x].append(some_rows(rows, _ROWS // len(few)).copy())
                extremes[x] += rows.min(0), rows.max(0)
    changed = 0
    for done, (x, layers) in enumerate(readers.items()):
        progress("equalising", done, len(readers))
        if sum(map(len, seen[x])) >= _LEAST_ROWS and np.isfinite(extremes[x]).all():
            changed += _equalize_one(annotation, x, layers, np.concatenate(seen.pop(x)), np.array(extremes[x]))
    return changed


def _equalize_one(
    annotation: Annotation, x: Value, layers: Sequence[WeightLayer], rows: Array, extremes: Array
) -> bool:
    """The best change that the graph can absorb. Off the HTP, one more op before a matmul costs next to nothing."""
    axis, graph = layers[0].channel_axis, annotation.graph
    are_matmuls = all(isinstance(layer.node.op, ops.MatMul) for layer in layers)
    can_shift = are_matmuls and all(layer.bias_node for layer in layers)
    is_private = set(x.uses) == {layer.node for layer in layers}
    for change in _promising(annotation, layers, rows, extremes, can_shift):
        if edits := is_private and _absorbing(x, axis, change):
            for edit in edits:
                edit()
        elif are_matmuls and not annotation.quantizes_all:
            _insert(graph, x, layers, change)
        else:
            continue
        for layer in layers:
            _compensate(layer, change)
        return True
    return False


def _promising(
    annotation: Annotation, layers: Sequence[WeightLayer], rows: Array, extremes: Array, can_shift: bool
) -> Iterator[_Change]:
    """The changes that clearly lower the estimated error, the best first."""
    scheme, channels = annotation.scheme, rows.shape[1]
    by_channel = np.concatenate([_by_input_channel(layer, channels) for layer in layers], axis=1)
    energy, largest = np.square(by_channel).sum(1), _floored(np.abs(by_channel).max(1))
    columns = np.abs(some_rows(by_channel.T, _COLUMNS).T)
    is_dense = all(getattr(layer.node.op, "groups", 1) == 1 for layer in layers)
    are_matmuls = all(isinstance(layer.node.op, ops.MatMul) for layer in layers)
    block = scheme.block if scheme.block and channels % scheme.block == 0 else channels

    def error(change: _Change) -> float:
        """Rounding adds noise in proportion to the square of its step."""
        x, ends = (
            (values - (0 if change.shifts is None else change.shifts)) / change.factors for values in (rows, extremes)
        )
        if scheme.rounds == "blocks":
            spans = 2 * np.abs(x).reshape(len(x), -1, block).max(2)
        else:
            spans = (
                np.ptp(x, axis=1, keepdims=True)
                if scheme.rounds == "tokens" and are_matmuls
                else np.ptp(ends).reshape(1, 1)
            )
        levels = 2**16 if scheme.activations == "uint16" else 2**8 if scheme.rounds_inputs else math.inf
        weighted = (energy * change.factors**2).reshape(spans.shape[1], -1).sum(1)
        steps = (columns * change.factors[:, None]).reshape(-1, block, columns.shape[1]).max(1) / (
            8 if "4" in scheme.weights else 100
        )
        of_weights = np.square(steps).mean(1) @ x.var(0).reshape(-1, block).sum(1) * by_channel.shape[1] * is_dense
        return float(np.square(spans / levels).mean(0) @ weighted + _COMPENSATED * of_weights)

    changes = []
    for shifts in (None, rows.mean(0))[: 1 + can_shift]:
        centred = extremes - (0 if shifts is None else shifts)
        sizes = _floored(np.abs(centred).max(0))
        for strength in _STRENGTHS:
            factors = sizes**strength / largest ** (1 - strength) if strength else np.ones(channels, np.float32)
            changes.append(_Change(factors / np.exp(np.log(factors).mean()), shifts))
    with np.errstate(all="ignore"):
        errors = np.array(list(map(error, changes)))
    return (changes[best] for best in errors.argsort() if errors[best] < _WORTH * errors[0])


def _floored(sizes: Array) -> Array:
    return np.asarray(np.maximum(sizes, max(_LEAST_SHARE * float(np.median(sizes)), 1e-4 * float(sizes.max()), 1e-12)))


def _by_input_channel(layer: WeightLayer, channels: int) -> Array:
    """The weights that read each channel, as a row."""
    weights = layer.weights.data
    if isinstance(op := layer.node.op, ops.Conv):
        weights = weights.reshape(op.groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    return weights.reshape(channels, -1)


def _absorbing(x: Value, axis: int, change: _Change) -> list[Edit] | None:
    """The edits of constants by which `x` would come out changed, if there are any."""
    node, inverse = x.producer, _along(1 / change.factors, axis, x.rank)
    if node is None:
        return None
    constant = next((operand for operand in node.inputs if operand.is_constant), None)
    passed_on, own = [], [lambda: _rename(x)]
    if isinstance(node.op, ops.Pointwise) and node.op.name == "add" and constant:
        shifted = constant.data - (0 if change.shifts is None else _along(change.shifts, axis, x.rank))
        passed_on, change = node.inputs, change._replace(shifts=None)
        own.append(lambda: _replace(node, constant, shifted * inverse))
    elif change.shifts is not None:
        return None
    elif node.op.name == "mul" and constant:
        return [*own, lambda: _replace(node, constant, constant.data * inverse)]
    elif isinstance(node.op, ops.MatMul | ops.Conv) and constant is node.inputs[1] and constant:
        is_conv = isinstance(node.op, ops.Conv)
        if axis != (1 if is_conv else x.rank - 1):
            return None
        scaled = _along(1 / change.factors, 0 if is_conv else constant.rank - 1, constant.rank)
        return [*own, lambda: _replace(node, constant, constant.data * scaled)]
    elif (
        node.op.name == "mul"
        or (node.op.name == "max" and constant and constant.scalar == 0)
        or (isinstance(node.op, ops.Pool) and axis == 1)
    ):
        passed_on = node.inputs
    for operand in passed_on:
        is_free = not operand.is_constant and operand.sole_use and node.inputs.count(operand) == 1
        has_channels = operand.rank == x.rank and operand.shape[axis] == x.shape[axis]
        if is_free and has_channels and (edits := _absorbing(operand, axis, change)):
            return [*own, *edits]
    return None


def _insert(graph: Graph, x: Value, layers: Sequence[WeightLayer], change: _Change) -> None:
    with tb.Builder(graph, nodes=[]) as builder:
        builder.provenance = layers[0].node.provenance
        changed = (x if change.shifts is None else x - tb.constant(change.shifts)) * tb.constant(1 / change.factors)
    position = graph.nodes.index(x.producer) + 1 if x.producer else 0
    graph.nodes[position:position] = builder.nodes
    for layer in layers:
        _replace(layer.node, x, changed)


def _compensate(layer: WeightLayer, change: _Change) -> None:
    weights, factors = layer.weights.data, change.factors
    if change.shifts is not None and layer.bias_node and layer.bias:
        _replace(layer.bias_node, layer.bias, layer.bias.data + change.shifts @ weights)
        _rename(layer.node.output)
    if isinstance(op := layer.node.op, ops.Conv):
        factors = factors.reshape(op.groups, -1).repeat(len(weights) // op.groups, 0)
    _replace(layer.node, layer.weights, weights * factors.reshape(*factors.shape, *[1] * (weights.ndim - factors.ndim)))


def _along(vector: Array, axis: int, rank: int) -> Array:
    return vector.reshape(-1, *[1] * (rank - 1 - axis))


def _replace(node: Node, old: Value, new: Value | Array) -> None:
    value = new if isinstance(new, Value) else Value.constant(np.asarray(new, np.float32))
    node.set_inputs([value if operand is old else operand for operand in node.inputs])


def _rename(x: Value) -> None:
    """It no longer holds what the user's tensor does, so nothing may compare the two."""
    x.names = [f"{name}/equalized" for name in x.names]
