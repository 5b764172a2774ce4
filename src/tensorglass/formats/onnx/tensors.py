"""ONNX tensors and element types as NumPy's and ours."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import onnx

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.ir.dtypes import Array, DType


def dtype_of(code: int) -> DType:
    try:
        return DType.of(np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code)))
    except KeyError:
        name = onnx.TensorProto.DataType.Name(code) if code in onnx.TensorProto.DataType.values() else code
        raise UnsupportedError(f"the element type {name} is not supported") from None


class TensorLoader:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self.files: dict[Path, Array] = {}

    def load(self, tensor: onnx.TensorProto) -> Array:
        dtype = dtype_of(tensor.data_type)
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return onnx.numpy_helper.to_array(tensor)
        if self._folder is None:
            raise ModelError(f"the tensor {tensor.name!r} is stored in another file; pass the model's path")
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path = self._folder / entries["location"]
        if path not in self.files:
            self.files[path] = np.memmap(path, np.uint8, "r")
        return np.frombuffer(
            self.files[path], dtype.numpy, math.prod(tensor.dims), int(entries.get("offset", 0))
        ).reshape(tensor.dims)
