"""Element types, from the text of `NodeArg.type`."""

from __future__ import annotations

from typing import Any

from tensorglass.api.exceptions import also
from tensorglass.api.session import InferenceSession
from tensorglass.errors import InputError
from tensorglass.ir.dtypes import DType
from tensorglass.ir.structures import Structure

_ELEMENTS = {Structure().onnx_type(element): element for element in DType}


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return _element(ort_type).numpy.type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch

        return getattr(torch, _element(ort_type).label)

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        arguments = [*ort_session.get_inputs(), *ort_session.get_outputs()]
        return {argument.name: TypeHelper.ort_type_to_numpy_type(argument.type) for argument in arguments}


def _element(ort_type: str) -> DType:
    if ort_type not in _ELEMENTS:
        raise also(InputError(f"{ort_type} is not a tensor of numbers"), ValueError)
    return _ELEMENTS[ort_type]
