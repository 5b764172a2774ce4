"""Ahead-of-time output: an object file, its weights and a C header, for a program that has no Python."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tensorglass.backends.cpu.aot.calls import CallRoutines
from tensorglass.backends.cpu.aot.header import BANNER, identifier, write_header
from tensorglass.backends.cpu.aot.interface import Interface
from tensorglass.backends.cpu.aot.libc import Libc
from tensorglass.backends.cpu.aot.posix import Android, Apple, Linux
from tensorglass.backends.cpu.aot.programs import Programs
from tensorglass.backends.cpu.aot.records import MAGIC, WEIGHTS_HEADER_BYTES
from tensorglass.backends.cpu.aot.routines import Library
from tensorglass.backends.cpu.aot.windows import Windows
from tensorglass.backends.cpu.isa import INSTRUCTION_SETS
from tensorglass.backends.cpu.llvm import codegen
from tensorglass.backends.cpu.machine import runtime_sources
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import TensorSpec
from tensorglass.runtime.host import Cpu
from tensorglass.schedule.steps import Schedule
from tensorglass.systems.interface import SystemName

FIRST_BYTES = {".weights": MAGIC, ".h": BANNER.encode()}
"""How each file that goes beside the object file starts, by its suffix."""

_LIBCS: Mapping[SystemName, Libc] = {
    "linux": Linux(),
    "android": Android(),
    "windows": Windows(),
    **dict.fromkeys(("macos", "ios", "ios-simulator"), Apple()),
}


class BuiltObject(NamedTuple):
    contents: Sequence[Sequence[bytes | memoryview]]
    """The chunks of the object file, of the weights and of the header."""
    prefix: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]


def build_object(
    name: str,
    cpu: Cpu,
    system: SystemName,
    schedules: Sequence[Schedule],
    initial: Mapping[str, Array],
    updated: Mapping[str, str],
    threads: int | None,
) -> BuiltObject:
    """For each input that is a state buffer, `initial` has its first value and `updated` the output with its next."""
    isa, library = INSTRUCTION_SETS[cpu.instruction_set], Library(f"tg_{identifier(name) or 'model'}", _LIBCS[system])
    programs = Programs(library, schedules, initial)
    inputs, outputs, weights = programs.inputs, programs.outputs, programs.weights.data
    weights_header = (MAGIC + hashlib.sha256(weights).digest()).ljust(WEIGHTS_HEADER_BYTES, b"\0")
    weights_bytes = len(weights_header) + len(weights)
    max_rank = max([1, *(len(spec.shape or ()) for spec in (*inputs, *outputs))])

    for symbol, source in zip(("machine", "worker"), runtime_sources(isa), strict=True):
        library.add(symbol, source)
    calls = CallRoutines(len(inputs), len(outputs), max_rank)
    Interface(calls, programs.offset, programs.count, weights_header, weights_bytes, threads).export(library)
    code = codegen.compile_object(library.source(), isa, system)

    machine = f"{isa.architecture} {system} with {cpu.instruction_set}"
    header = write_header(
        library.prefix, machine, library.libc.link_advice, inputs, outputs, updated, max_rank, threads
    )
    return BuiltObject([[code], [weights_header, weights], [header.encode()]], library.prefix, inputs, outputs)
