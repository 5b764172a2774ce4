"""The groups of nodes that the provider takes as one QNN operation."""

from __future__ import annotations

from collections.abc import Iterator

from tensorglass.formats.onnx.editing.folding import QUANTIZERS
from tensorglass.targets.gelu import match_gelu
from tensorglass.targets.view import Node, Unit, View, ViewTensor

QUANTIZED = "qdq"
FUSED = "fused"
"""A pattern that is replaced whole, so the limits of its own operators don't apply."""

_ONE_DATA_INPUT = frozenset(
    """ArgMax ArgMin Clip CumSum Expand Flatten Gather GatherElements GatherND MaxPool Pad ReduceL2 ReduceMax ReduceMean
    ReduceMin ReduceProd ReduceSum Reshape Resize Slice Split Squeeze Tile TopK Unsqueeze""".split()  # noqa: SIM905
)


def find_units(view: View) -> Iterator[Unit]:
    taken: set[Node] = set()
    for match in (_gelu, _dynamic_matmul, _shuffle, _quantized):
        for node in view.nodes:
            if node not in taken and (unit := match(node)) and taken.isdisjoint(unit.nodes):
                taken.update(unit.nodes)
                yield unit


def _quantized(node: Node) -> Unit | None:
    """An operator whose real inputs are all dequantized, and whose real outputs are only quantized."""
    if node.op_type in (*QUANTIZERS, "Cast"):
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
    if node.op_type != "Erf" or not match_gelu(node, tolerance=1e-2):
        return None
    return Unit(node, (_quantized(node) or Unit(node, (node,))).nodes, FUSED)


def _dynamic_matmul(node: Node) -> Unit | None:
    """A dynamically quantized matmul with constant weights, which the provider turns back into a float one."""
    if node.op_type == "DynamicQuantizeLinear":
        users = node.writes[0].consumers
        is_fused = bool(users) and all(user.op_type != node.op_type and _dynamic_matmul(user) for user in users)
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


def _is_real(tensor: ViewTensor) -> bool:
    return tensor.dtype.startswith("float")


def _maker(tensor: ViewTensor, op_type: str) -> Node | None:
    return tensor.producer if tensor.producer and tensor.producer.op_type == op_type else None


def _only_user(tensor: ViewTensor, op_type: str) -> Node | None:
    user = tensor.sole_consumer
    return user if user and user.op_type == op_type else None
