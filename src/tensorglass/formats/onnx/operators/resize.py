"""Resize, and Upsample, which it replaced."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from tensorglass.errors import ModelError
from tensorglass.formats.composite.resize import MAPPINGS, Method, ResizedAxis, resize, scaled_size
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.operators.shapes import listed_axes
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value


@operator("Resize", "Upsample")
def resize_(node: OnnxCall) -> Value:
    x, mode = node[0], node.choice("mode", "nearest", "linear", "cubic", "bilinear").removeprefix("bi")
    if node.op_type == "Upsample" or node.opset < 11:
        scales = tb.constant(node.reals("scales"), DType.F32) if node.has("scales") else node[1]
        return resize(x, _by_scales(x, range(x.rank), scales), Method(mode, "asymmetric", "outward"))
    method = Method(
        mode,
        node.choice("coordinate_transformation_mode", *MAPPINGS),
        node.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        node.real("cubic_coeff_a", -0.75),
        node.flag("antialias"),
        node.flag("exclude_outside"),
        node.real("extrapolation_value", 0),
    )
    axes = listed_axes(node.integers("axes", ()) or None, x.rank)
    if sizes := node.nonempty(3):
        policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
        targets = _by_sizes(x, axes, sizes, policy)
    elif factors := node.nonempty(2):
        targets = _by_scales(x, axes, factors)
    else:
        raise ModelError("either scales or sizes is required")
    if method.mapping == "tf_crop_and_resize":
        ends = _elements(node.nonempty(1) or tb.constant(np.repeat([0.0, 1.0], len(axes))), 2 * len(axes))
        targets = [target._replace(region=(ends[i], ends[len(axes) + i])) for i, target in enumerate(targets)]
    return resize(x, targets, method)


def _by_scales(x: Value, axes: Sequence[int], scales: Value) -> list[ResizedAxis]:
    pairs = zip(axes, _elements(scales, len(axes)), strict=True)
    return [ResizedAxis(axis, scaled_size(x.shape[axis], scale), scale) for axis, scale in pairs]


def _by_sizes(x: Value, axes: Sequence[int], sizes: Value, policy: str) -> list[ResizedAxis]:
    targets = list(map(ResizedAxis, axes, tb.sizes_of(tb.assume_shape(sizes, (len(axes),)))))
    if policy == "stretch":
        return targets
    ratios = [tb.scalar(target.size, DType.F64) / x.shape[target.axis] for target in targets]
    scale = functools.reduce(tb.minimum if policy == "not_larger" else tb.maximum, ratios)
    return [ResizedAxis(axis, tb.sizes_of(tb.cast(scale * x.shape[axis] + 0.5, DType.I64))[0], scale) for axis in axes]


def _elements(vector: Value, count: int) -> list[Value]:
    """As scalars. Those that were joined from constants stay constant, which keeps batch and channels static."""
    vector = tb.assume_shape(vector, (count,))
    joined = vector.made_by(ops.Concat)
    parts = joined[1] if joined and dims.is_static(part.size for part in joined[1]) else [vector]
    return [tb.index_axis(part, 0, index) for part in parts for index in range(*dims.static(part.shape))]
