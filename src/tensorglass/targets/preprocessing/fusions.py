"""The fusions that ONNX Runtime makes at its basic level, which comes before any provider is asked."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorglass.formats.onnx.schemas import find_schema
from tensorglass.ir.dtypes import Array
from tensorglass.targets.preprocessing.editing import Editor
from tensorglass.targets.preprocessing.inference import constant, small_value
from tensorglass.targets.view import Node, Tensor, View

_FLOATS = ("float16", "bfloat16", "float32", "float64")


class _Fusion(NamedTuple):
    last_ops: tuple[str, ...]
    """It is tried at the last node of its pattern."""
    apply: Callable[[Editor, Node], None]
    since: tuple[int, int] = (1, 0)


def rewrite(view: View, version: tuple[int, int] | None) -> None:
    editor = Editor(view)
    for fusion in _FUSIONS:
        matching = [node for node in view.nodes if node.op_type in fusion.last_ops and node.reads and node.output()]
        if matching and (version is None or version >= fusion.since):
            for node in matching:
                if editor.is_live(node) and (not node.domain or node.op_type == "DequantizeLinear"):
                    fusion.apply(editor, node)
            editor.finish()


def _feeder(tensor: Tensor | None, *op_types: str, uses: int = 1) -> Node | None:
    """The producer, if it is of one of these types and nothing outside the pattern needs its result."""
    node = tensor.producer if tensor and len(tensor.consumers) == uses and not tensor.is_output else None
    return node if node and node.op_type in op_types and not node.domain and len(node.writes) == 1 else None


def _either(node: Node | None, *op_types: str) -> tuple[Node, Tensor] | None:
    """The feeder of either operand of a commutative node, and the other operand."""
    if node and len(node.reads) == 2:
        for first, second in (node.reads, node.reads[::-1]):
            if feeder := _feeder(first, *op_types):
                return feeder, second
    return None


def _is_number(tensor: Tensor | None, number: float) -> bool:
    value = small_value(tensor) if tensor and tensor.size == 1 else None
    return value is not None and math.isclose(float(value.item()), number, rel_tol=1e-3)


def _become(node: Node, op_type: str, **attributes: object) -> None:
    schema = find_schema("", op_type, node.opset)
    node.op_type, node.attributes = op_type, attributes
    node.since_version = schema.definition.since_version if schema else 1


def _output_identity(editor: Editor, node: Node) -> None:
    x = node.reads[0]
    if x.producer and x.consumers == [node] and not x.is_output and not x.producer.captures:
        y = node.writes[0]
        x.producer.outputs = [y if tensor is x else tensor for tensor in x.producer.outputs]
        y.producer = x.producer
        editor.remove(node)


def _relu_clip(editor: Editor, clip: Node) -> None:
    relu, low = _feeder(clip.input(0), "Relu"), clip.input(1)
    if relu and clip.opset >= 11 and (low is None or low.is_constant) and relu.reads[0].dtype in _FLOATS:
        bound = np.zeros((), relu.reads[0].dtype) if low is None or low.value is None else np.maximum(low.value, 0)
        editor.set_inputs(clip, [relu.input(0), constant(f"{clip.name}/min", np.asarray(bound)), *clip.inputs[2:]])
        editor.absorb(clip, relu)


def _not_where(editor: Editor, where: Node) -> None:
    if negation := _feeder(where.input(0), "Not"):
        editor.set_inputs(where, [negation.input(0), where.input(2), where.input(1)])
        editor.absorb(where, negation)


def _div_mul(editor: Editor, mul: Node) -> None:
    if (found := _either(mul, "Div")) and _is_number(found[0].input(0), 1):
        _become(mul, "Div")
        editor.set_inputs(mul, [found[1], found[0].input(1)])
        editor.absorb(mul, found[0])


def _pad_window(editor: Editor, window: Node) -> None:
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
    window.attributes["pads"] = (own + added).tolist()
    if window.op_type == "AveragePool":
        window.attributes["count_include_pad"] = 1
    editor.set_inputs(window, [pad.input(0), *window.inputs[1:]])
    editor.absorb(window, pad)


def _conv_affine(editor: Editor, node: Node, op_type: str = "Conv") -> None:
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

    inputs = [conv.input(0), Tensor(f"{node.name}/weights", weights.dtype, weights.shape, load=new_weights)]
    if bias or node.op_type != "Mul":
        inputs.append(Tensor(f"{node.name}/bias", weights.dtype, (channels,), load=new_bias))
    editor.set_inputs(conv, inputs)
    editor.set_output(conv, node.writes[0])
    editor.absorb(conv, node)


def _value(tensor: Tensor) -> Array:
    assert tensor.value is not None
    return tensor.value


def _gelu(editor: Editor, last: Node) -> None:
    """x * 0.5 * (1 + erf(x / sqrt(2))), with the half applied first or last."""
    inner = _either(last, "Mul")
    half_last = inner is not None and _is_number(inner[1], 0.5)
    product = inner[0] if inner and half_last else last
    if last.opset < 20 or not inner or not (add := _either(product, "Add")) or not (erf := _either(add[0], "Erf")):
        return
    div = _feeder(erf[0].input(0), "Div")
    if not div or not _is_number(erf[1], 1) or not _is_number(div.input(1), math.sqrt(2)):
        return
    x, other = div.reads[0], inner[0]
    halves_x = x in other.reads and any(_is_number(operand, 0.5) for operand in other.reads)
    if add[1] is x if half_last else halves_x:
        _become(last, "Gelu")
        editor.set_inputs(last, [x])
        last.flops += sum(node.flops for node in (other, add[0], erf[0], div))
        editor.absorb(last, other, add[0], erf[0], div)


def _layer_norm(editor: Editor, last: Node) -> None:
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
        _become(last, "LayerNormalization", axis=axes[0], epsilon=float(epsilon.item()))
        editor.set_inputs(last, [x, scale, bias])
        last.flops += sum(node.flops for node in parts)
        editor.absorb(last, *parts)


def _axes(reduction: Node) -> list[int]:
    """Counted from the end."""
    given, rank = reduction.constant(1), reduction.reads[0].rank or 0
    axes = reduction.attributes.get("axes", []) if given is None else given.ravel().tolist()
    return sorted(axis - rank if axis >= 0 else axis for axis in axes)


def _gemm_parts(add: Node) -> tuple[Node, Tensor, Tensor, Tensor] | None:
    found = _either(add, "MatMul")
    if not found or len(found[0].reads) != 2:
        return None
    (a, b), bias = found[0].reads, found[1]
    if a.dtype not in _FLOATS or b.shape is None or len(b.shape) != 2 or not bias.shape or not a.shape:
        return None
    rows, columns = a.shape[0], b.shape[1]
    shapes = [(columns,), (1, columns), (rows, 1), (rows, columns)] if a.rank == 2 else [(columns,)]
    return (found[0], a, b, bias) if bias.shape in shapes and "?" not in bias.shape else None


def _gemm(editor: Editor, add: Node) -> None:
    if (parts := _gemm_parts(add)) and parts[1].rank == 2:
        _become(add, "Gemm")
        editor.set_inputs(add, parts[1:])
        add.name, add.flops = parts[0].name, add.flops + parts[0].flops
        editor.absorb(add, parts[0])


def _batched_gemm(editor: Editor, add: Node) -> None:
    """A static product of higher rank becomes a Gemm between two reshapes."""
    if not (parts := _gemm_parts(add)):
        return
    matmul, a, b, bias = parts
    y = add.writes[0]
    if not a.static_shape or not b.static_shape or not y.static_shape:
        return
    rows = math.prod(a.static_shape[:-1])
    flat = Tensor(f"{matmul.name}/rows", a.dtype, (rows, a.static_shape[-1]))
    product = Tensor(f"{matmul.name}/product", a.dtype, (rows, b.static_shape[1]))
    editor.absorb(add, matmul)
    first = editor.insert(add, add, "Reshape", [a, constant(f"{flat.name}/shape", np.array(flat.shape))], flat)
    gemm = editor.insert(add, add, "Gemm", [flat, b, bias], product)
    gemm.name, gemm.flops, add.flops = matmul.name, matmul.flops + add.flops, 0
    editor.set_inputs(add, [product, constant(f"{product.name}/shape", np.array(y.shape))])
    for node, op_type in ((first, "Reshape"), (gemm, "Gemm"), (add, "Reshape")):
        _become(node, op_type)


def _reshapes(editor: Editor, last: Node) -> None:
    first, shape = _feeder(last.input(0), "Reshape"), last.writes[0].static_shape
    if first and shape and all(shape):
        _become(last, "Reshape")
        editor.set_inputs(last, [first.input(0), constant(f"{last.name}/shape", np.array(shape))])
        editor.absorb(last, first)


def _gemm_transpose(editor: Editor, gemm: Node) -> None:
    for position, flag in enumerate(("transA", "transB")):
        transpose = _feeder(gemm.input(position), "Transpose")
        if transpose and transpose.attributes.get("perm", [1, 0]) == [1, 0]:
            gemm.attributes[flag] = int(not gemm.attributes.get(flag))
            editor.set_inputs(gemm, [*gemm.inputs[:position], transpose.input(0), *gemm.inputs[position + 1 :]])
            editor.absorb(gemm, transpose)


def _own_dequantize(editor: Editor, node: Node) -> None:
    """Each consumer gets its own DequantizeLinear, with which it can form a unit."""
    shared = node.writes[0]
    consumers = [consumer for consumer in shared.consumers if shared in consumer.inputs]
    for number, consumer in enumerate(consumers[not shared.is_output :]):
        own = dataclasses.replace(shared, name=f"{shared.name}/{number}", consumers=[], is_output=False)
        editor.insert(consumer, node, node.op_type, node.inputs, own).attributes = node.attributes
        editor.set_inputs(consumer, [own if tensor is shared else tensor for tensor in consumer.inputs])


_FUSIONS = (
    _Fusion(("Identity",), _output_identity),
    _Fusion(("Clip",), _relu_clip),
    _Fusion(("Where",), _not_where),
    _Fusion(("Mul",), _div_mul),
    _Fusion(("Conv", "MaxPool", "AveragePool"), _pad_window, (1, 17)),
    _Fusion(("BatchNormalization", "Add", "Mul"), _conv_affine),
    _Fusion(("BatchNormalization",), functools.partial(_conv_affine, op_type="ConvTranspose"), (1, 32)),
    _Fusion(("Mul",), _gelu, (1, 21)),
    _Fusion(("Add",), _layer_norm, (1, 21)),
    _Fusion(("Add",), _gemm),
    _Fusion(("Add",), _batched_gemm, (1, 23)),
    _Fusion(("Reshape", "Squeeze", "Unsqueeze"), _reshapes, (1, 23)),
    _Fusion(("Gemm",), _gemm_transpose),
    _Fusion(("DequantizeLinear",), _own_dequantize),
)
