"""Turns a schedule into instructions for the runtime's machine. See `runtime.abi`.

Whatever depends only on the inputs' shapes is computed in a preamble, which runs when those change. So for most models
the body is nothing but launches.
"""

from __future__ import annotations

import functools
import itertools
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from tensorglass.errors import UnsupportedError
from tensorglass.ir import dims, ops
from tensorglass.ir.dims import Atom, Dim, Shape
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Provenance
from tensorglass.runtime.abi import INSTRUCTION_WORDS, Opcode, Register
from tensorglass.runtime.program import (
    BatchPorts,
    CachePort,
    CheckSite,
    HostSite,
    LaunchSite,
    Layers,
    Port,
    Program,
    Slot,
    TapSite,
)
from tensorglass.schedule.planner import plan_memory
from tensorglass.schedule.steps import (
    Address,
    Assign,
    Batching,
    Branch,
    Chain,
    CheckSizes,
    HandOver,
    HostCall,
    Launch,
    Part,
    ReadSizes,
    Repeat,
    Schedule,
    Step,
    Swap,
    Tap,
)
from tensorglass.schedule.tensors import Buffer, MemoryBlock, Tensor

_Site = LaunchSite | CheckSite | HostSite | TapSite
SiteT = TypeVar("SiteT")


class _Instruction:
    def __init__(self, opcode: Opcode, *operands: int, site: _Site | None = None) -> None:
        self.words = [opcode, *operands, *[0] * (INSTRUCTION_WORDS - 1 - len(operands))]
        self.site = site
        self.jumps_past: _Instruction | None = None


