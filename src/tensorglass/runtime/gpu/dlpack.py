"""DLPack, by which libraries lend each other tensors that stay on a device."""

from __future__ import annotations

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np

from tensorglass.ir.dtypes import DType

CUDA, ROCM, EXTENSION = 2, 10, 12
"""Kinds of device."""
DEFAULT_STREAMS = {CUDA: 1, ROCM: 0, EXTENSION: 1}

_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}
_TYPE_CODES |= {"float8_e4m3fn": 10, "float8_e4m3fnuz": 11, "float8_e5m2": 12, "float8_e5m2fnuz": 13}
_TYPES = {
    (code, 8 * dtype.itemsize): dtype
    for dtype in DType
    if (code := _TYPE_CODES.get(dtype.label, _TYPE_CODES.get(dtype.label.removesuffix(str(8 * dtype.itemsize)))))
    is not None
}

_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Borrowed(NamedTuple):
    owner: object
    """The memory stays valid while this lives."""
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]


def borrow(tensor: Any, kind: int = CUDA) -> Borrowed:
    """The capsule is never marked as used, so dropping it gives the tensor back. Raises `ValueError`."""
    try:
        capsule = tensor.__dlpack__(stream=DEFAULT_STREAMS[kind])
    except (BufferError, RuntimeError, TypeError) as error:
        raise ValueError(f"its library won't share it: {error}") from None
    fields = _DLTensor.from_address(_pointer_of(capsule, b"dltensor"))
    if fields.lanes != 1 or (dtype := _TYPES.get((fields.code, fields.bits))) is None:
        raise ValueError("ONNX does not have its element type")
    shape = tuple(fields.shape[: fields.rank])
    strides = fields.strides[: fields.rank] if fields.strides and math.prod(shape) else ()
    if any(shape[axis] != 1 and stride != math.prod(shape[axis + 1 :]) for axis, stride in enumerate(strides)):
        raise ValueError("it is not contiguous; make a contiguous copy")
    return Borrowed(capsule, fields.data + fields.byte_offset, shape, dtype.numpy)


class _Disguise:
    """Presents device memory to NumPy as if it were the host's. NumPy never reads it."""

    def __init__(self, tensor: Borrowed) -> None:
        self.owner, kind = tensor.owner, f"<u{tensor.dtype.itemsize}"
        self.__array_interface__ = dict(version=3, data=(tensor.address, False), shape=tensor.shape, typestr=kind)  # noqa: C408


def lend(tensor: Borrowed, device: tuple[int, int]) -> object:
    """NumPy makes the capsule, since its deleter is in C and may be called from any thread at any time."""
    code = next((code for (code, _), dtype in _TYPES.items() if dtype.numpy == tensor.dtype), None)
    if code is None:
        raise BufferError(f"DLPack does not have the type {tensor.dtype}")
    capsule = np.asarray(_Disguise(tensor)).__dlpack__()
    fields = _DLTensor.from_address(_pointer_of(capsule, b"dltensor"))
    fields.device[:], fields.code = device, code
    return capsule
