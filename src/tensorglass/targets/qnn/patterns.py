"""The groups of nodes that the provider takes as one QNN operation."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tensorglass.targets.view import Node, Tensor, Unit, View

QUANTIZED = "qdq"
FUSED = "fused"
"""A pattern that is replaced whole, so the limits of its own operators don't apply."""

_ONE_DATA_INPUT = frozenset(
    """ArgMax ArgMin Clip CumSum Expand Flatten Gather GatherElements GatherND MaxPool Pad ReduceL2 ReduceMax ReduceMean
    ReduceMin ReduceProd ReduceSum Reshape Resize Slice Split Squeeze Tile TopK Unsqueeze""".split()  # noqa: SIM905
)
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")


def find_units(view: View) -> Iterator[Unit]:
    taken: set[Node] = set()
    for match in (_gelu, _dynamic_product, _shuffle, _quantized):
        for node in view.nodes:
            if node not in taken and (unit := match(node)) and taken.isdisjoint(unit.nodes):
                taken.update(unit.nodes)
                yield unit


def _quantized(node: Node) -> Unit | None:
    """An operator whose real inputs are all dequantized, and whose real outputs are only quantized."""
    if node.op_type in (*_CONVERSIONS, "Cast"):
        return None
    operands = node.reads[:1] if node.op_type in _ONE_DATA_INPUT else node.reads
    before = [_maker(tensor, "DequantizeLinear") for tensor in operands if _is_real(tensor)]
    after = [_only_user(tensor, "QuantizeLinear") for tensor in node.writes if _is_real(tensor)]
    if not before or None in before or None in after:
        return None
    if any(source and set(source.writes[0].consumers) != {node} for source in before):
        return None
    return Unit(node, tuple(dict.fromkeys(filter(None, (*before, node, *after)))), QUANTIZED)


def _gelu(node: Node) -> Unit | None:
    """The Erf of x * (1 + erf(x / sqrt(2))) / 2, with or without quantizers between the steps."""
    if node.op_type != "Erf":
        return None
    scaling, addition = _past_quantizers(node.reads[0]).producer, _next_step(node)
    if not scaling or not addition or addition.op_type != "Add" or not _has_operand(addition, 1.0):
        return None
    factor = {"Div": math.sqrt(2), "Mul": math.sqrt(0.5)}.get(scaling.op_type)
    product = _next_step(addition)
    if not factor or not _has_operand(scaling, factor) or not product or product.op_type != "Mul":
        return None
    neighbours = (_next_step(product), *(_past_quantizers(tensor).producer for tensor in product.reads))
    if not any(other and other.op_type == "Mul" and _has_operand(other, 0.5) for other in (product, *neighbours)):
        return None
    return Unit(node, (_quantized(node) or Unit(node, (node,))).nodes, FUSED)


def _dynamic_product(node: Node) -> Unit | None:
    """A dynamically quantized product with constant weights, which the provider turns back into a float one."""
    if node.op_type == "DynamicQuantizeLinear":
        users = node.writes[0].consumers
        is_fused = bool(users) and all(user.op_type != node.op_type and _dynamic_product(user) for user in users)
        return Unit(node, (node,), FUSED) if is_fused else None
    if node.op_type not in ("MatMulInteger", "ConvInteger") or not node.reads[1].is_constant:
        return None
    cast = _only_user(node.writes[0], "Cast")
    if _maker(node.reads[0], "DynamicQuantizeLinear") and cast and _only_user(cast.writes[0], "Mul"):
        return Unit(node, (node, cast), FUSED)
    return None


def _shuffle(node: Node) -> Unit | None:
    """Reshape, Transpose and Reshape through rank 6, with an axis of size 1 that stays in place."""
    if node.op_type != "Transpose" or node.reads[0].rank != 6 or not (shape := node.reads[0].static_shape):
        return None
    first, last = _maker(node.reads[0], "Reshape"), _only_user(node.writes[0], "Reshape")
    if not first or not last or _only_user(node.reads[0], "Transpose") is not node:
        return None
    if max(first.reads[0].rank or 0, last.writes[0].rank or 0) > 5:
        return None
    order = list(node.attributes.get("perm", range(5, -1, -1)))
    keeps_a_unit_axis = any(shape[axis] == 1 and order[axis] == axis for axis in range(6))
    return Unit(node, (first, node, last), FUSED) if keeps_a_unit_axis else None


def _is_real(tensor: Tensor) -> bool:
    return tensor.dtype.startswith("float")


def _maker(tensor: Tensor, op_type: str) -> Node | None:
    return tensor.producer if tensor.producer and tensor.producer.op_type == op_type else None


def _only_user(tensor: Tensor, op_type: str | None = None) -> Node | None:
    if tensor.is_output or len(set(tensor.consumers)) != 1:
        return None
    return tensor.consumers[0] if op_type in (None, tensor.consumers[0].op_type) else None


def _next_step(node: Node) -> Node | None:
    user = _only_user(node.writes[0])
    while user and user.op_type in _CONVERSIONS:
        user = _only_user(user.writes[0])
    return user


def _past_quantizers(tensor: Tensor) -> Tensor:
    while tensor.producer and tensor.producer.op_type in _CONVERSIONS:
        tensor = tensor.producer.reads[0]
    return tensor


def _has_operand(node: Node, number: float) -> bool:
    return any(math.isclose(_scalar(tensor), number, rel_tol=1e-2) for tensor in node.reads)


def _scalar(tensor: Tensor) -> float:
    """The value of a constant with one element, dequantized if need be. NaN for any other tensor."""
    if source := _maker(tensor, "DequantizeLinear"):
        stored, scale, zero = (*map(_scalar, source.reads), 0.0)[:3]
        return (stored - zero) * scale
    return float(tensor.value.item()) if tensor.size == 1 and tensor.value is not None else math.nan
