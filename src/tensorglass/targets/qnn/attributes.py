"""The grounds on which the QNN provider refuses one form of an operator that it has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorglass.targets.qnn.operators import REDUCTIONS, is_supported
from tensorglass.targets.target import Rule
from tensorglass.targets.view import Node

_POOLS = "AveragePool MaxPool LpPool"
_NORMS = "LayerNormalization RMSNormalization SimplifiedLayerNormalization"


def _rule(ops: str, builder: str, reason: str, remedy: str, rejects: Callable[[Node], bool | str | None]) -> Rule:
    return Rule("attribute", f"QNN's {{op}} {reason}", rejects, f"{builder}_op_builder.cc", remedy, ops.split())


def _only(ops: str, builder: str, attribute: str, *allowed: Any, remedy: str = "") -> Rule:
    """A rule that an attribute is left out, or has one of some values."""

    def rejects(node: Node) -> str | None:
        value = node.attributes.get(attribute, allowed[0])
        return None if value in allowed else f"{attribute} is {value}"

    choices = " or ".join(map(str, allowed))
    remedy = remedy or f"export it with {attribute} {choices}, or as simpler operators"
    return _rule(ops, builder, f"needs {attribute} to be {choices}", remedy, rejects)


def _rank(node: Node) -> int | None:
    return node.reads[0].rank


def _is_dilated(node: Node) -> bool:
    return any(step != 1 for step in node.attributes.get("dilations", ()))


def _spans_several_axes(node: Node) -> bool:
    return (rank := _rank(node)) is not None and node.attributes.get("axis", -1) not in (-1, rank - 1)


def _has_odd_bias(node: Node) -> bool:
    bias, result = node.input(2), node.writes[0]
    if not bias or bias.shape is None or not result.shape or node.attributes.get("beta") == 0:
        return False
    return len(bias.shape) < 2 and (bias.shape or (1,))[0] != result.shape[-1]


def _is_no_matmul(node: Node) -> str | None:
    equation = str(node.attributes.get("equation", "")).replace(" ", "")
    operands, _, result = equation.partition("->")
    terms = (*operands.split(","), result)
    if len(terms) != 3 or not all(len(term) >= 2 and term.isalpha() for term in terms):
        return equation
    left, right, _ = terms
    is_batched = left[:-2] == right[:-2] == result[:-2] and left[-2] == result[-2]
    if is_batched and right[-2:] in (left[-1] + result[-1], result[-1] + left[-1]):
        return None
    letters = dict(zip(dict.fromkeys("".join(terms)), "abcdefgh", strict=False))
    canonical = "".join(letters.get(letter, letter) for letter in equation)
    return None if canonical in ("abcd,aecb->aecd", "abcd,bed->abce", "abcd,ced->abce") else equation


def _resizes_other_axes(node: Node) -> bool:
    before, after = node.reads[0].static_shape, node.writes[0].static_shape
    return before is not None and after is not None and (len(before) < 3 or before[:2] != after[:2])


def _rounds_oddly(node: Node) -> str | None:
    rounding = node.attributes.get("nearest_mode", "round_prefer_floor")
    coordinates = node.attributes.get("coordinate_transformation_mode", "half_pixel")
    if node.attributes.get("mode", "nearest") != "nearest" or node.opset < 11:
        return None
    if _rank(node) in (4, None):
        is_refused = coordinates == "asymmetric" and rounding in ("ceil", "round_prefer_floor")
    elif rounding == "floor":
        is_refused = coordinates == "pytorch_half_pixel"
    else:
        is_refused = (rounding, coordinates) != ("round_prefer_ceil", "align_corners")
    return f"{rounding} with {coordinates}" if is_refused else None


def _has_varying_cubic_scales(node: Node) -> bool:
    scales = node.input(2)
    return node.attributes.get("mode") == "cubic" and scales is not None and not scales.is_constant


def _does_nothing(node: Node) -> bool:
    axes = node.input(1)
    return bool(node.attributes.get("noop_with_empty_axes")) and (axes is None or axes.shape == (0,))


def _has_other_activations(node: Node) -> bool:
    usual = ["sigmoid", "tanh", "tanh"] if node.op_type == "LSTM" else ["sigmoid", "tanh"]
    stated = node.attributes.get("activations", usual)
    # For an LSTM the provider compares with lower case, so it refuses even the defaults if the model spells them out.
    return (stated if node.op_type == "LSTM" else [name.lower() for name in stated]) not in (usual, usual * 2)


def _has_masks_or_options(node: Node) -> bool:
    mask = node.input(3)
    return bool(mask and mask.dtype == "bool") or node.input(6) is not None or "softmax_precision" in node.attributes


def _has_refused_branches(node: Node) -> bool:
    branches = [node.attributes[side] for side in ("then_branch", "else_branch")]
    inner = (inner for branch in branches for inner in branch.node if inner.op_type != "Constant")
    return len(node.writes) != 1 or not all(is_supported(each.op_type, each.domain) for each in inner)


def _foreign_capture(node: Node) -> str | None:
    """The builder looks for it among the model's inputs, and the tensors of the nodes that it has validated."""
    for tensor in node.captures:
        users = [other for other in (tensor.producer, *tensor.consumers) if other and not other.onnx.bodies]
        if not tensor.is_input and not any(is_supported(other.op_type, other.domain) for other in users):
            return repr(tensor)
    return None


