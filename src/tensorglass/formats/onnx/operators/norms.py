"""Normalisations."""

from __future__ import annotations

from tensorglass.errors import ModelError
from tensorglass.formats.composite import norms
from tensorglass.formats.composite.operands import fitting, fitting_along, split_axis, widen
from tensorglass.formats.composite.reductions import l1_norm, l2_norm, moments
from tensorglass.formats.composite.windows import local_response_norm
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect


def _epsilon(node: OnnxCall) -> float:
    return node.real("epsilon", 1e-5)


def _trailing_axes(node: OnnxCall) -> range:
    return range(tb.axis_of(node.integer("axis", -1), node[0].rank), node[0].rank)


def _with_channels(x: Value, least_rank: int) -> Value:
    expect(x.rank >= least_rank, f"the input needs at least {least_rank} axes, but it is {x.type}")
    return x


@operator("BatchNormalization")
def batch_normalization(node: OnnxCall) -> list[Value]:
    x = widen(tb.unsqueeze(node[0], 1) if node[0].rank == 1 else _with_channels(node[0], 2))
    per_channel = node.flag("spatial", True)
    stored = (tb.cast(node[position], x.dtype) for position in range(1, 5))
    scale, bias, mean, variance = (fitting_along(p, x, 1) if per_channel else fitting(p, x.shape) for p in stored)
    statistics = []
    if node.flag("training_mode") or (node.opset < 14 and node.wants(1)):
        axes = [0, *range(2, x.rank)] if per_channel else [0]
        y = tb.norm(x, axes, _epsilon(node), centered=True) * scale + bias
        momentum, current = node.real("momentum", 0.9), moments(x, axes)
        updated = [old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), current, strict=True)]
        statistics = [*updated, *current]
    else:
        y = norms.affine(x, *norms.batch_norm_affine(scale, bias, mean, variance, _epsilon(node)))
    y = tb.squeeze(y, 1) if node[0].rank == 1 else y
    return [tb.cast(y, node[0].dtype), *(tb.cast(tb.reshape(s, node[3].shape), node[3].dtype) for s in statistics)]


@operator("LayerNormalization")
def layer_normalization(node: OnnxCall) -> list[Value]:
    x, axes = node[0], _trailing_axes(node)
    y = norms.affine(tb.norm(x, axes, _epsilon(node), centered=True), node[1], node.optional(2))
    if not (node.wants(1) or node.wants(2)):
        return [y]
    return [y, *(tb.cast(s, node.dtype("stash_type", DType.F32)) for s in norms.statistics(x, axes, _epsilon(node)))]


@operator("RMSNormalization")
def rms_normalization(node: OnnxCall) -> Value:
    y = tb.norm(node[0], _trailing_axes(node), _epsilon(node), centered=False)
    return norms.affine(tb.cast(y, node[1].dtype), node[1], None)


@operator("SimplifiedLayerNormalization", note="ONNX Runtime's name for RMSNormalization.")
def simplified_layer_normalization(node: OnnxCall) -> list[Value]:
    y = rms_normalization(node)
    if not node.wants(1):
        return [y]
    _, inverse_deviation = norms.statistics(node[0], _trailing_axes(node), _epsilon(node), centered=False)
    return [y, tb.cast(inverse_deviation, node.dtype("stash_type", DType.F32))]


@operator("InstanceNormalization")
def instance_normalization(node: OnnxCall) -> Value:
    return norms.affine_per_channel(norms.instance_norm(_with_channels(node[0], 3), _epsilon(node)), node[1], node[2])


@operator("GroupNormalization")
def group_normalization(node: OnnxCall) -> Value:
    x, groups = node[0], node.integer("num_groups")
    if node.opset < 21:  # scale and bias were per group, not per channel
        return tb.reshape(instance_normalization(node.with_inputs(split_axis(x, 1, groups), node[1], node[2])), x.shape)
    return norms.affine_per_channel(norms.group_norm(x, groups, _epsilon(node)), node[1], node[2])


@operator("MeanVarianceNormalization")
def mean_variance_normalization(node: OnnxCall) -> Value:
    x = widen(node[0])
    # Before opset 9 the operator was experimental, and had two flags in place of `axes`.
    usual = (0, 1, 2, 3) if node.flag("across_channels") else (0, 2, 3)
    mean, variance = moments(x, node.integers("axes", usual) or range(x.rank))
    if not node.flag("normalize_variance", True):
        return tb.cast(x - mean, node[0].dtype)
    return tb.cast((x - mean) / (tb.sqrt(variance) + node.real("epsilon", 1e-9)), node[0].dtype)


@operator("LpNormalization")
def lp_normalization(node: OnnxCall) -> Value:
    x, axes, order = widen(node[0]), [node.integer("axis", -1)], node.integer("p", 2)
    if order not in (1, 2):
        raise ModelError(f"p must be 1 or 2, not {order}")
    length = l2_norm(x, axes) if order == 2 else l1_norm(x, axes)
    return tb.cast(tb.where(tb.equal(length, 0), 0, x / length), node[0].dtype)


@operator("LRN")
def local_response_normalization(node: OnnxCall) -> Value:
    x, size = _with_channels(node[0], 3), node.integer("size")
    alpha, beta, bias = node.real("alpha", 1e-4), node.real("beta", 0.75), node.real("bias", 1)
    return local_response_norm(x, size, (size - 1) // 2, alpha, beta, bias)
