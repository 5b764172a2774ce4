"""Operators that read an image through a grid or in boxes."""

from __future__ import annotations

from tensorglass.formats.composite import regions, sampling
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import operator
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value


@operator("GridSample")
def grid_sample(node: OnnxCall) -> Value:
    mode = node.choice("mode", "linear", "nearest", "cubic", "bilinear", "bicubic").removeprefix("bi")
    padding = node.choice("padding_mode", "zeros", "border", "reflection")
    return sampling.grid_sample(node[0], node[1], mode, padding, node.flag("align_corners"))


@operator("AffineGrid")
def affine_grid(node: OnnxCall) -> Value:
    return sampling.affine_grid(node[0], tb.sizes_of(node[1])[2:], node.flag("align_corners"))


@operator("RoiAlign")
def roi_align(node: OnnxCall) -> Value:
    mapping = node.choice("coordinate_transformation_mode", "half_pixel", "output_half_pixel")
    return regions.roi_align(
        node[0],
        node[1],
        node[2],
        bins=(node.integer("output_height", 1), node.integer("output_width", 1)),
        scale=node.real("spatial_scale", 1),
        samples=max(node.integer("sampling_ratio", 0), 0),
        aligned=node.opset >= 16 and mapping == "half_pixel",
        is_max=node.choice("mode", "avg", "max") == "max",
    )


@operator("MaxRoiPool")
def max_roi_pool(node: OnnxCall) -> Value:
    images, boxes = tb.split(node[1], 1, (1, 4))
    images = tb.cast(tb.squeeze(images, 1), DType.I64)
    return regions.roi_max_pool(node[0], boxes, images, node.integers("pooled_shape"), node.real("spatial_scale", 1))
