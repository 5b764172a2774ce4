"""Models of one operator from ONNX Runtime's own domain."""

import numpy as np
from onnx import helper

from support.onnx_models import assert_matches_onnxruntime, make_model


def reals(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def case(op, *inputs, fed=0, outputs=("y",), domain="com.microsoft", **attributes):
    """The input `fed` has a symbolic first axis, and the rest are constants. A dict gives several their shapes."""
    shapes = fed if isinstance(fed, dict) else {fed: ("n", *inputs[fed].shape[1:])}
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    constants = {name: x for name, x in zip(names, inputs, strict=True) if name}
    shapes = {names[position]: shape for position, shape in shapes.items() if names[position]}
    feeds = {name: constants.pop(name) for name in shapes}
    node = helper.make_node(op, names, outputs, domain=domain, **attributes)
    model = make_model([node], feeds, list(filter(None, outputs)), constants, shapes=shapes)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, feeds


def check(op, *inputs, **options):
    assert_matches_onnxruntime(*case(op, *inputs, **options))
