"""Assembles schedules into an object file's kernels and tables, and their constants into its weights."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np

from tensorglass.backends.cpu.aot.records import UNUSUAL, Result
from tensorglass.backends.cpu.aot.routines import Library
from tensorglass.backends.cpu.aot.tables import Tables
from tensorglass.ir import dims
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import TensorSpec
from tensorglass.runtime.abi import INSTRUCTION_WORDS, Opcode, Register
from tensorglass.runtime.program import CheckSite, Port, Program, describe_layers
from tensorglass.schedule.assembler import Assembler, layers_of
from tensorglass.schedule.constants import lay_out
from tensorglass.schedule.steps import Schedule
from tensorglass.schedule.tensors import Buffer

_LONGEST_NAME = 200


class Programs:
    """The schedules of one model, which share kernels and weights."""

    def __init__(self, library: Library, plans: Sequence[Schedule], initial: Mapping[str, Array]) -> None:
        """`initial` has the first value of each input that is a state buffer."""
        self._tables = library.tables
        names = {source: name for plan in plans for source, name in plan.kernels().items()}
        numbers = {source: number for number, source in enumerate(names)}
        self._symbols = [
            library.add(f"kernel{number}_{re.sub('[^A-Za-z0-9]+', '_', name)}", source)
            for number, (source, name) in enumerate(names.items())
        ]

        self._initial = {name: Buffer(data.nbytes, "constant", data) for name, data in initial.items()}
        constants = {buffer: data for plan in plans for buffer, data in plan.constants().items()}
        self.weights, self._offsets = lay_out(constants | {self._initial[name]: x for name, x in initial.items()})

        places = {buffer: (Register.WEIGHTS, offset) for buffer, offset in self._offsets.items()}
        programs = [Assembler(plan, numbers, places).assemble() for plan in plans]
        self.inputs = tuple(port.spec for port in programs[0].inputs)
        self.outputs = tuple(port.spec for port in programs[0].outputs)
        distinct = {(p.instructions, p.registers): (plan, p) for plan, p in zip(plans, programs, strict=True)}
        self.count = len(distinct)
        self.offset = self._tables.words([word for pair in distinct.values() for word in self._program(*pair)])

    def _program(self, plan: Schedule, program: Program) -> list[int]:
        """In the order of `records.ProgramField`."""
        tables, code, registers = self._tables, program.instructions, program.registers
        instructions = np.frombuffer(code, np.int32).reshape(-1, INSTRUCTION_WORDS).tolist()
        kernels = {
            4 * (at * INSTRUCTION_WORDS + 1): self._symbols[number]
            for at, (opcode, number, *_) in enumerate(instructions)
            if opcode in (Opcode.LAUNCH, Opcode.LOCATE)
        }
        end = len(instructions) - 1
        given = dims.symbols(*plan.given_sizes())
        inputs, outputs = [], []
        for port, spec in zip(program.inputs, self.inputs, strict=True):
            is_open = [isinstance(size, str) for size in port.declared]
            initial = self._offsets[self._initial[port.name]] if port.name in self._initial else -1
            inputs += _port(tables, "input", spec, port, is_open, initial)
        for port, spec, (_, tensor) in zip(program.outputs, self.outputs, plan.outputs, strict=True):
            outputs += _port(tables, "output", spec, port, [not dims.symbols(s) <= given for s in tensor.shape])
        return [
            *(tables.add(code, kernels), tables.add(registers), len(registers), program.body, end),
            *map(tables.words, (inputs, outputs, _sites(tables, plan, program, end))),
        ]


def _port(
    tables: Tables, side: str, spec: TensorSpec, port: Port, is_open: Sequence[bool], initial: int = -1
) -> list[int]:
    """In the order of `records.PortField`."""
    title = tables.text(f"{side} {spec.name[:_LONGEST_NAME]!r} of {spec.describe()[:_LONGEST_NAME]}")
    axes = tables.words(word for axis in zip(port.slot.shape, is_open, strict=True) for word in axis)
    return [title, spec.element.itemsize, len(is_open), axes, port.slot.address, port.in_place, initial]


def _sites(tables: Tables, plan: Schedule, program: Program, end: int) -> list[int]:
    """In the order of `records.SiteField`. The preamble plans memory for all layers, so errors name the largest."""
    largest = max(plan.launches(), key=lambda launch: dims.estimate(launch.result.buffer.nbytes), default=None)
    whole = "the model"
    if largest and (layers := layers_of(largest.provenance)):
        whole += f", which is at its largest in {describe_layers(layers, _LONGEST_NAME)}"
    sites = {at: [tables.text(whole), 0, 0] for at in (program.body - 1, end)}
    for at, launch in program.launches.items():
        sites[at] = [tables.text(describe_layers(launch.layers, _LONGEST_NAME)), 0, 0]
    for at, check in program.checks.items():
        result = UNUSUAL if check.kind == "assumption" else Result.RUN_FAILED
        where = tables.text(describe_layers(check.layers, _LONGEST_NAME))
        sites[at] = [where, _message(tables, check, program.inputs), result]
    return [word for at in sorted(sites) for word in (at, *sites[at])]


def _message(tables: Tables, site: CheckSite, inputs: Sequence[Port]) -> int:
    def shape(registers: Sequence[int]) -> list[str | int]:
        return ["[", *[part for register in registers for part in (", ", register)][1:], "]"]

    first, *rest = site.message.split("{}", len(site.details))
    parts: list[str | int] = [first]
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
            text += part
    return tables.words([*words, tables.text(text), -1])
