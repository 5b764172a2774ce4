"""Assembles schedules into an object file's kernels and tables, and their constants into its weights."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np

from tensorglass.backends.cpu.aot.records import UNUSUAL, Result
from tensorglass.backends.cpu.aot.routines import Library
from tensorglass.backends.cpu.aot.tables import Tables
from tensorglass.ir import dims
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.signature import TensorSpec
from tensorglass.runtime.abi import INSTRUCTION_WORDS, Opcode, Register
from tensorglass.runtime.program import CheckSite, Layers, Port
from tensorglass.schedule.assembler import Assembler
from tensorglass.schedule.planner import plan_memory
from tensorglass.schedule.programs import lay_out
from tensorglass.schedule.steps import Schedule, buffers_of, walk
from tensorglass.schedule.tensors import Buffer

_SHOWN_LAYERS = 3
_LONGEST_NAME = 200


class Programs:
    """The schedules of one model, which share kernels and weights."""

    def __init__(self, library: Library, plans: Sequence[Schedule], initial: Mapping[str, Array]) -> None:
        """`initial` has the first value of each input that is a state buffer."""
        self._tables = library.tables
        names = {launch.source: launch.name for plan in plans for launch in plan.launches()}
        self._numbers = {source: number for number, source in enumerate(names)}
        self._symbols = [
            library.add(f"kernel{number}_{re.sub('[^A-Za-z0-9]+', '_', name)}", source)
            for number, (source, name) in enumerate(names.items())
        ]

        self._initial = {name: Buffer(data.nbytes, "constant", data) for name, data in initial.items()}
        used = [buffer for plan in plans for step in walk(plan.steps) for buffer in buffers_of(step)]
        constants = {buffer: buffer.data for buffer in (*used, *self._initial.values()) if buffer.data is not None}
        self.weights, self._offsets = lay_out(constants)

        places = {buffer: (Register.WEIGHTS, offset) for buffer, offset in self._offsets.items()}
        assemblers = [Assembler(plan, plan_memory(plan), self._numbers, places) for plan in plans]
        self.inputs = [port.spec for port in assemblers[0].inputs]
        self.outputs = [port.spec for port in assemblers[0].outputs]
        distinct = {(a.instructions(), a.registers()): (plan, a) for plan, a in zip(plans, assemblers, strict=True)}
        self.count = len(distinct)
        self.offset = self._tables.words([word for pair in distinct.values() for word in self._program(*pair)])

    def _program(self, plan: Schedule, assembler: Assembler) -> list[int]:
        """In the order of `records.Program`."""
        tables, code, registers = self._tables, assembler.instructions(), assembler.registers()
        instructions = np.frombuffer(code, np.int32).reshape(-1, INSTRUCTION_WORDS).tolist()
        kernels = {
            4 * (at * INSTRUCTION_WORDS + 1): self._symbols[number]
            for at, (opcode, number, *_) in enumerate(instructions)
            if opcode == Opcode.LAUNCH
        }
        end = len(instructions) - 1
        given = dims.symbols(*(size for tensor in plan.inputs.values() for size in tensor.shape))
        inputs, outputs = [], []
        for port, spec in zip(assembler.inputs, self.inputs, strict=True):
            is_open = [isinstance(size, str) for size in port.declared]
            initial = self._offsets[self._initial[port.name]] if port.name in self._initial else -1
            inputs += _port(tables, "input", spec, port, is_open, initial)
        for port, spec, (_, tensor) in zip(assembler.outputs, self.outputs, plan.outputs, strict=True):
            outputs += _port(tables, "output", spec, port, [not dims.symbols(s) <= given for s in tensor.shape])
        return [
            *(tables.add(code, kernels), tables.add(registers), len(registers), assembler.body, end),
            *map(tables.words, (inputs, outputs, _sites(tables, plan, assembler, end))),
        ]


def _port(
    tables: Tables, side: str, spec: TensorSpec, port: Port, is_open: Sequence[bool], initial: int = -1
) -> list[int]:
    """In the order of `records.Port`."""
    title = tables.text(f"{side} {spec.name[:_LONGEST_NAME]!r} of {spec.describe()[:_LONGEST_NAME]}")
    axes = tables.words(word for axis in zip(port.slot.shape, is_open, strict=True) for word in axis)
    itemsize = DType.named(port.slot.dtype).itemsize
    return [title, itemsize, len(is_open), axes, port.slot.address, port.in_place, initial]


def _sites(tables: Tables, plan: Schedule, assembler: Assembler, end: int) -> list[int]:
    """In the order of `records.Site`. The preamble plans the memory of all layers, so the largest is blamed for it."""
    largest = max(plan.launches(), key=lambda launch: dims.estimate(launch.result.buffer.nbytes), default=None)
    layers = [(layer.name, layer.op_type) for layer in largest.provenance] if largest else []
    whole = tables.text(f"the model, which is at its largest in {_describe(layers)}" if layers else "the model")
    sites = {at: [whole, 0, 0] for at in (assembler.body - 1, end)}
    for at, site in assembler.sites().items():
        sites[at] = [tables.text(_describe(getattr(site, "layers", ()))), 0, 0]
        if isinstance(site, CheckSite):
            result = UNUSUAL if site.kind == "assumption" else Result.RUN_FAILED
            sites[at][1:] = _message(tables, site, assembler.inputs), result
    return [word for at in sorted(sites) for word in (at, *sites[at])]


def _message(tables: Tables, site: CheckSite, inputs: Sequence[Port]) -> int:
    def shape(registers: Sequence[int | None]) -> list[str | int | None]:
        return ["[", *[part for register in registers for part in (", ", register)][1:], "]"]

    first, *rest = site.message.split("{}", len(site.details))
    parts: list[str | int | None] = [first]
    for detail, text in zip(site.details, rest, strict=False):
        parts += [*(shape(detail) if isinstance(detail, Sequence) else [detail]), text]
    for port in inputs:
        if set(port.declared) & set(site.symbols):
            parts += [f"; input {port.name[:_LONGEST_NAME]!r} has the shape ", *shape(port.slot.shape)]
    words, text = [], ""
    for part in parts:
        if isinstance(part, int):
            words += [tables.text(text), part]
            text = ""
        else:
            text += "?" if part is None else part
    return tables.words([*words, tables.text(text), -1])


def _describe(layers: Layers) -> str:
    shown = (f"{op_type} node {name[:_LONGEST_NAME]!r}" for name, op_type in layers[-_SHOWN_LAYERS:])
    return ", ".join(shown) or "the model"
