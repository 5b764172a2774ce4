"""What the engine needs of a device, and the plain description of one that code is compiled for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from tensorglass.ir.dtypes import Array, DType
from tensorglass.runtime.executable import Executable
from tensorglass.runtime.host import Cpu
from tensorglass.runtime.program import Program

NARROW_TYPES = {"bf16": DType.BF16, "fp16": DType.F16}
"""What each of these math modes rounds operands to."""

Resident: TypeAlias = Any
"""An array in a device's own memory: NumPy's on the CPU, and a `DeviceArray` on a GPU."""


class Gpu(NamedTuple):
    architecture: str
    """Such as sm_90."""
    is_emulated: bool = False
    """The emulated GPU runs kernels as source, so they are not compiled."""
    tuned_on: str | None = None
    """The name of the device on which to time kernels, if the fastest are wanted."""


class Platform(NamedTuple):
    """All that compiled code depends on, beside its model. No such machine need be at hand."""

    processor: Cpu | Gpu
    threads: int = 1
    math: str = "default"

    @property
    def name(self) -> str:
        """The name under which an artefact keeps the code."""
        if isinstance(self.processor, Cpu):
            return self.processor.instruction_set
        return "emulated" if self.processor.is_emulated else self.processor.architecture


class Limits(NamedTuple):
    flops_per_second: float
    bytes_per_second: float
    tensor_core_rates: Mapping[str, float] = {}
    """Keyed by precision, which is the first word of the name of a matmul kernel on a GPU."""
    basis: str = "measured"


class Room(NamedTuple):
    """A request for an array of size `capacity` along `axis`, whose first `length` slices are copied from `array`."""

    array: Array | Resident
    axis: int
    length: int
    capacity: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.array.shape[: self.axis], self.capacity, *self.array.shape[self.axis + 1 :])


class Device(Protocol):
    name: str
    """As the user gives it."""
    description: str
    platform: Platform

    def runs(self, platform_name: str) -> bool:
        """Whether code that was compiled for that platform is fit for this device."""

    def load(self, program: Program, weights: Array) -> Executable: ...

    def adopt(self, tensor: Any) -> Resident:
        """Another library's tensor, which is not in the host's memory. Raises `ValueError` if it is out of reach."""

    def keep(self, array: Array) -> Resident:
        """The array on the device. It may be the same object, so nobody may write to either afterwards."""

    def fetch(self, array: Array | Resident) -> Array:
        """The array on the host. It may be the same object."""

    def with_room(self, requests: Sequence[Room]) -> list[Resident]: ...

    def prefix(self, array: Resident, axis: int, length: int) -> Resident: ...


def is_on_a_device(value: object) -> bool:
    """Whether DLPack says that it is neither in the host's ordinary memory nor in its pinned memory."""
    where = getattr(value, "__dlpack_device__", None)
    return where is not None and where()[0] not in (1, 3)
