"""Traces a call with torch.export, and reads the program into the IR."""

from __future__ import annotations

import inspect
from collections.abc import Collection
from typing import Any
from unittest import mock

import torch
from torch.utils._sympy.value_ranges import ValueRanges

from tensorglass.errors import UnsupportedError
from tensorglass.formats.checkpoint.calls import Call, Tensors
from tensorglass.formats.checkpoint.inputs import TOTAL
from tensorglass.formats.frameworks import explaining
from tensorglass.formats.torch.model import TorchModel
from tensorglass.formats.torch.ports import TracedPorts
from tensorglass.formats.torch.symbols import expression_of
from tensorglass.ir import dims
from tensorglass.ir.graph import Graph
from tensorglass.ir.types import TensorType


def traced_graph(model: Any, call: Call, outputs: Collection[str], fixed: Collection[str]) -> Graph:
    """The sizes that are named in `fixed` stay as in the examples, and so do those that the model insists on."""
    with explaining("torch.export can't trace it", UnsupportedError):
        program = _export(model, call, outputs, fixed)
    _allow_short_totals(program, call)
    reader, types = TorchModel(program), {}
    for spec, example in zip(reader.signature().inputs, call.examples.values(), strict=True):
        sizes = zip(spec.shape or (), example.axes, strict=True)
        shape = tuple(size if isinstance(size, int) else dims.symbol(str(axis)) for size, axis in sizes)
        types[spec.name] = TensorType(spec.element, shape)
    graph = reader.read(types, {})
    graph.input_names = list(call.examples)
    return graph


def _export(model: Any, call: Call, outputs: Collection[str], fixed: Collection[str]) -> Any:
    names = {name.replace(".", "_"): name for name in call.examples}

    def forward(**given: torch.Tensor) -> Tensors:
        tensors = {names[argument]: x for argument, x in given.items()}
        _equate_sizes(tensors, call)
        results = call.function(tensors)
        return {name: results[name] for name in outputs}

    # This stands in for the model's own method, and is not a module around it, so that layers keep their paths.
    parameters = [inspect.Parameter(argument, inspect.Parameter.POSITIONAL_OR_KEYWORD) for argument in names]
    forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    arguments, varying = {}, {}
    for argument, (tensor, axes) in zip(names, call.examples.values(), strict=True):
        arguments[argument] = tensor.clone()  # tracing takes one tensor that is given twice for one input
        varying[argument] = {at: torch.export.Dim.AUTO for at, axis in enumerate(axes) if axis and axis not in fixed}
    # Vision models skip resizing their position embeddings at the usual size, unless they believe they are traced.
    is_any_size = any("height" in example.axes for example in call.examples.values()) and "height" not in fixed
    with mock.patch.object(model, "forward", forward), mock.patch("torch.jit.is_tracing", lambda: is_any_size):
        return torch.export.export(model, (), arguments, dynamic_shapes=varying, strict=False)


def _equate_sizes(tensors: Tensors, call: Call) -> None:
    """Tracing gives each axis a symbol of its own, and is slow to find out that those of one name are equal."""
    first: dict[str, Any] = {}
    for name, example in call.examples.items():
        for axis, size in zip(example.axes, tensors[name].shape, strict=True):
            if axis:
                torch._check(size == first.setdefault(axis, size))


def _allow_short_totals(program: Any, call: Call) -> None:
    """Tracing takes the past and the new tokens to be at least 2 each, and concludes that their sum is at least 4."""
    for port, example in zip(TracedPorts(program).inputs, call.examples.values(), strict=True):
        if TOTAL in example.axes:
            total = expression_of(port.traced.shape[example.axes.index(TOTAL)])
            if (bounds := program.range_constraints.get(total)) and bounds.lower <= 4:
                program.range_constraints[total] = ValueRanges(0, bounds.upper)