class Assembler:
    def __init__(
        self, plan: Schedule, kernels: Mapping[str, int], constants: Mapping[Buffer, tuple[Register, int]]
    ) -> None:
        """`kernels` has each source's entry, and `constants` the base and offset of each constant."""
        self._plan, self._memory, self._kernels, self._constants = plan, plan_memory(plan), kernels, constants
        self._registers = [0] * Register.FIRST_FREE
        self._early = {int(Register.WEIGHTS), int(Register.DATA), int(Register.FRAME), int(Register.TICKS)}
        """The registers that have their final values by the end of the preamble."""
        self._numbers: dict[int, int] = {}
        self._symbols: dict[Atom, int] = {}
        self._places: dict[Buffer | MemoryBlock, int] = {}
        self._computed: ChainMap[object, int] = ChainMap()
        self._preamble: list[_Instruction] = []
        self._body: list[_Instruction] = []

    def assemble(self) -> Program:
        """It has no code, symbols or data yet. Call this only once."""
        plan, memory = self._plan, self._memory
        self._early.update(map(self._symbol, plan.given_sizes()))
        # Sizes are checked before any memory is asked for. What follows an assumption about data holds only if it does.
        checks = [step for step in plan.steps if isinstance(step, CheckSizes)]
        sure = itertools.takewhile(lambda s: s.op.kind != "assumption" or self._is_early(s.op.condition), checks)
        early = {id(step): step for step in sure if self._is_early(step.op.condition)}
        for step in early.values():
            self._check(CheckSizes(self._without_late_details(step.op), step.provenance), self._preamble)
        for symbol, definition in memory.definitions:
            self._symbols[_atom(symbol)] = self._dim(definition)
        self._arena = self._new(2)
        self._early.add(self._arena)
        self._preamble.append(_Instruction(Opcode.RESERVE, self._arena, self._dim(memory.arena_bytes)))

        self._batch = plan.batching and self._batch_ports(plan.batching)
        self._steps([step for step in plan.steps if id(step) not in early])
        inputs = [self._port(name, tensor) for name, tensor in plan.inputs.items()]
        outputs = [self._port(name, tensor) for name, tensor in plan.outputs]
        caches = [
            CachePort(past, present, axis, _declared(grown), self._symbol(length), self._dim(grown[axis]))
            for past, present, axis, length, grown in plan.caches
        ]

        instructions = [*self._preamble, _Instruction(Opcode.YIELD), *self._body, _Instruction(Opcode.YIELD)]
        positions = {instruction: at for at, instruction in enumerate(instructions)}
        for instruction in instructions:
            if instruction.jumps_past:
                instruction.words[2] = positions[instruction.jumps_past] + 1

        def sites(kind: type[SiteT]) -> dict[int, SiteT]:
            return {at: instruction.site for instruction, at in positions.items() if isinstance(instruction.site, kind)}

        return Program(
            inputs,
            outputs,
            caches,
            body=len(self._preamble) + 1,
            launches=sites(LaunchSite),
            checks=sites(CheckSite),
            host_steps=sites(HostSite),
            taps=sites(TapSite),
            instructions=np.array([instruction.words for instruction in instructions], np.int32).tobytes(),
            registers=np.array(self._registers, np.int64).tobytes(),
            batch=self._batch,
        )

    def _batch_ports(self, batching: Batching) -> BatchPorts:
        shapes = enumerate(tensor.shape for tensor in self._plan.inputs.values())
        axes = {size: (position, axis) for position, shape in shapes for axis, size in enumerate(shape)}
        terms = (term for rows in batching.rows for term in dims.terms(rows.own))
        counts = [(scale, [axes[factor.dim] for factor in factors]) for factors, scale in terms]
        symbols = list(map(self._symbol, batching.symbols))
        return BatchPorts(counts, symbols, self._new(2), self._dim(self._memory.batch_bytes), self._new())

    def _new(self, count: int = 1) -> int:
        self._registers += [0] * count
        return len(self._registers) - count

    def _number(self, number: int) -> int:
        if not dims.INT64_MIN <= number <= dims.INT64_MAX:
            raise UnsupportedError(f"the size arithmetic needs the number {number}, which does not fit in 64 bits")
        if number not in self._numbers:
            self._numbers[number] = register = self._new()
            self._registers[register] = number
            self._early.add(register)
        return self._numbers[number]

    def _symbol(self, symbol: Dim) -> int:
        if _atom(symbol) not in self._symbols:
            self._symbols[_atom(symbol)] = self._new()
        return self._symbols[_atom(symbol)]

    def _is_early(self, dim: Dim) -> bool:
        return all(self._symbols.get(symbol) in self._early for symbol in dims.symbols(dim))

    def _without_late_details(self, check: ops.Check) -> ops.Check:
        """Sizes that come from data are not known in the preamble, so its messages give their expressions."""
        if all(self._is_early(symbol.dim) for symbol in check.symbols()):
            return check
        return ops.Check(check.condition, check.describe(), (), check.kind)

    def _emit(self, opcode: Opcode, target: int, *operands: int) -> int:
        """Arithmetic, hoisted into the preamble if it can be."""
        is_early = all(operand in self._early for operand in operands)
        (self._preamble if is_early else self._body).append(_Instruction(opcode, target, *operands))
        if is_early:
            self._early.add(target)
        return target

    def _compute(self, opcode: Opcode, *operands: int) -> int:
        key = (opcode, *operands)
        if key not in self._computed:
            register = self._emit(opcode, self._new(), *operands)
            self._computed.maps[-1 if register in self._early else 0][key] = register
        return self._computed[key]

    def _move(self, target: int, source: int) -> None:
        self._body.append(_Instruction(Opcode.ADD, target, source, self._number(0)))

    def _dim(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return self._number(dim)
        add, multiply = (functools.partial(self._compute, opcode) for opcode in (Opcode.ADD, Opcode.MUL))
        terms = []
        for monomial, coefficient in dim.terms:
            scale = [self._number(coefficient)] if coefficient != 1 or not monomial else []
            terms.append(functools.reduce(multiply, [*map(self._factor, monomial), *scale]))
        return functools.reduce(add, terms)

    def _factor(self, atom: Atom) -> int:
        if not atom.args:
            return self._symbol(atom.dim)
        if atom not in self._computed:
            register = self._function(atom.name, *map(self._dim, atom.args))
            self._computed.maps[-1 if register in self._early else 0][atom] = register
        return self._computed[atom]

    def _function(self, name: str, *args: int) -> int:
        zero, one = self._number(0), self._number(1)
        match name:
            case "is_zero":
                return self._compute(Opcode.SELECT, args[0], zero, one)
            case "is_natural":
                return self._compute(Opcode.AT_MOST, zero, args[0])
            case "broadcast":
                return self._compute(Opcode.SELECT, self._compute(Opcode.ADD, args[0], self._number(-1)), *args)
        return self._compute(Opcode[name.upper()], *args)

    def _place(self, owner: Buffer | MemoryBlock) -> int:
        """A register for an address that the host or a `RESERVE` sets, and one for a capacity."""
        if owner not in self._places:
            self._places[owner] = self._new(2)
        return self._places[owner]

    def _address_parts(self, buffer: Buffer, offset: Dim) -> tuple[int, int]:
        if buffer in self._constants:
            base, start = self._constants[buffer]
            return int(base), self._dim(offset + start)
        if buffer in self._memory.offsets:
            return self._arena, self._dim(offset + self._memory.offsets[buffer])
        if self._batch and buffer in self._memory.batch_offsets:
            return self._batch.arena, self._dim(offset + self._memory.batch_offsets[buffer])
        block = self._memory.blocks.get(buffer) or buffer.block
        if block and buffer not in self._computed:
            self._computed[buffer] = place = self._place(block)
            self._body.append(_Instruction(Opcode.RESERVE, place, self._dim(buffer.nbytes), buffer.grows))
        return self._place(block or buffer), self._dim(offset)

    def _address(self, tensor: Tensor, offset: Dim = 0) -> int:
        parts = self._address_parts(tensor.buffer, (tensor.layout.offset + offset) * tensor.dtype.itemsize)
        return self._emit(Opcode.ADD, self._new(), *parts)

    def _slot(self, tensor: Tensor, address: int) -> Slot:
        return Slot(tensor.dtype.label, address, [self._dim(size) for size in tensor.shape])

    def _port(self, name: str, tensor: Tensor) -> Port:
        slot = self._slot(tensor, self._place(tensor.buffer.block or tensor.buffer))
        return Port(name, _declared(tensor.shape), slot, in_place=tensor.buffer.block is None)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """What is computed inside may not have run, or may be stale, afterwards."""
        self._computed = self._computed.new_child()
        yield
        self._computed = self._computed.parents

    def _jump_if(self, condition: int) -> _Instruction:
        self._body.append(_Instruction(Opcode.JUMP_IF, condition))
        return self._body[-1]

    def _steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Launch():
                    self._launch(step)
                case Chain():
                    self._chain(step)
                case CheckSizes():
                    self._check(step, self._body)
                case ReadSizes(targets, source):
                    load = Opcode.LOAD_BOOL if source.dtype is DType.BOOL else Opcode.LOAD
                    for position, target in enumerate(targets):
                        address = self._address(source, position and position * source.strides[0])
                        self._body.append(_Instruction(load, self._symbol(target), address))
                case Assign(targets, values):
                    self._assign([self._symbol(target) for target in targets], [self._dim(value) for value in values])
                case Swap(a, b):
                    first, second = self._place(a), self._place(b)
                    self._assign([first, first + 1, second, second + 1], [second, second + 1, first, first + 1])
                case HostCall():
                    self._host_call(step)
                case Tap():
                    self._tap(step)
                case HandOver() if self._batch:
                    self._body.append(_Instruction(Opcode.HAND_OVER, self._batch.following))
                case Branch():
                    self._branch(step)
                case Repeat():
                    self._repeat(step)

    def _assign(self, targets: Sequence[int], sources: Sequence[int]) -> None:
        saved = {source: self._new() for source in sources if source in targets}
        for source, copy in saved.items():
            self._move(copy, source)
        for target, source in zip(targets, sources, strict=True):
            self._move(target, saved.get(source, source))

    def _launch(self, step: Launch, parts: Mapping[Part, tuple[int, int]] = {}) -> None:
        site = self._launch_site(step, parts)
        operands = self._kernels[step.source], site.arguments, self._dim(step.tiles), self._dim(step.parallel)
        self._body.append(_Instruction(Opcode.LAUNCH, *operands, site=site))

    def _chain(self, step: Chain) -> None:
        addresses: dict[Part, tuple[int, int]] = {}
        for number, part in enumerate(step.parts):
            assert isinstance(part, Launch)
            site, code = self._launch_site(part, {}), self._new()
            self._body.append(_Instruction(Opcode.LOCATE, self._kernels[part.source], code, site=site))
            addresses[Part(number, "code")] = code, self._number(0)
            addresses[Part(number, "arguments")] = int(Register.FRAME), self._number(8 * site.arguments)
        self._launch(step.driver, addresses)

    def _launch_site(self, step: Launch, parts: Mapping[Part, tuple[int, int]]) -> LaunchSite:
        """Sets its arguments, each to the sum of two registers."""
        first = self._new(2 + len(step.arguments)) + 2
        for target, argument in enumerate(step.arguments, first):
            self._emit(Opcode.ADD, target, *(parts[argument] if isinstance(argument, Part) else self._terms(argument)))
        flops, nbytes = self._dim(step.flops), self._dim(step.bytes)
        return LaunchSite(layers_of(step.provenance), step.name, first, flops, nbytes, step.speculates)

    def _terms(self, argument: Dim | Address | Register) -> tuple[int, int]:
        if isinstance(argument, Address):
            return (self._number(0),) * 2 if argument.buffer.role == "window" else self._address_parts(*argument)
        return int(argument) if isinstance(argument, Register) else self._dim(argument), self._number(0)

    def _check(self, step: CheckSizes, section: list[_Instruction]) -> None:
        op = step.op
        details = [[*map(self._dim, d)] if isinstance(d, tuple) else self._dim(d) for d in op.details]
        site = CheckSite(
            layers_of(step.provenance), op.message, details, sorted(s.name for s in dims.symbols(op.condition)), op.kind
        )
        skip = _Instruction(Opcode.JUMP_IF, self._dim(op.condition))
        skip.jumps_past = _Instruction(Opcode.YIELD, site=site)
        section += [skip, skip.jumps_past]

    def _host_call(self, step: HostCall) -> None:
        inputs = [self._slot(tensor, self._address(tensor)) for tensor in step.inputs]
        outputs = [self._slot(tensor, self._place(tensor.buffer)) for tensor in step.outputs]
        site = HostSite(layers_of(step.provenance), step.op.function, dict(step.op.attributes), inputs, outputs)
        self._body.append(_Instruction(Opcode.YIELD, site=site))

    def _tap(self, step: Tap) -> None:
        tensor = step.tensor
        is_own = tensor.buffer.role not in ("constant", "input") and not tensor.layout.is_broadcast
        site = TapSite(
            step.number, self._slot(tensor, self._address(tensor)), [*map(self._dim, tensor.strides)], is_own
        )
        self._body.append(_Instruction(Opcode.YIELD, site=site))

    def _branch(self, step: Branch) -> None:
        to_true = self._jump_if(self._dim(step.condition))
        with self._scope():
            self._steps(step.if_false)
        to_true.jumps_past = to_end = self._jump_if(self._number(1))
        with self._scope():
            self._steps(step.if_true)
        to_end.jumps_past = self._body[-1]

    def _repeat(self, step: Repeat) -> None:
        index, limit, one = self._symbol(step.counter), self._dim(step.limit), self._number(1)
        self._move(index, self._number(0))
        skip = self._jump_if(self._compute(Opcode.AT_MOST, limit, self._number(0)))
        with self._scope():
            self._steps(step.body)
            self._emit(Opcode.ADD, index, index, one)
            more = self._emit(Opcode.AT_MOST, self._new(), self._emit(Opcode.ADD, self._new(), index, one), limit)
            skip.jumps_past = self._jump_if(self._emit(Opcode.MIN, self._new(), more, self._dim(step.go_on)))
            skip.jumps_past.jumps_past = skip


def _atom(symbol: Dim) -> Atom:
    atom = dims.as_symbol(symbol)
    assert atom, symbol
    return atom


def _declared(shape: Shape) -> list[int | str]:
    """Each size as a number, or as the text of its expression."""
    return [size if isinstance(size, int) else str(size) for size in shape]


def layers_of(provenance: Provenance) -> Layers:
    return [(layer.name, layer.op_type) for layer in provenance]
