"""Gives every call and tensor a name of its own, which is the user's wherever there is one."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from tensorglass.formats.onnx.writer.draft import Call, Tensor
from tensorglass.formats.writing import Names

_LAYERS_CONSIDERED = 32
"""A node at the end of a long folded chain has all of it as provenance."""


def name_calls(calls: Sequence[Call]) -> dict[Call, str]:
    """A layer's name goes to a call of its own operator if there is one, and else to the last that came from it."""
    names, result = Names(), {}
    layers = {call: list(itertools.islice(call.provenance, _LAYERS_CONSIDERED)) for call in calls}
    for must_match in (True, False):
        for call in reversed(calls):
            fitting = (layer.name for layer in layers[call] if layer.op_type == call.op_type or not must_match)
            if call not in result and (free := next((name for name in fitting if name not in names.taken), None)):
                result[call] = names.claim(free)
    for call in calls:
        if call not in result:
            result[call] = names.claim(f"{layers[call][0].name}/{call.op_type}" if layers[call] else call.op_type)
    return result


def name_tensors(calls: Mapping[Call, str], fixed: Mapping[Tensor, str]) -> dict[Tensor, str]:
    """`fixed` names the model's inputs and outputs."""
    invented: dict[Tensor, str] = {}
    for call, name in calls.items():
        invented |= {tensor: f"{name}_output_{position}" for position, tensor in enumerate(call.outputs)}
        for body in call.bodies:
            invented |= {tensor: f"{name}_body_input_{position}" for position, tensor in enumerate(body.inputs)}
        for position, tensor in enumerate(call.inputs):
            if tensor:
                invented.setdefault(tensor, f"{name}_input_{position}")
    names, result = Names(), dict(fixed)
    names.taken.update(fixed.values())
    for tensor in sorted(invented, key=lambda tensor: not tensor.name):
        if tensor not in result:
            result[tensor] = names.claim(tensor.name or invented[tensor])
    return result
