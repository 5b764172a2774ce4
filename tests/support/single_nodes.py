"""Models of one node, whose operands are arrays: fed at run time, stored, or left out."""

from typing import NamedTuple

import numpy as np
from onnx import helper

from support.onnx_models import assert_matches_onnxruntime, make_model, run


class Stored(NamedTuple):
    data: np.ndarray


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def noise(*shape, dtype=np.float32, seed=0):
    """Normal floats, or integers over the whole range of their type."""
    rng = np.random.default_rng([seed, *shape])
    if np.issubdtype(dtype, np.integer):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.standard_normal(shape).astype(dtype)


def single_node(op_type, *operands, opset=21, outputs=1, symbolic=False, **attributes):
    """The model and its feeds. With `symbolic`, sizes are symbols, but for vectors after the first operand."""
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    given = {name: x for name, x in zip(names, operands, strict=True) if name}
    stored = {name: x.data for name, x in given.items() if isinstance(x, Stored)}
    feeds = {name: np.asarray(x) for name, x in given.items() if name not in stored}
    free = [name for name, x in feeds.items() if symbolic and (x.ndim > 1 or name == "x0")]
    if "Conv" in op_type:  # its weights must have a fixed shape
        free = free[:1]
    shapes = {name: [f"{name}_{i}" for i in range(feeds[name].ndim)] for name in free}
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op_type, names, results, **attributes)
    return make_model([node], feeds, results, stored, opset, shapes), feeds


def compute(op_type, *operands, symbolic=True, **options):
    return run(*single_node(op_type, *operands, symbolic=symbolic, **options))


def check_node(op_type, *operands, symbolic=True, **options):
    """Against ONNX Runtime, with static sizes and, unless told not to, with symbolic ones."""
    for has_symbols in sorted({False, symbolic}):
        assert_matches_onnxruntime(*single_node(op_type, *operands, symbolic=has_symbols, **options))
