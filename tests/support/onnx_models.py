"""Small ONNX models for tests, and the engines that run them."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tensorglass as tg
from tensorglass.formats.onnx import OnnxModel
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.ir.interpreter import Interpreter
from tensorglass.ir.signature import NeedsInputValuesError
from tensorglass.ir.types import TensorType
from tensorglass.ir.verifier import verify

_ROUNDING = {"float16": 2**-10, "bfloat16": 2**-7, "float64": 1e-12}

with_native = True
"""Whether `run` compiles. The quick tier of tests/onnx turns it off."""


def make_model(nodes, feeds, outputs=("y",), constants=None, opset=21, shapes=None, functions=()):
    """Inputs take their types from `feeds`. `shapes` overrides their shapes, with text for a symbolic size."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), (shapes or {}).get(name, x.shape))
        for name, x in feeds.items()
    ]
    stored = [numpy_helper.from_array(np.asarray(x), name) for name, x in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], stored)
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(d, 1) for d in {f.domain for f in functions})]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def read(model, feeds):
    """The imported graph, with inputs pinned only where the reader asks for their values."""
    source, pinned = OnnxModel(model), {}
    declared = {spec.name: spec.shape for spec in source.signature().inputs}
    while True:
        types = {
            name: TensorType(DType.of(x.dtype), tuple(_dim(size) for size in declared.get(name) or x.shape))
            for name, x in feeds.items()
            if name not in pinned
        }
        try:
            graph = source.read(types, pinned)
        except NeedsInputValuesError as needed:
            pinned |= {name: feeds[name] for name in needed.names}
        else:
            verify(graph)
            return graph


def _dim(size):
    return dims.symbol(size) if isinstance(size, str) else size


def interpret(model, feeds):
    return list(Interpreter().run(read(model, feeds), feeds).values())


def run_native(model, feeds, device="cpu"):
    return list(tg.compile(model, device=device).run(feeds).values())


def run(model, feeds):
    """Native code's results, which must be the interpreter's. What the interpreter refuses, native code must too."""
    if not with_native:
        return interpret(model, feeds)
    try:
        interpreted = interpret(model, feeds)
    except tg.Error:
        with pytest.raises(tg.Error):
            run_native(model, feeds)
        raise
    native = run_native(model, feeds)
    for got, want in zip(native, interpreted, strict=True):
        assert_same([got], [want], _ROUNDING.get(want.dtype.name, 1e-5))
    return native


def run_onnxruntime(model, feeds):
    ort = pytest.importorskip("onnxruntime")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    return ort.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_same(got, want, tolerance=1e-5):
    """Integers exactly; floats to `tolerance` of the largest value, with NaN and infinity in the same places."""
    for a, b in zip(got, want, strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if DType.of(b.dtype).is_float:
            a, b = a.astype(np.float64), b.astype(np.float64)
            np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b[np.isfinite(b)]).max(initial=1e-30))
        else:
            np.testing.assert_array_equal(a, b)


def assert_matches_onnxruntime(model, feeds, tolerance=1e-5):
    assert_same(run(model, feeds), run_onnxruntime(model, feeds), tolerance)
