"""tensorglass as an `onnx.backend`. The module itself is the back end: pass it to `onnx.backend.test.BackendTest`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from tensorglass.engine.model import Model, compile
from tensorglass.errors import InputError, UnsupportedError
from tensorglass.formats.onnx.schemas import NEWEST_OPSET
from tensorglass.sources.model_source import Source


class PreparedModel(BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """`inputs` is a dict, a list in the model's order or a lone array. Index the result by position or name."""
        outputs = self.model.run(_feeds([spec.name for spec in self.model.inputs], inputs))
        return namedtupledict("Outputs", list(outputs))(*outputs.values())


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(model: Source, device: str = "CPU", *, threads: int | None = None, **options: Any) -> PreparedModel:
    """ONNX's test runner passes its own `options`, such as tolerances, which mean nothing here."""
    if not supports_device(device):
        raise UnsupportedError(f"the device {device!r} is not supported; use 'CPU'")
    return PreparedModel(compile(model, threads=threads))


def run_model(model: Source, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Any = None,
    *,
    opset_version: int = NEWEST_OPSET,
    **options: Any,
) -> tuple[Any, ...]:
    """A list of `inputs` skips those that the node leaves out. The outputs' types are inferred, not read."""
    feeds = {name: np.asarray(x) for name, x in _feeds(list(filter(None, node.input)), inputs).items()}
    results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    graph = helper.make_graph([node], "node", [_declared(name, x) for name, x in feeds.items()], results)
    opsets = [
        helper.make_opsetid("", opset_version),
        helper.make_opsetid("ai.onnx.ml", onnx.defs.onnx_ml_opset_version()),
    ]
    model = helper.make_model(graph, opset_imports=opsets)
    return run_model(model, feeds, device, **options)


def _declared(name: str, x: np.ndarray[Any, Any]) -> onnx.ValueInfoProto:
    try:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    except ValueError:
        raise InputError(f"input {name!r} is {x.dtype}, which is not an ONNX element type") from None


def _feeds(names: list[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise InputError(f"the model takes {len(names)} inputs, but was given {len(values)}")
    return dict(zip(names, values, strict=True))
