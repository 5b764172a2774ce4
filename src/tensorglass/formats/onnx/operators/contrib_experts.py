"""ONNX Runtime's mixtures of experts. Each expert computes only the tokens that are sent to it."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from tensorglass.errors import UnsupportedError
from tensorglass.formats.composite import activations
from tensorglass.formats.composite.indexing import gather_at, gather_elements
from tensorglass.formats.composite.operands import fitting, merge_axes, split_axis, widen
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.operators.contrib_blocks import code_type, middle_code, unpacked
from tensorglass.formats.onnx.registry import contributed
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.signature import NeedsInputShapesError
from tensorglass.ir.types import expect

_Layer = Callable[[Value, int], Value]
"""One of the two linear layers, from its input and the expert's number."""
_MOST_EXPERTS = 1024
_NOTE = "A third layer, `use_sparse_mixer` and `swiglu_limit_after_activation` are refused."


@contributed("MoE", note=_NOTE)
def mixture_of_experts(node: OnnxCall) -> Value:
    node.refuse_inputs(fc3_experts_weights=6, fc3_experts_bias=7)

    def layer(first: int) -> _Layer:
        weights = _by_rows(node, node[first], is_first=first == 2)
        return lambda x, expert: _linear(x, widen(tb.index_axis(weights, 0, expert)), node.optional(first + 1), expert)

    return _mix(node, layer(2), layer(4), None)


@contributed("QMoE", note=f"Integers of 2, 4 or 8 bits, with activations in float32. {_NOTE}")
def quantized_mixture_of_experts(node: OnnxCall) -> Value:
    node.refuse_inputs(fc3_experts_weights=8, fc3_scales=9, fc3_experts_bias=10)
    node.choice("quant_type", "int")
    if node.integer("weights_prepacked", 0) > 0:
        raise UnsupportedError("weights that are packed for a GPU are not supported")

    def layer(name: str, first: int, zeros: Value | None) -> _Layer:
        stored = code_type(node.integer(f"{name}_expert_weight_bits", node.integer("expert_weight_bits", 4)))
        codes, scales = _by_rows(node, unpacked(node[first], stored), is_first=first == 2), node[first + 1]
        if stored.bits < 8 and codes.shape[1] != node[first].shape[1]:
            raise UnsupportedError("packed weights must be [experts, outputs, inputs]: kernels disagree on any other")
        zeros = zeros and tb.narrow(unpacked(zeros, stored), -1, 0, scales.shape[-1])
        blocks = split_axis(codes, 2, scales.shape[2] if scales.rank == 3 else 1)
        parameters = [tb.reshape(p, (*blocks.shape[:3], 1)) for p in (widen(scales), zeros) if p]

        def apply(x: Value, expert: int) -> Value:
            operands = [tb.index_axis(part, 0, expert) for part in (blocks, *parameters)]
            weights = tb.apply("dequantize", *operands, *([] if zeros else [middle_code(stored)]))
            return _linear(x, merge_axes(weights, 1), node.optional(first + 2), expert)

        return apply

    return _mix(node, layer("fc1", 2, node.optional(11)), layer("fc2", 5, node.optional(12)), node.optional(14))


def _by_rows(node: OnnxCall, weights: Value, is_first: bool) -> Value:
    """[experts, outputs, inputs]. Older files hold the same bytes, but state the last two sizes the other way round."""
    expect(node[0].rank in (2, 3) and weights.rank == 3, f"can't apply the experts {weights.type} to {node[0].type}")
    experts, rows, columns = weights.shape
    is_swapped = (rows if is_first else columns) == node[0].shape[-1]
    return tb.reshape(weights, (experts, columns, rows)) if is_swapped else weights


def _linear(x: Value, weights: Value, biases: Value | None, expert: int) -> Value:
    y = tb.matmul(x, tb.swap_last_axes(weights))
    return y + fitting(widen(tb.index_axis(biases, 0, expert)), y.shape) if biases else y


def _mix(node: OnnxCall, first: _Layer, second: _Layer, given_shares: Value | None) -> Value:
    node.refuse_flags("use_sparse_mixer", "swiglu_limit_after_activation")
    x, experts = merge_axes(widen(node[0]), 0, node[0].rank - 1), node[2].shape[0]
    if not isinstance(experts, int):
        raise NeedsInputShapesError(f"the number of experts must be fixed, but the weights are {node[2].type}")
    if experts > _MOST_EXPERTS:
        raise UnsupportedError(f"{experts} experts are past the limit of {_MOST_EXPERTS}")
    scores = tb.assume_shape(widen(node[1]), (x.shape[0], experts))
    # Of equal scores, ONNX Runtime takes the last.
    chosen = experts - 1 - tb.top_indices(tb.flip(scores, 1), 1, node.integer("k", 1), largest=True)
    shares = tb.assume_shape(widen(given_shares), scores.shape) if given_shares else tb.softmax(scores, 1)
    shares = gather_elements(shares, chosen, 1)
    if node.flag("normalize_routing_weights") or (node.op_type == "QMoE" and not given_shares):
        shares /= tb.reduce("sum", shares, [1])
    results = _dispatch(x, chosen, experts, lambda rows, n: second(_activate(node, first(rows, n)), n))
    y = tb.reduce("sum", results * tb.unsqueeze(shares, 2), [1], keep=False)
    return tb.cast(tb.reshape(tb.assume_shape(y, x.shape), node[0].shape), node[0].dtype)


def _dispatch(x: Value, chosen: Value, experts: int, compute: _Layer) -> Value:
    """[tokens, k, size]: each chosen expert's result. A counting sort puts the rows of one expert together."""
    token = tb.iota(x.shape[0], 0, 2)
    is_sent = tb.reduce("sum", tb.cast(tb.equal(chosen, tb.iota(experts, 0, 3)), DType.I64), [2], keep=False)
    counts = tb.reshape(tb.cumulative("add", merge_axes(is_sent, 0), 0), is_sent.shape)
    slots = gather_at(counts, [chosen, token]) - 1
    sources = tb.scatter(tb.full((chosen.size,), 0, DType.I64), slots, tb.broadcast_to(token, chosen.shape))
    rows = tb.gather(x, sources, 0)
    ends = tb.dims_of(tb.cumulative("add", tb.reduce("sum", is_sent, [1]), 0), 0, dims.MAX_SIZE)
    spans = enumerate(itertools.pairwise([0, *ends[:-1], chosen.size]))
    results = [compute(tb.narrow(rows, 0, start, end - start), expert) for expert, (start, end) in spans]
    return tb.gather(tb.concat(results, 0), slots, 0)


def _activate(node: OnnxCall, x: Value) -> Value:
    match node.choice("activation_type", "relu", "gelu", "silu", "identity", "swiglu"):
        case "relu":
            return tb.maximum(x, 0)
        case "gelu":
            return tb.apply("gelu_tanh", x)
        case "silu":
            return x * tb.sigmoid(x)
        case "identity":
            return x
    fusion = node.integer("swiglu_fusion", 0)
    if fusion not in (1, 2):
        raise UnsupportedError(f"swiglu_fusion must be 1 or 2, not {fusion}")
    halves = split_axis(x, 1, x.shape[1] // 2 if fusion == 1 else 2)
    gate, linear = (tb.index_axis(halves, 2 if fusion == 1 else 1, half) for half in (0, 1))
    if node.has("swiglu_limit"):
        limit = node.real("swiglu_limit")
        gate, linear = tb.minimum(gate, limit), tb.clip(linear, -limit, limit)
    return activations.swish(gate, node.real("activation_alpha", 1)) * (linear + node.real("activation_beta", 0))
