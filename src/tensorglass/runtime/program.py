"""A compiled model as plain data, and its form as bytes."""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorglass.ir.dtypes import DType
from tensorglass.ir.signature import TensorSpec

Layers = Sequence[Sequence[str]]
"""The name and the operator of each of the user's layers."""
VERY_LARGE = "a tensor is very large"
"""The message of a failed assumption that 32 bits can count its elements."""

_SHOWN_LAYERS = 3


def describe_layers(layers: Layers, longest_name: int | None = None) -> str:
    """The start of an error message."""
    shown = (f"{op_type} node {name[:longest_name]!r}" for name, op_type in layers[-_SHOWN_LAYERS:])
    return ", ".join(shown) or "the model"


class Slot(NamedTuple):
    """A dense tensor that crosses between the program and its host. Its address and sizes are in registers."""

    dtype: str
    address: int
    shape: Sequence[int]

    @property
    def numpy_type(self) -> np.dtype[np.generic]:
        return DType.named(self.dtype).numpy


class Port(NamedTuple):
    name: str
    declared: Sequence[int | str]
    """Each size as a number, or as the text of its expression."""
    slot: Slot
    in_place: bool = True
    """The caller provides the memory. Otherwise this is an output whose size depends on data, to be copied out."""

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(self.name, DType.named(self.slot.dtype), tuple(self.declared))


class CachePort(NamedTuple):
    """An input and an output that are one array, with room to grow along `axis`.

    The program takes each cache's whole array after its ordinary inputs. The output is in no list of outputs.
    """

    past: str
    present: str
    axis: int
    declared: Sequence[int | str]
    """The output's sizes."""
    length: int
    new_length: int
    """The registers that say how much of the array is in use, before a run and after it."""


class BatchPorts(NamedTuple):
    """How the host joins several calls into a batch. All but the first field are registers."""

    counts: Sequence[tuple[int, Sequence[tuple[int, int]]]]
    """For each kind of row, how many a call has: a number, times the size of each (input, axis)."""
    symbols: Sequence[int]
    """The call's position in the batch, and then for each kind its first row and the batch's total."""
    arena: int
    arena_bytes: int
    following: int
    """It stands for the next call's frame."""


class LaunchSite(NamedTuple):
    layers: Layers
    kernel: str
    arguments: int
    flops: int
    bytes: int
    speculates: bool


class CheckSite(NamedTuple):
    layers: Layers
    message: str
    details: Sequence[int | Sequence[int]]
    """A register or a shape of registers for each `{}` of the message."""
    symbols: Sequence[str]
    kind: str


class HostSite(NamedTuple):
    layers: Layers
    function: str
    attributes: dict[str, Any]
    inputs: Sequence[Slot]
    outputs: Sequence[Slot]


class TapSite(NamedTuple):
    number: int
    slot: Slot
    strides: Sequence[int]
    is_writable: bool


class KernelTime(NamedTuple):
    """One kernel's share of an inference."""

    kernel: str
    layers: tuple[tuple[str, str], ...]
    seconds: float
    calls: int
    flops: int
    bytes: int


class Program(NamedTuple):
    """Instructions from 0 up to `body` work out sizes and addresses, and run only when the input shapes change."""

    inputs: Sequence[Port]
    outputs: Sequence[Port]
    caches: Sequence[CachePort]
    body: int
    launches: dict[int, LaunchSite]
    checks: dict[int, CheckSite]
    host_steps: dict[int, HostSite]
    taps: dict[int, TapSite]
    """These four are keyed by the position of their instruction. A program with taps is never stored."""
    instructions: bytes
    registers: bytes
    code: bytes = b""
    symbols: Mapping[str, Any] = {}
    """What the device needs to find its way in `code`, as JSON."""
    data: bytes = b""
    """The small constants. The large ones are kept apart, so that programs can share them."""
    batch: BatchPorts | None = None

    def to_bytes(self) -> bytes:
        sections = [field for field in self if isinstance(field, bytes)]
        header = json.dumps([len(field) if isinstance(field, bytes) else field for field in self]).encode()
        return b"".join([struct.pack("<Q", len(header)), header, *sections])

    @staticmethod
    def from_bytes(stored: bytes) -> Program:
        position = 8 + struct.unpack_from("<Q", stored)[0]
        fields = dict(zip(Program._fields, json.loads(stored[8:position]), strict=True))
        for name in ("instructions", "registers", "code", "data"):
            fields[name], position = stored[position : position + fields[name]], position + fields[name]
        for name in ("inputs", "outputs"):
            fields[name] = [Port(port, declared, Slot(*slot), own) for port, declared, slot, own in fields[name]]
        for name, site in (("launches", LaunchSite), ("checks", CheckSite), ("host_steps", _host_site)):
            fields[name] = {int(at): site(*parts) for at, parts in fields[name].items()}
        fields["caches"] = [CachePort(*cache) for cache in fields["caches"]]
        fields["batch"] = fields["batch"] and BatchPorts(*fields["batch"])
        return Program(**fields)


def _host_site(layers: Layers, function: str, attributes: dict[str, Any], *slots: list[Any]) -> HostSite:
    inputs, outputs = ([Slot(*slot) for slot in side] for side in slots)
    return HostSite(layers, function, attributes, inputs, outputs)
