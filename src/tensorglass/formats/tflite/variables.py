"""Finds what a model keeps from call to call: its resource variables, and the states of its recurrent layers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorglass.errors import UnsupportedError
from tensorglass.formats.stored import checked_shape
from tensorglass.formats.tflite import tensors
from tensorglass.formats.tflite.operators.control import variable_name
from tensorglass.formats.tflite.program import Entry, Program, Tensor
from tensorglass.formats.tflite.reader import Reader, require_known_operators
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph, Value


class Variables(NamedTuple):
    initial: dict[str, Array]
    written: list[str]
    """Those that a call may change. The others are constants."""


def find_variables(program: Program, entry: Entry) -> Variables:
    operations = program.operations([entry.subgraph], initializers=False)
    names = {x.outputs[0]: variable_name(x) for x in operations if x.type == "VAR_HANDLE" and x.outputs}
    initial = _initialized(program, [index for x in operations if x.type == "CALL_ONCE" for index in x.subgraphs])
    written: dict[str, None] = {}
    for operation in operations:
        for tensor in (*operation.inputs, *operation.outputs):
            if tensor and tensor.is_variable and tensor not in entry.inputs.values():
                initial[tensor.name], written[tensor.name] = _zeros(tensor), None
        match operation.type, operation.inputs:
            case "ASSIGN_VARIABLE", [Tensor() as handle, Tensor() as value] if handle in names:
                written[names[handle]] = None
                if names[handle] not in initial:
                    initial[names[handle]] = _zeros(value)
            case "ASSIGN_VARIABLE", _:  # its handle is a subgraph's input, and may be any variable's
                written |= dict.fromkeys(initial)
    return Variables(initial, list(written))


def _initialized(program: Program, subgraphs: list[int]) -> dict[str, Array]:
    """What the subgraphs that run once leave in the variables."""
    require_known_operators(program.operations(subgraphs))
    state: dict[str, Value] = {}
    initial = {}
    with tb.Builder(Graph()):
        reader = Reader(program, state)
        for index in dict.fromkeys(subgraphs):
            reader.read(index, {}, [])
        for name, value in state.items():
            data = tb.try_evaluate(value)
            if data is None:
                raise UnsupportedError(f"the initial value of the variable {name!r} must be a constant")
            initial[name] = data
    return initial


def _zeros(tensor: Tensor) -> Array:
    zero = np.asarray(tensors.zero_of(tensor)).astype(tensor.dtype.numpy)
    return np.broadcast_to(zero, checked_shape(tensor.shape, tensor.dtype))
