"""The contents of constants: from lists of numbers, from packed bytes, and from the records of a weights file."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorglass.errors import ModelError
from tensorglass.formats.coreml.program import ELEMENTS, Blob, MilTensorType
from tensorglass.formats.parsed import IncompleteModelError
from tensorglass.formats.stored import MissingWeightsError, WeightFolder, checked_shape, unpack
from tensorglass.ir.dtypes import Array, DType

SENTINEL = 0xDEADBEEF
RECORD_BYTES = 64
"""The size of a record, and also of the file's header."""
RECORD = struct.Struct("<IIQQ")
"""The sentinel, the element type, and the size and the offset of the data."""
MODEL_FOLDER = "@model_path/"

_MISMATCH = "the weights file is damaged, or belongs to another model"


def from_items(type: MilTensorType, items: Sequence[Any]) -> Array:
    """One size may be left open, as it is in the attributes that list shapes."""
    if type.shape is not None and type.shape.count(None) == 1 and 0 not in type.shape:
        rest = math.prod(size for size in type.shape if size)
        type = type._replace(shape=tuple(size or len(items) // rest for size in type.shape))
    shape = fixed_shape(type)
    if len(items) != math.prod(shape):
        raise ModelError(f"a constant of shape {list(shape)} has {len(items)} elements")
    if type.element == "string":
        return np.array(items, object).reshape(shape)
    dtype, bits = ELEMENTS[type.element][:2]
    if dtype.is_integer and items:
        low = -(2 ** (bits - 1)) if dtype.kind == "signed" else 0
        if min(items) < low or max(items) >= low + 2**bits:
            raise ModelError(f"a constant has an element that does not fit {type.element}")
    with np.errstate(all="ignore"):
        return np.array(items, np.float64 if dtype.is_float else dtype.wide.numpy).astype(dtype.numpy).reshape(shape)


def from_bytes(type: MilTensorType, data: Array) -> Array:
    """A view of `data`, unless the elements are narrower than a byte."""
    if type.element == "string":
        raise ModelError("strings can't be stored as bytes")
    shape, (dtype, bits, *_) = fixed_shape(type), ELEMENTS[type.element]
    count = math.prod(shape)
    if data.size != (needed := (count * bits + 7) // 8):
        raise ModelError(f"its size is {data.size} bytes, but {type.element}{list(shape)} takes {needed}")
    if dtype is DType.BOOL:
        data = data != 0
    elif bits < 8:
        data = unpack(data, bits, count)
    return np.require(data.view(dtype.numpy).reshape(shape), requirements="A")


def fixed_shape(type: MilTensorType) -> tuple[int, ...]:
    sizes = [size for size in type.shape or () if size is not None]
    if type.shape is None or len(sizes) != len(type.shape):
        raise ModelError("a constant or a state must have a fixed shape")
    return checked_shape(sizes, ELEMENTS[type.element].dtype if type.element in ELEMENTS else DType.I64)


class BlobReader(WeightFolder):
    def open(self, location: str) -> Array:
        try:
            return super().open(location.removeprefix(MODEL_FOLDER))
        except MissingWeightsError as error:
            raise IncompleteModelError(str(error)) from None

    def load(self, type: MilTensorType, blob: Blob) -> Array:
        content = self.open(blob.path)
        try:
            return from_record(type, content, blob.offset)
        except ModelError as error:
            raise ModelError(f"the blob at offset {blob.offset} of {blob.path!r}: {error}; {_MISMATCH}") from None


def from_record(type: MilTensorType, content: Array, offset: int) -> Array:
    if not 0 <= offset <= content.size - RECORD_BYTES:
        raise ModelError(f"that offset is outside the file, which has {content.size} bytes")
    sentinel, code, size, start = RECORD.unpack_from(content.data, offset)
    if sentinel != SENTINEL:
        raise ModelError(f"its sentinel is {sentinel:#010x} and not {SENTINEL:#x}, so no blob starts at that offset")
    stored = next((name for name, element in ELEMENTS.items() if element.blob_code == code), f"the unknown type {code}")
    if stored != type.element:
        raise ModelError(f"it holds {stored}, but the model declares {type.element}")
    if start < offset + RECORD_BYTES:
        raise ModelError(f"its data offset of {start} does not lie after its record")
    if start + size > content.size:
        raise ModelError(f"its size of {size} bytes from {start} runs past the file's end at {content.size}")
    return from_bytes(type, content[start : start + size])
