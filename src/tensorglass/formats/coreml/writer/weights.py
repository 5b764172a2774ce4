"""The file of weights: a header, and then a record and the data of each tensor, all aligned to 64 bytes."""

from __future__ import annotations

import struct
from typing import BinaryIO

import numpy as np

from tensorglass.formats.coreml.program import ELEMENTS, Blob, Constant, MilTensorType
from tensorglass.formats.coreml.tensors import MODEL_FOLDER, RECORD_BYTES, SENTINEL
from tensorglass.ir.dtypes import Array

_VERSION = 2
_STORED_APART = ("fp16", "fp32", "int8", "uint8", "int4", "uint4")
_LEAST_ELEMENTS = 10


def packed(data: Array, element: str) -> Array:
    """The elements as bytes. Of two in one byte, the first is the lower."""
    flat = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
    if ELEMENTS[element].bits >= 8:
        return flat
    nibbles = np.pad(flat & 15, (0, flat.size % 2))
    pairs: Array = nibbles[::2] | nibbles[1::2] << 4
    return pairs


class WeightFile:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._path, self._count = file, f"{MODEL_FOLDER}weights/{name}", 0
        file.write(bytes(RECORD_BYTES))  # room for the header, which counts the tensors

    def store(self, constant: Constant) -> Blob | None:
        """None for a constant that belongs in the program itself."""
        assert isinstance(constant.type, MilTensorType)
        name = constant.type.element
        if name not in _STORED_APART or constant.content.size < _LEAST_ELEMENTS:
            return None
        element, data = ELEMENTS[name], packed(constant.content, name)
        self._file.write(bytes(-self._file.tell() % RECORD_BYTES))
        offset, spare_bits = self._file.tell(), 8 * data.size - element.bits * constant.content.size
        record = struct.pack("<IIQQQ", SENTINEL, element.blob_code, data.size, offset + RECORD_BYTES, spare_bits)
        self._file.write(record.ljust(RECORD_BYTES, b"\0"))
        self._file.write(data.data)
        self._count += 1
        return Blob(self._path, offset)

    def finish(self) -> None:
        self._file.seek(0)
        self._file.write(struct.pack("<II", self._count, _VERSION))
        self._file.flush()
