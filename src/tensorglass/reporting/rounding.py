"""Puts the rounding of activations into a graph, or takes it out, so that each tensor keeps its name on both sides."""

from __future__ import annotations

import math

import numpy as np

from tensorglass.ir import build as tb
from tensorglass.ir.copying import GraphCopy
from tensorglass.ir.graph import Graph, Node, Provenance, Value
from tensorglass.passes.driver import remove_dead_code
from tensorglass.quantize.convert import Converter

_RELU6_BOUND = 6.0


class TracedConverter(Converter):
    """Credits each quantize node to the layer whose result it rounds.

    Where saturation replaces a ReLU, the rounded tensor takes the name of that ReLU's result.
    """

    def round_trip(self, value: Value, source: Value) -> Value:
        rounded = super().round_trip(value, source)
        if value.producer and rounded.producer and (quantizer := _quantizer_before(rounded.producer)):
            quantizer.provenance = value.producer.provenance
        if source is not value:
            rounded.names += value.names
            self.copy[source].names.clear()
        return rounded


def rounds_activations(graph: Graph) -> bool:
    return any(map(_quantizer_before, graph.nodes))


def without_rounding(graph: Graph) -> Graph:
    """A quantized model with the same weights, and float activations."""
    copy = GraphCopy(graph)
    with copy.builder:
        for node in graph.nodes:
            if quantizer := _quantizer_before(node):
                copy.builder.provenance = Provenance(quantizer.provenance, node.provenance)
                real = copy[quantizer.inputs[0]]
                clamped = _clamped(real, quantizer)
                if clamped is not real and len(quantizer.inputs[0].uses) == 1:
                    real.names.clear()  # in the quantized model they stand for the codes, which are clamped
                copy[node.output] = tb.cast(clamped, node.output.dtype)
            else:
                copy.add(node)
        unrounded = copy.finish(copy[value] for value in graph.outputs)
    remove_dead_code(unrounded)
    return unrounded


def _quantizer_before(node: Node) -> Node | None:
    maker = node.inputs[0].producer if node.op.name == "dequantize" else None
    is_pair = maker and maker.op.name == "quantize" and maker.inputs[0].shape == node.output.shape
    return maker if is_pair else None


def _clamped(real: Value, quantizer: Node) -> Value:
    """Tools drop a ReLU or a ReLU6 where saturation does its work, so a range with just those ends stands for one."""
    _, scale, zero = quantizer.inputs
    low, high = quantizer.output.dtype.finite_range
    if not zero.is_constant or np.any(zero.data.astype(np.int64) != low):
        return real
    real = tb.maximum(real, 0)
    is_relu6 = scale.scalar is not None and math.isclose(scale.scalar * (high - low), _RELU6_BOUND, rel_tol=1e-4)
    return tb.minimum(real, _RELU6_BOUND) if is_relu6 else real
