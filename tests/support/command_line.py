"""A small model in a file, and the command line in a fresh process."""

import subprocess
import sys

import numpy as np
import onnx
from onnx import helper

from support.onnx_models import make_model

WEIGHTS = np.random.default_rng(0).standard_normal((8, 5), np.float32)
X = np.random.default_rng(1).standard_normal((3, 8), np.float32)
Y = np.maximum(X @ WEIGHTS, 0)


def save_dense_model(path, output="y", layer="dense"):
    """relu(x @ WEIGHTS), for any batch."""
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"], layer), helper.make_node("Relu", ["h"], [output], "relu")]
    model = make_model(nodes, {"x": X}, [output], {"w": WEIGHTS}, shapes={"x": ("batch", 8)})
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, ("batch", 5)))
    onnx.save(model, path)
    return path


def command(*arguments):
    return [sys.executable, "-m", "tensorglass", *map(str, arguments)]


def tensorglass(*arguments, status=0):
    result = subprocess.run(command(*arguments), capture_output=True, text=True, timeout=300)
    assert "Traceback" not in result.stderr
    assert result.returncode == status, result.stderr
    return result
