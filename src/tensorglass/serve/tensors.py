"""Tensors as the Open Inference Protocol writes them, in JSON and in its binary extension."""

from __future__ import annotations

import math
import struct
from typing import Annotated, Any

import numpy as np
import pydantic_core
from pydantic import BaseModel, Field, NonNegativeInt

from tensorglass.errors import InputError
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.signature import StructureSpec, TensorSpec
from tensorglass.samples.fitting import fit_value

_LENGTH = struct.Struct("<I")
_TEXT = "BYTES"


class Parameters(BaseModel):
    binary_data: bool | None = None
    binary_data_output: bool = False
    binary_data_size: NonNegativeInt | None = None
    # Triton's extensions, which would change a request's meaning if they were ignored.
    classification: None = None
    shared_memory_region: None = None


class Input(BaseModel):
    name: str
    datatype: str
    shape: Annotated[list[NonNegativeInt], Field(max_length=32)]
    data: Any = None
    parameters: Parameters = Parameters()

    @property
    def most_elements(self) -> int:
        """An empty axis counts as 1, since a model may still do work along the others."""
        return math.prod(max(size, 1) for size in self.shape)


def datatype(spec: TensorSpec) -> str:
    """Sequences and maps, which the protocol lacks, are JSON texts."""
    structure = spec.structure if isinstance(spec, StructureSpec) else None
    is_text = structure and (structure.has_strings or structure.is_sequence or structure.keys)
    return _TEXT if is_text else _name_of(spec.element)


def describe(spec: TensorSpec) -> dict[str, Any]:
    shape = [-1] if spec.shape is None else [size if isinstance(size, int) else -1 for size in spec.shape]
    return {"name": spec.name, "datatype": datatype(spec), "shape": shape}


def decode(given: Input, spec: TensorSpec, raw: memoryview | None) -> Array:
    if given.datatype != datatype(spec):
        raise InputError(f"input {spec.name!r} must be {datatype(spec)}, not {given.datatype[:20]!r}")
    try:
        if given.datatype == _TEXT:
            flat = np.array(given.data if raw is None else _texts(raw), object)
            if not all(isinstance(item, str) for item in flat.ravel()):
                raise ValueError
        elif raw is None:
            flat = fit_value(spec._replace(shape=None), given.data)
        else:
            flat = np.frombuffer(raw, np.uint8) != 0 if spec.element is DType.BOOL else np.frombuffer(raw, spec.dtype)
        return np.array(flat).reshape(given.shape)  # a copy, as the body's bytes need not be aligned
    except (ValueError, OverflowError, struct.error):
        raise InputError(
            f"the data of input {spec.name!r} is not {given.datatype} of the shape {given.shape}"
        ) from None


def encode(name: str, value: Any, as_binary: bool) -> tuple[dict[str, Any], bytes]:
    if not isinstance(value, np.ndarray):
        items = value if isinstance(value, list) else [value]
        value = np.array([pydantic_core.to_json(item, fallback=np.ndarray.tolist).decode() for item in items], object)
    is_text = value.dtype.kind in "OU"
    entry = {"name": name, "datatype": _TEXT if is_text else _name_of(DType.of(value.dtype)), "shape": value.shape}
    if not as_binary:
        wide = value if is_text else value.astype(DType.of(value.dtype).wide.numpy, copy=False)
        return entry | {"data": wide.ravel().tolist()}, b""
    texts = (text.encode() for text in value.flat)
    raw = b"".join(_LENGTH.pack(len(text)) + text for text in texts) if is_text else value.tobytes()
    return entry | {"parameters": {"binary_data_size": len(raw)}}, raw


def _name_of(dtype: DType) -> str:
    return dtype.label.replace("bfloat", "bf").replace("float", "fp").upper()


def _texts(raw: memoryview) -> list[str]:
    texts, end = [], 0
    while end < len(raw):
        start = end + _LENGTH.size
        if (end := start + _LENGTH.unpack_from(raw, end)[0]) > len(raw):
            raise ValueError
        texts.append(str(raw[start:end], "utf-8"))
    return texts
