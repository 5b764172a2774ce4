"""ONNX models written in ONNX's own text form, which is far shorter for subgraphs and functions."""

import numpy as np
import onnx.parser

from tensorglass.ir import ops


def parse(text, opset=21):
    """Functions are in the domain `local`."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')


def function(text, header=""):
    return f'\n<domain: "local", {header} opset_import: ["": 21, "local": 1]>\n{text}\n'


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def count_control_flow(graph):
    return sum(isinstance(node.op, ops.ControlFlow) for node in graph.walk())
