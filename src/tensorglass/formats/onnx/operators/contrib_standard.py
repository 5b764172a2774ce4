"""Operators that ONNX Runtime had in its own domain before the standard took them in."""

from __future__ import annotations

from typing import Any

from tensorglass.errors import UnsupportedError
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.operators import constants, convolution, indexing, quantization, sampling, shapes
from tensorglass.formats.onnx.registry import contributed
from tensorglass.formats.onnx.schemas import NEWEST_OPSET, find_schema
from tensorglass.ir import build as tb
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

contributed("ExpandDims")(shapes.unsqueeze)
contributed("GatherND", strings="move")(indexing.gather_nd)
contributed("GridSample")(sampling.grid_sample)
contributed("MatMulInteger16")(quantization.matmul_integer)
contributed("Pad", strings="fill")(shapes.pad)
contributed("Trilu", strings="fill")(indexing.trilu)


@contributed("Range")
def range_(node: OnnxCall) -> Value:
    return constants.range_(node.with_inputs(node[0], node[1], node.optional(2) or tb.scalar(1, node[0].dtype)))


@contributed("ConvTransposeWithDynamicPads")
def conv_transpose_with_dynamic_pads(node: OnnxCall) -> Value:
    window, pads, rank = convolution.stated_window(node, node[1].shape[2:]), tb.dims_of(node[2]), node[1].rank - 2
    expect(len(pads) == 2 * rank, f"it needs {2 * rank} pads, not {len(pads)}")
    if not convolution.has_auto_pad(node):
        window = window._replace(before=tuple(pads[:rank]), after=tuple(pads[rank:]))
    return convolution.conv_transpose(node.with_inputs(node[0], node[1], node.optional(3)), window)


@contributed("Unique", numpy_step=True)
def unique(node: OnnxCall) -> list[Any]:
    values, _, inverse, counts = indexing.distinct(node.elements(0), None, ascending=False)
    return [values, inverse, counts]


@contributed("CausalConvWithState", note="Attributes that the standard operator lacks must have their defaults.")
def causal_conv_with_state(node: OnnxCall) -> list[Value]:
    node.refuse_flags("channels_last", "input_channels", "input_channel_offset")
    node.refuse_flags("state_length", "state_update_capacity", "state_window")
    if node.integer("ndim", 1) != 1 or node.integer("state_channels_last", 0) > 0:
        raise UnsupportedError("only one spatial axis, which comes last, is supported")
    return convolution.causal_conv_with_state(node)


@contributed("LinearAttention", note="`state_window` is refused.")
def linear_attention(node: OnnxCall) -> list[Any]:
    node.refuse_flags("state_window")
    schema = find_schema("", node.op_type, NEWEST_OPSET)
    if schema is None:
        raise UnsupportedError("it needs a newer version of the onnx package")
    return node.reader.expand(schema, node)
