"""The fusions that ONNX Runtime makes at its basic level, which comes before any provider is asked."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorglass.formats.onnx.editing.graph import OnnxGraph, OnnxValue
from tensorglass.ir.dtypes import Array
from tensorglass.targets.gelu import match_gelu
from tensorglass.targets.preprocessing.editing import (
    absorb,
    become,
    constant,
    insert,
    lazy_constant,
    set_attributes,
    set_inputs,
    write_instead,
)
from tensorglass.targets.preprocessing.inference import small_value
from tensorglass.targets.view import Node, ViewTensor

_FLOATS = ("float16", "bfloat16", "float32", "float64")


class _Fusion(NamedTuple):
    op_types: tuple[str, ...]
    """It is tried at each node of these types."""
    apply: Callable[[Node], None]
    since: tuple[int, int] = (1, 0)


def rewrite(graph: OnnxGraph, version: tuple[int, int] | None) -> None:
    graph.remove_dead_code()
    for fusion in _FUSIONS:
        matching = [Node.of(node) for node in graph.nodes if node.op_type in fusion.op_types]
        if matching and (version is None or version >= fusion.since):
            for node in matching:
                is_whole = node.onnx.graph is graph and node.reads and node.output()
                if is_whole and (not node.domain or node.op_type == "DequantizeLinear"):
                    fusion.apply(node)
            graph.remove_dead_code()


def _feeder(tensor: ViewTensor | None, *op_types: str, uses: int = 1) -> Node | None:
    """The producer, if it is of one of these types and nothing outside the pattern needs its result."""
    node = tensor and tensor.producer
    if not tensor or not node or node.op_type not in op_types or node.domain or len(node.writes) != 1:
        return None
    return node if tensor.onnx.has_readers(uses) and not tensor.is_output else None


def _either(node: Node | None, *op_types: str) -> tuple[Node, ViewTensor] | None:
    """The feeder of either operand of a commutative node, and the other operand."""
    if node and len(node.reads) == 2:
        for first, second in (node.reads, node.reads[::-1]):
            if feeder := _feeder(first, *op_types):
                return feeder, second
    return None


def _is_number(tensor: ViewTensor | None, number: float) -> bool:
    value = small_value(tensor) if tensor and tensor.size == 1 else None
    return value is not None and math.isclose(float(value.item()), number, rel_tol=1e-3)


def _output_identity(node: Node) -> None:
    x = node.reads[0]
    if x.producer and x.sole_consumer is node and not x.producer.captures:
        write_instead(x, node.writes[0])
        node.onnx.discard()


def _relu_clip(clip: Node) -> None:
    relu, low = _feeder(clip.input(0), "Relu"), clip.input(1)
    if relu and clip.opset >= 11 and (low is None or low.is_constant) and relu.reads[0].dtype in _FLOATS:
        bound = np.zeros((), relu.reads[0].dtype) if low is None or low.value is None else np.maximum(low.value, 0)
        set_inputs(clip, [relu.input(0), constant(f"{clip.name}/min", np.asarray(bound)), *clip.inputs[2:]])
        absorb(clip, relu)


def _not_where(where: Node) -> None:
    if negation := _feeder(where.input(0), "Not"):
        set_inputs(where, [negation.input(0), where.input(2), where.input(1)])
        absorb(where, negation)


def _div_mul(mul: Node) -> None:
    if (found := _either(mul, "Div")) and _is_number(found[0].input(0), 1):
        become(mul, "Div", [found[1], found[0].input(1)])
        absorb(mul, found[0])


def _pad_window(window: Node) -> None:
    pad = _feeder(window.input(0), "Pad")
    if not pad or pad.attributes.get("mode", "constant") != "constant" or pad.input(3) or len(window.writes) > 1:
        return
    pads = pad.constant(1) if pad.opset >= 11 else pad.attributes.get("pads")
    is_zero = not pad.attributes.get("value") and (pad.input(2) is None or _is_number(pad.input(2), 0))
    if pads is None or not is_zero or window.attributes.get("auto_pad", "NOTSET") != "NOTSET":
        return
    before, after = np.array_split(np.ravel(pads), 2)
    added = np.concatenate([before[2:], after[2:]])
    own = np.array(window.attributes.get("pads", added * 0))
    leaves_out_padding = (
        window.op_type == "AveragePool" and own.any() and not window.attributes.get("count_include_pad")
    )
    if before[:2].any() or after[:2].any() or (added < 0).any() or own.shape != added.shape or leaves_out_padding:
        return
    set_attributes(window, pads=(own + added).tolist())
    if window.op_type == "AveragePool":
        set_attributes(window, count_include_pad=1)
    set_inputs(window, [pad.input(0), *window.inputs[1:]])
    absorb(window, pad)


def _conv_affine(node: Node, op_type: str = "Conv") -> None:
    """A BatchNormalization, or an Add or a Mul by channel, goes into the weights."""
    conv, operands = _feeder(node.input(0), op_type), node.reads[1:]
    if not conv or len(conv.reads) < 2 or not all(x.is_constant for x in (*conv.reads[1:], *operands)):
        return
    weights, bias = conv.reads[1], conv.input(2)
    channels, *rest = weights.estimated_shape or (0,)
    groups = conv.attributes.get("group", 1)
    if op_type == "ConvTranspose" and rest:
        channels = rest[0] * groups
    if node.op_type == "BatchNormalization":
        fits = len(operands) == 4 and len(node.writes) == 1 and all(x.shape == (channels,) for x in operands)
    else:
        by_channel = (channels, *[1] * (len(rest) - 1))
        shapes = [by_channel, (1, *by_channel), *[()] * (node.op_type == "Mul")]
        fits = len(operands) == 1 and operands[0].shape in shapes
    if not fits or weights.dtype not in _FLOATS:
        return

    def affine() -> tuple[Array, Array]:
        values = [np.ravel(_value(x)) for x in operands]
        if len(values) == 1:
            return (
                (values[0], np.zeros_like(values[0])) if node.op_type == "Mul" else (np.ones_like(values[0]), values[0])
            )
        scale = values[0] / np.sqrt(values[3] + node.attributes.get("epsilon", 1e-5))
        return scale, values[1] - values[2] * scale

    def new_weights() -> Array:
        old, scale = _value(weights), affine()[0]
        if op_type == "Conv":
            return np.asarray(old * scale.reshape(-1, *[1] * len(rest)), old.dtype)
        by_group = old.reshape(groups, len(old) // groups, rest[0], -1) * scale.reshape(groups, 1, -1, 1)
        return np.asarray(by_group.reshape(old.shape), old.dtype)

    def new_bias() -> Array:
        scale, shift = affine()
        return np.asarray(_value(bias) * scale + shift if bias else shift, _value(weights).dtype)

    inputs = [conv.input(0), lazy_constant(f"{node.name}/weights", new_weights, weights.dtype, weights.estimated_shape)]
    if bias or node.op_type != "Mul":
        inputs.append(lazy_constant(f"{node.name}/bias", new_bias, weights.dtype, (channels,)))
    set_inputs(conv, inputs)
    write_instead(conv.writes[0], node.writes[0])
    absorb(conv, node)


def _value(tensor: ViewTensor) -> Array:
    assert tensor.value is not None
    return tensor.value


def _gelu(erf: Node) -> None:
    """ONNX Runtime knows the spelling with Div alone, with the half applied first or last, and no quantizers."""
    gelu = match_gelu(erf, tolerance=1e-3) if erf.opset >= 20 else None
    if (
        not gelu
        or gelu.scaling.op_type != "Div"
        or gelu.half is gelu.product
        or not _is_number(gelu.scaling.input(1), math.sqrt(2))
    ):
        return
    x, is_half_last = gelu.scaling.reads[0], gelu.product.writes[0] in gelu.half.reads
    last, other = (gelu.half, gelu.product) if is_half_last else (gelu.product, gelu.half)
    parts = other, gelu.addition, erf, gelu.scaling
    is_direct = all(_feeder(y := part.writes[0], part.op_type) and y.sole_consumer in (last, *parts) for part in parts)
    if is_direct and x in other.reads and not last.domain:
        become(last, "Gelu", [x])
        last.flops += sum(node.flops for node in parts)
        absorb(last, *parts)


def _layer_norm(last: Node) -> None:
    if last.opset < 17 or not (scaled := _either(last, "Mul")) or not (normed := _either(scaled[0], "Div")):
        return
    (mul, bias), (div, scale) = scaled, normed
    sub, root = _feeder(div.input(0), "Sub", uses=2), _feeder(div.input(1), "Sqrt")
    add = root and _feeder(root.input(0), "Add")
    if not sub or not root or not add or not (guarded := _either(add, "ReduceMean")):
        return
    variance, epsilon = guarded[0], small_value(guarded[1])
    square, mean = _feeder(variance.input(0), "Pow"), _feeder(sub.input(1), "ReduceMean")
    if not square or not mean or square.input(0) is not sub.output() or mean.input(0) is not sub.input(0):
        return
    x, axes = sub.reads[0], _axes(mean)
    is_trailing = (
        axes and axes == _axes(variance) == list(range(-len(axes), 0)) and scale.rank == bias.rank == len(axes)
    )
    if is_trailing and _is_number(square.input(1), 2) and epsilon is not None and epsilon.size == 1:
        parts = mean, sub, square, variance, add, root, div, mul
        become(last, "LayerNormalization", [x, scale, bias], axis=axes[0], epsilon=float(epsilon.item()))
        last.flops += sum(node.flops for node in parts)
        absorb(last, *parts)


def _axes(reduction: Node) -> list[int]:
    """Counted from the end."""
    given, rank = reduction.constant(1), reduction.reads[0].rank or 0
    axes = reduction.attributes.get("axes", []) if given is None else given.ravel().tolist()
    return sorted(axis - rank if axis >= 0 else axis for axis in axes)


def _gemm_parts(add: Node) -> tuple[Node, ViewTensor, ViewTensor, ViewTensor] | None:
    found = _either(add, "MatMul")
    if not found or len(found[0].reads) != 2:
        return None
    (a, b), bias = found[0].reads, found[1]
    if a.dtype not in _FLOATS or b.shape is None or len(b.shape) != 2 or not bias.shape or not a.shape:
        return None
    rows, columns = a.shape[0], b.shape[1]
    shapes = [(columns,), (1, columns), (rows, 1), (rows, columns)] if a.rank == 2 else [(columns,)]
    return (found[0], a, b, bias) if bias.shape in shapes and "?" not in bias.shape else None


def _gemm(add: Node) -> None:
    if (parts := _gemm_parts(add)) and parts[1].rank == 2:
        add.onnx.name, add.flops = parts[0].name, add.flops + parts[0].flops
        become(add, "Gemm", parts[1:])
        absorb(add, parts[0])


def _batched_gemm(add: Node) -> None:
    """A static MatMul of higher rank becomes a Gemm between two reshapes."""
    if not (parts := _gemm_parts(add)):
        return
    matmul, a, b, bias = parts
    y = add.writes[0]
    if not a.static_shape or not b.static_shape or not y.static_shape:
        return
    rows = math.prod(a.static_shape[:-1])
    flat = ViewTensor(OnnxValue(name=f"{matmul.name}/rows"), a.dtype, (rows, a.static_shape[-1]))
    product = ViewTensor(OnnxValue(name=f"{matmul.name}/product"), a.dtype, (rows, b.static_shape[1]))
    absorb(add, matmul)
    first, gemm = insert(add, add, "Reshape", flat), insert(add, add, "Gemm", product)
    gemm.onnx.name, gemm.flops, add.flops = matmul.name, matmul.flops + add.flops, 0
    become(first, "Reshape", [a, constant(f"{flat.name}/shape", np.array(flat.shape))])
    become(gemm, "Gemm", [flat, b, bias])
    become(add, "Reshape", [product, constant(f"{product.name}/shape", np.array(y.shape))])


def _reshapes(last: Node) -> None:
    first, shape = _feeder(last.input(0), "Reshape"), last.writes[0].static_shape
    if first and shape and all(shape):
        become(last, "Reshape", [first.input(0), constant(f"{last.name}/shape", np.array(shape))])
        absorb(last, first)


def _gemm_transpose(gemm: Node) -> None:
    for position, flag in enumerate(("transA", "transB")):
        transpose = _feeder(gemm.input(position), "Transpose")
        if transpose and transpose.attributes.get("perm", [1, 0]) == [1, 0]:
            set_attributes(gemm, **{flag: int(not gemm.attributes.get(flag))})
            set_inputs(gemm, [*gemm.inputs[:position], transpose.input(0), *gemm.inputs[position + 1 :]])
            absorb(gemm, transpose)


def _own_dequantize(node: Node) -> None:
    """Each consumer gets its own DequantizeLinear, with which it can form a unit."""
    shared = node.writes[0]
    consumers = [consumer for consumer in map(Node.of, shared.onnx.readers) if shared in consumer.inputs]
    for number, consumer in enumerate(consumers[not shared.is_output :]):
        own = dataclasses.replace(shared, onnx=OnnxValue(name=f"{shared.name}/{number}"))
        copy = insert(consumer, node, node.op_type, own)
        set_attributes(copy, **node.onnx.attributes)
        set_inputs(copy, node.inputs)
        set_inputs(consumer, [own if tensor is shared else tensor for tensor in consumer.inputs])


_FUSIONS = (
    _Fusion(("Identity",), _output_identity),
    _Fusion(("Clip",), _relu_clip),
    _Fusion(("Where",), _not_where),
    _Fusion(("Mul",), _div_mul),
    _Fusion(("Conv", "MaxPool", "AveragePool"), _pad_window, (1, 17)),
    _Fusion(("BatchNormalization", "Add", "Mul"), _conv_affine),
    _Fusion(("BatchNormalization",), functools.partial(_conv_affine, op_type="ConvTranspose"), (1, 32)),
    _Fusion(("Erf",), _gelu, (1, 21)),
    _Fusion(("Add",), _layer_norm, (1, 21)),
    _Fusion(("Add",), _gemm),
    _Fusion(("Add",), _batched_gemm, (1, 23)),
    _Fusion(("Reshape", "Squeeze", "Unsqueeze"), _reshapes, (1, 23)),
    _Fusion(("Gemm",), _gemm_transpose),
    _Fusion(("DequantizeLinear",), _own_dequantize),
)
