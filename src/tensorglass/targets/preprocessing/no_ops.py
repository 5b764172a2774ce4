"""What ONNX Runtime finds it need not compute: nodes that return an input, and the shapes of some reshapes."""

from __future__ import annotations

import numpy as np

from tensorglass.ir.dtypes import Array
from tensorglass.targets.preprocessing.inference import UNNAMED, small_value
from tensorglass.targets.view import Node, ViewTensor

_NEUTRAL = {"Add": (0, (0, 1)), "Sub": (0, (1,)), "Mul": (1, (0, 1)), "Div": (1, (1,))}
"""The number that changes nothing, and the positions at which it does so."""
_LARGEST = 2**63 - 1


def passed_through(node: Node) -> ViewTensor | None:
    x, y = node.input(0), node.output()
    if node.domain or not x or not y or len(node.writes) > 1:
        return None
    match node.op_type:
        case "Identity" | "Dropout":
            return x
        case "Cast":
            return x if x.dtype == y.dtype != "unknown" else None
        case "Expand":
            return x if _expands_nothing(x, node.input(1)) else None
        case "Slice":
            return x if _slices_nothing(node) else None
        case "Add" | "Sub" | "Mul" | "Div":
            return _beside_neutral(node)
    return None


def _expands_nothing(x: ViewTensor, shape: ViewTensor | None) -> bool:
    sizes = small_value(shape) if shape else None
    if sizes is None or x.shape is None or sizes.size > len(x.shape):
        return False
    return all(new in (1, old) for new, old in zip(sizes.ravel()[::-1].tolist(), x.shape[::-1], strict=False))


def _slices_nothing(node: Node) -> bool:
    starts, ends, steps = (small_value(x) if (x := node.input(position)) else None for position in (1, 2, 4))
    if starts is None or ends is None or (node.input(4) and (steps is None or (steps != 1).any())):
        return False
    return not starts.any() and all(end == _LARGEST for end in ends.ravel().tolist())


def _beside_neutral(node: Node) -> ViewTensor | None:
    neutral, positions = _NEUTRAL[node.op_type]
    for position in positions:
        number, other = node.input(position), node.input(1 - position)
        fits = number and other and number.size == 1 and (number.rank or 0) <= (other.rank or 0)
        if number and fits and (value := small_value(number)) is not None and value.item() == neutral:
            return other
    return None


def constant_target_shape(reshape: Node) -> Array | None:
    """A shape that is joined from single sizes, with 0 for each that is the input's own and -1 for one other."""
    x, concat = reshape.input(0), _made_by(reshape.input(1), "Concat")
    if reshape.op_type != "Reshape" or reshape.attributes.get("allowzero") or not x or not concat:
        return None
    sizes: list[int] = []
    for part in concat.reads:
        if (value := small_value(part)) is not None:
            sizes += value.ravel().tolist()
        elif part.shape == (1,):
            sizes.append(0 if _is_size_of(part, x, len(sizes)) else -1)
        else:
            return None
    return np.array(sizes, np.int64) if sizes.count(-1) <= 1 else None


def _is_size_of(size: ViewTensor, x: ViewTensor, axis: int) -> bool:
    unsqueeze = _made_by(size, "Unsqueeze")
    gather = unsqueeze and _made_by(unsqueeze.input(0), "Gather")
    shape = gather and _made_by(gather.input(0), "Shape")
    if not gather or not shape or shape.attributes.get("start") or not (measured := shape.input(0)):
        return False
    index = gather.constant(1)
    if index is None or index.ravel().tolist() != [axis]:
        return False
    sizes = [(tensor.shape or ())[axis : axis + 1] for tensor in (measured, x)]
    return measured is x or sizes[0] == sizes[1] not in ((), (UNNAMED,))


def _made_by(tensor: ViewTensor | None, op_type: str) -> Node | None:
    node = tensor and tensor.producer
    return node if node and node.op_type == op_type and not node.domain else None
