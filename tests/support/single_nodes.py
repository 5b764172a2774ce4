"""Models of one node, whose operands are arrays: fed at run time, stored, or left out."""

from typing import NamedTuple

import numpy as np
from onnx import helper

from support.onnx_models import assert_matches_onnxruntime, make_model


class Stored(NamedTuple):
    data: np.ndarray


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def single_node(op_type, *operands, opset=21, outputs=1, symbolic=False, **attributes):
    """The model and its feeds. With `symbolic`, each size of the first operand is a symbol."""
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    feeds = {name: x for name, x in zip(names, operands, strict=True) if isinstance(x, np.ndarray)}
    stored = {name: x.data for name, x in zip(names, operands, strict=True) if isinstance(x, Stored)}
    results = [f"y{i}" for i in range(outputs)]
    shapes = {"x0": [f"n{axis}" for axis in range(operands[0].ndim)]} if symbolic else None
    return make_model(
        [helper.make_node(op_type, names, results, **attributes)], feeds, results, stored, opset, shapes
    ), feeds


def check_node(op_type, *operands, **options):
    """Against ONNX Runtime, with static sizes and with symbolic ones."""
    for symbolic in (False, True):
        assert_matches_onnxruntime(*single_node(op_type, *operands, symbolic=symbolic, **options))
