"""Models of one node, whose inputs have symbolic sizes."""

import numpy as np
from onnx import helper

from support.onnx_models import assert_matches_onnxruntime, make_model, run


def noise(*shape, dtype=np.float32, seed=0):
    """Normal floats, or integers over the whole range of their type."""
    rng = np.random.default_rng([seed, *shape])
    if np.issubdtype(dtype, np.integer):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.standard_normal(shape).astype(dtype)


def one_operator(op_type, *inputs, opset=21, outputs=1, symbolic=True, **attributes):
    """The model and its feeds. None leaves an input out. Inputs of fewer than two axes keep their sizes."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feeds = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    shapes = {name: [f"{name}_{i}" for i in range(x.ndim)] for name, x in feeds.items() if symbolic and x.ndim > 1}
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op_type, names, results, **attributes)
    return make_model([node], feeds, results, opset=opset, shapes=shapes), feeds


def compute(op_type, *inputs, **options):
    return run(*one_operator(op_type, *inputs, **options))


def check_with_onnxruntime(op_type, *inputs, **options):
    assert_matches_onnxruntime(*one_operator(op_type, *inputs, **options))
