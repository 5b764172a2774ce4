"""The stand-in for `onnxruntime.OrtValue`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorglass.api.exceptions import Incomplete, also
from tensorglass.engine.devices import open_device
from tensorglass.errors import Error, InputError
from tensorglass.ir.dims import format_shape
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.structures import Structure
from tensorglass.runtime import memory
from tensorglass.runtime.device import Device, is_on_a_device
from tensorglass.sources.pins import checked_sizes


class OrtValue(Incomplete):
    """A tensor on the CPU or a GPU, or another output of a model. Get one from a static method or from a session."""

    def __init__(self, content: Any, device: Device | None = None) -> None:
        """`device` is the GPU that holds the content, if one does."""
        self._content, self._device = content, device

    @staticmethod
    def ortvalue_from_numpy(numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """On the CPU, it shares the memory of a contiguous array."""
        if not isinstance(numpy_obj, np.ndarray):
            raise refusal(f"an OrtValue is made from a NumPy array, not {type(numpy_obj).__name__}")
        array = memory.row_major(numpy_obj, dtype_of(numpy_obj.dtype))
        gpu = gpu_named(device_type, device_id)
        return OrtValue(gpu.keep(array) if gpu else array, gpu)

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(data: Array, onnx_element_type: int) -> OrtValue:
        """The array's bits are read as that type, as when 16-bit integers stand for bfloat16."""
        if (dtype := dtype_of(onnx_element_type)).itemsize != data.itemsize:
            raise refusal(f"an array of {data.dtype} can't stand for {dtype}, whose elements have another size")
        return OrtValue.ortvalue_from_numpy(data.view(dtype))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        array = memory.empty(checked_sizes(shape, "the shape"), dtype_of(element_type))
        return OrtValue.ortvalue_from_numpy(array, device_type, device_id)

    @staticmethod
    def from_dlpack(data: Any) -> OrtValue:
        if not hasattr(data, "__dlpack_device__"):
            raise refusal(f"from_dlpack takes a tensor of a library such as PyTorch, not {type(data).__name__}")
        if gpu := gpu_named("cuda" if is_on_a_device(data) else "cpu", data.__dlpack_device__()[1]):
            return OrtValue(gpu.adopt(data), gpu)
        return OrtValue.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        """On the CPU, it shares this value's memory."""
        return self._device.fetch(self._tensor) if self._device else self._tensor

    def update_inplace(self, data: Array | OrtValue) -> None:
        """On a GPU the value gets new memory, which every binding of it then uses."""
        new, old = np.asarray(data), self._tensor
        if (new.dtype, new.size) != (old.dtype, np.prod(old.shape)):
            raise refusal(f"a value of {describe(old)} can't be updated with {describe(new)}")
        if self._device:
            self._content = self._device.keep(new.reshape(old.shape))
        elif old.flags.writeable:
            old[...] = new.reshape(old.shape)
        else:
            raise refusal("the value can't be updated, as its array is read-only")

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        dtype = self._tensor.dtype
        return "tensor(string)" if dtype.hasobject else Structure().onnx_type(DType.of(dtype))

    def element_type(self) -> int:
        from onnx import helper

        return helper.np_dtype_to_tensor_dtype(self._tensor.dtype)

    def device_name(self) -> str:
        return "cuda" if self._device else "cpu"

    def data_ptr(self) -> int:
        return int(self._tensor._address) if self._device else memory.address(self._tensor)

    def tensor_size_in_bytes(self) -> int:
        return int(self._tensor.nbytes)

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return hasattr(self._content, "shape")

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list) and not any(isinstance(item, dict) for item in self._content)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()

    @property
    def _tensor(self) -> Any:
        if not self.is_tensor():
            raise refusal("this value is not a tensor; get it from run() or copy_outputs_to_cpu()")
        return self._content


def content_of(feed: Any) -> Any:
    if isinstance(feed, OrtValue):
        return feed._content
    is_old_value = type(feed).__name__ == "OrtValue" and not hasattr(feed, "__array__")  # from an older ONNX Runtime
    return feed.numpy() if is_old_value else feed


def placed(output: Any, device_type: str, device: Device) -> OrtValue:
    """An output of a model that runs on `device`. It is on the CPU unless both that and `device_type` are a GPU."""
    if device_type == "cpu" or device.name == "cpu" or not hasattr(output, "shape"):
        return OrtValue(device.fetch(output))
    return OrtValue(output if is_on_a_device(output) else device.keep(output), device)


def gpu_named(device_type: str, device_id: int) -> Device | None:
    if device_type == "cpu":
        return None
    if device_type != "cuda":
        raise refusal(f"there is no device type {device_type!r}; the choices are cpu and cuda")
    try:
        return open_device(f"cuda:{device_id}")
    except Error as error:
        raise also(error, RuntimeError) from None


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """From a NumPy type, or from ONNX's number for one."""
    try:
        if isinstance(element_type, int):
            from onnx import helper

            element_type = helper.tensor_dtype_to_np_dtype(element_type)
        return DType.of(np.dtype(element_type)).numpy
    except (KeyError, TypeError):
        raise refusal(f"an OrtValue holds a tensor of numbers, so its type can't be {element_type!r}") from None


def describe(tensor: Any) -> str:
    return f"{tensor.dtype}{format_shape(tensor.shape)}"


def refusal(message: str) -> Error:
    """Outside `run`, ONNX Runtime reports a mistake as a `RuntimeError`."""
    return also(InputError(message), RuntimeError)