ATTRIBUTE_RULES = (
    _only("ArgMax ArgMin", "argmax_argmin", "select_last_index", 0),
    _only("CumSum", "cumsum", "exclusive", 0),
    _only("CumSum", "cumsum", "reverse", 0),
    _only("Gemm", "gemm", "alpha", 1.0, remedy="fold alpha into the weights"),
    _only("Gemm", "gemm", "beta", 1.0, 0.0, remedy="fold beta into the bias"),
    _only("GridSample", "simple", "mode", "linear", "bilinear", "nearest"),
    _only("GRU LSTM", "lstm", "layout", 0, remedy="put the sequence axis first"),
    _only("GRU LSTM", "lstm", "clip", 0),
    _only("LpNormalization", "simple", "p", 2),
    _only("LpPool", "lp_pool", "p", 2, 1),
    _only("Mod", "mod", "fmod", 0),
    _only("NonMaxSuppression", "non_max_suppression", "center_point_box", 0),
    _only("Pad", "pad", "mode", "constant", "reflect", "edge"),
    _only("Resize", "resize", "antialias", 0),
    _only(
        "Resize",
        "resize",
        "coordinate_transformation_mode",
        *("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"),
    ),
    _only("RoiAlign", "roialign", "mode", "avg"),
    _only("ScatterElements", "simple", "reduction", "none", "add", "mul", "max"),
    _only("ScatterND", "simple", "reduction", "none", "add", "mul"),
    _rule(_POOLS, "pool", "has no dilation", "pool strided slices instead", _is_dilated),
    _rule("ConvTranspose", "conv", "has no dilation", "spread the kernel out with zeros", _is_dilated),
    _rule(
        f"MaxPool BatchNormalization {_NORMS}",
        "base",
        "gives only its first output",
        "export the model for inference, without indices or statistics",
        lambda node: len(node.writes) > 1,
    ),
    _rule(
        f"Conv ConvTranspose GlobalAveragePool GlobalMaxPool InstanceNormalization GroupNormalization LRN {_POOLS}",
        "base",
        "needs at least one spatial axis",
        "add an axis of size 1",
        lambda node: _rank(node) in (0, 1, 2),
    ),
    _rule(_NORMS, "layernormalization", "works on the last axis alone", "merge the axes first", _spans_several_axes),
    _rule(
        "Max Min Mean Sum", "simple", "needs two inputs or more", "remove the node", lambda node: len(node.reads) < 2
    ),
    _rule("LRN", "lrn", "needs an odd size", "use an odd size", lambda node: node.attributes.get("size", 1) % 2 == 0),
    _rule("Gemm", "gemm", "does not broadcast one bias to all columns", "use MatMul and Add", _has_odd_bias),
    _rule("Einsum", "einsum", "knows only plain matrix products", "use Transpose and MatMul", _is_no_matmul),
    _rule("Pad", "pad", "takes no list of axes", "give pads for every axis", lambda node: node.input(3) is not None),
    _rule("Resize Upsample", "resize", "changes only spatial axes", "move the axes to the end", _resizes_other_axes),
    _rule("Resize", "resize", "lacks this way to round", "use nearest_mode floor", _rounds_oddly),
    _rule("Resize", "resize", "needs constant scales when cubic", "give sizes instead", _has_varying_cubic_scales),
    _rule(" ".join(REDUCTIONS), "reduce", "must reduce some axis", "remove the node", _does_nothing),
    _rule(
        "GRU LSTM",
        "lstm",
        "takes no list of activations",
        "leave out the attribute if it is the default",
        _has_other_activations,
    ),
    _rule(
        "Attention",
        "attention",
        "takes no boolean mask, key lengths or softmax_precision",
        "give the mask as floats to add",
        _has_masks_or_options,
    ),
    Rule(
        "subgraph",
        "QNN takes an If only with one output, and with branches that it has every operator of",
        _has_refused_branches,
        "if_op_builder.cc",
        "export the model without control flow",
        ("If",),
    ),
    Rule(
        "subgraph",
        "QNN takes an If only if its branches read nothing but inputs and tensors that are on the HTP already",
        _foreign_capture,
        "if_op_builder.cc, ProcessInputs",
        "export the model without control flow",
        ("If",),
    ),
)
