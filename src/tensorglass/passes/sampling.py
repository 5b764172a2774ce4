"""Makes a decoder choose its next token itself, so that a GPU need not send a token's logits to the host.

It chooses as `generate.sampling` does, but with no sort. Top-k, top-p and the draw each ask for the least key at which
a running total reaches some amount, and a search finds that key digit by digit. The totals are integers, so they do not
depend on the order in which they are added.
"""

from __future__ import annotations

import numpy as np

from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.copying import GraphCopy
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph, Value
from tensorglass.ir.signature import NEXT_TOKEN, SAMPLING
from tensorglass.ir.types import TensorType

_DIGIT_BITS = 4
_WEIGHT_OF_BEST = 2.0**32


def sampler(decoder: Graph, output: str, settings_type: TensorType) -> Graph:
    """A graph from the decoder's logits and `SAMPLING` to the last row of logits, if that is wanted, and the token."""
    graph = decoder.blank()
    given = graph.add_input(decoder.outputs[decoder.output_names.index(output)].type)
    settings = graph.add_input(settings_type)
    with tb.Builder(graph):
        *leading, vocabulary = given.shape
        logits = tb.index_axis(tb.reshape(given, (dims.product(leading), vocabulary)), 0, -1)
        rows = tb.broadcast_to(logits, (dims.equal(settings.size, 0), vocabulary))
        graph.exit.set_inputs([rows, _choose(tb.cast(logits, DType.F32), settings)])
    return graph


def append_sampler(decoder: Graph, output: str, tail: Graph) -> Graph:
    """A copy of the decoder that ends in the nodes of its `sampler`."""
    joined = GraphCopy(decoder)
    graph, position = joined.graph, decoder.output_names.index(output)
    with joined.builder:
        for node in decoder.nodes:
            joined.add(node)
        outputs = [joined[y] for y in decoder.outputs]
        joined[tail.inputs[0]], joined[tail.inputs[1]] = outputs[position], graph.add_input(tail.inputs[1].type)
        for node in tail.nodes:
            joined.add(node)
    outputs[position], token = (joined[y] for y in tail.outputs)
    graph.input_names.append(SAMPLING.name)
    graph.output_names.append(NEXT_TOKEN)
    return joined.finish([*outputs, token])


def _choose(logits: Value, settings: Value) -> Value:
    """How many settings there are is a size, so the host takes these branches without waiting for the device."""
    best, tokens = tb.reduce("max", logits), tb.iota(logits.size)

    def setting(position: int) -> Value:
        return tb.narrow(settings, 0, position, 1)

    def share(position: int, weights: Value) -> Value:
        return tb.cast(tb.ceil(setting(position) * tb.cast(tb.reduce("sum", weights), DType.F64)), DType.I64)

    def draw() -> list[Value]:
        gaps = tb.absolute(best - logits)
        powers = tb.exp(-tb.cast(tb.cast(gaps, DType.F64) / setting(0), DType.F32))
        weights = tb.cast(powers * _WEIGHT_OF_BEST, DType.I64)
        ranks = tb.apply("bitcast", gaps, to=DType.U32)  # floats without a sign are in the order of their bits

        def kept(counted: Value, amount: Value) -> list[Value]:
            return [tb.where(ranks <= _least_key(ranks, 32, counted, amount), weights, 0)]

        has_top_k, has_top_p = (dims.at_most(count, settings.size) for count in (4, 3))
        ones = tb.full(weights.shape, 1, DType.I64)
        (weights,) = tb.if_(has_top_k, lambda: kept(ones, tb.cast(setting(3), DType.I64)), lambda: [weights])
        (weights,) = tb.if_(has_top_p, lambda: kept(weights, share(2, weights)), lambda: [weights])
        return [_least_key(tokens, dims.bounds(logits.size)[1].bit_length(), weights, share(1, weights))]

    def first_best() -> list[Value]:
        return [tb.reduce("min", tb.where(tb.equal(logits, best), tokens, logits.size))]

    (token,) = tb.if_(dims.at_most(2, settings.size), draw, first_best)
    return tb.where(tb.absolute(best) < np.inf, token, -1)


def _least_key(keys: Value, bits: int, weights: Value, amount: Value) -> Value:
    """The least key for which the weights of all keys up to it come to `amount`, which must be positive."""
    found = tb.constant([0], keys.dtype)
    for shift in reversed(range(0, bits, _DIGIT_BITS)):
        tried = found + tb.constant(np.arange(1 << _DIGIT_BITS) << shift, keys.dtype)
        before = tb.reduce("sum", tb.where(keys < tb.unsqueeze(tried, 1), weights, 0), [1], keep=False)
        found = tb.reduce("max", tb.where(before < amount, tried, 0))
    return found
