"""One call of one program in an object file: what `runtime.executable` does, in generated code."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from tensorglass.backends.cpu.aot import memory
from tensorglass.backends.cpu.aot.records import (
    UNUSUAL,
    AxisField,
    ModelField,
    PortField,
    ProgramField,
    Result,
    SiteField,
    TensorField,
)
from tensorglass.backends.cpu.aot.routines import I64, Record, Routine
from tensorglass.backends.cpu.llvm.values import Index, Val
from tensorglass.ir.dims import INT64_MAX, MAX_SIZE
from tensorglass.ir.dtypes import DType
from tensorglass.runtime import abi
from tensorglass.runtime.abi import Register, Status

_NO_ROOM = "there is no room for %lld more bytes; use smaller inputs"
_WRONG_SIZE = "%s can't have the size %lld on axis %lld"


class CallRoutines(NamedTuple):
    """The routines for a model with this many inputs and outputs, whose tensors have room for `max_rank` sizes."""

    input_count: int
    output_count: int
    max_rank: int

    def run_program(self, f: Routine, model: Val, program: Val, registers: Val, inputs: Val, outputs: Val) -> Index:
        m, p, r = Record(model), Record(program), Record(registers)
        f.attempt(self.take_sizes, model, program, registers, inputs)
        f.attempt(self.take_data, model, program, registers, inputs)
        with f.when(m[ModelField.SIZED].differs(registers)):
            f.attempt(execute, model, program, registers, 0, p[ProgramField.BODY] - 1, 1)
            m[ModelField.SIZED] = registers

        def home(position: Index, port: Record) -> Val:
            place, nbytes = Record(m[ModelField.OUTPUTS]).at(2 * position), f.invoke(bytes_of, port.address, registers)
            has_room, title = f.invoke(memory.reserve, model, place, nbytes, 0), f.table(port[PortField.TITLE])
            f.fail_if(has_room.equals(0), model, Result.NO_MEMORY, f"%s: {_NO_ROOM}", title, nbytes)
            return Record(place)[0]

        with f.each(f.table(p[ProgramField.OUTPUTS]), self.output_count, PortField.SIZE) as (position, port):
            with f.when(port[PortField.IN_PLACE].differs(0)):
                r[port[PortField.ADDRESS]] = home(position, port)
        f.attempt(execute, model, program, registers, p[ProgramField.BODY], p[ProgramField.END], 1)
        with f.each(f.table(p[ProgramField.OUTPUTS]), self.output_count, PortField.SIZE) as (position, port):
            address, nbytes = home(position, port), f.invoke(bytes_of, port.address, registers)
            with f.when(port[PortField.IN_PLACE].equals(0) & (nbytes > 0)):
                f.invoke("memcpy", address, r[port[PortField.ADDRESS]], nbytes)
        f.invoke(self.describe_outputs, program, registers, outputs, m[ModelField.OUTPUTS])
        # The next call writes elsewhere, so that these outputs can be its inputs.
        m[ModelField.OUTPUTS], m[ModelField.EARLIER_OUTPUTS] = m[ModelField.EARLIER_OUTPUTS], m[ModelField.OUTPUTS]
        return Result.OK

    def size_program(self, f: Routine, model: Val, program: Val, registers: Val, inputs: Val, outputs: Val) -> Index:
        f.attempt(self.take_sizes, model, program, registers, inputs)
        with f.when(Record(model)[ModelField.SIZED].differs(registers)):
            f.attempt(execute, model, program, registers, 0, Record(program)[ProgramField.BODY] - 1, 0)
        return f.invoke(self.describe_outputs, program, registers, outputs, 0)

    def take_sizes(self, f: Routine, model: Val, program: Val, registers: Val, inputs: Val) -> Index:
        r = Record(registers)
        with self._tensors(f, program, ProgramField.INPUTS, inputs) as (_, port, tensor):
            title, rank = f.table(port[PortField.TITLE]), tensor[TensorField.RANK]
            f.fail_if(
                rank.differs(port[PortField.RANK]), model, Result.BAD_INPUT, "%s can't have rank %lld", title, rank
            )
            with _axes(f, port) as (at, axis):
                size, is_open = tensor[TensorField.SHAPE + at], axis[AxisField.IS_OPEN].differs(0)
                with f.when(size.differs(r[axis[AxisField.REGISTER]])):
                    is_wrong = ~is_open | (size < 0) | (size > MAX_SIZE)
                    f.fail_if(is_wrong, model, Result.BAD_INPUT, _WRONG_SIZE, title, size, at)
                    r[axis[AxisField.REGISTER]], Record(model)[ModelField.SIZED] = size, 0
        # Axes that are named alike share a register, which now has the size of the last of them.
        with self._tensors(f, program, ProgramField.INPUTS, inputs) as (_, port, tensor), _axes(f, port) as (at, axis):
            size, other = tensor[TensorField.SHAPE + at], r[axis[AxisField.REGISTER]]
            title = f.table(port[PortField.TITLE])
            message = f"{_WRONG_SIZE}, as an axis of the same name has %lld"
            f.fail_if(size.differs(other), model, UNUSUAL, message, title, size, at, other)
        return Result.OK

    def take_data(self, f: Routine, model: Val, program: Val, registers: Val, inputs: Val) -> Index:
        r = Record(registers)
        with self._tensors(f, program, ProgramField.INPUTS, inputs) as (_, port, tensor):
            data, given = tensor[TensorField.DATA], tensor[TensorField.BYTES]
            needed = f.invoke(bytes_of, port.address, registers)
            title, is_initial = f.table(port[PortField.TITLE]), data.equals(0) & (port[PortField.INITIAL] >= 0)
            with f.when(~is_initial):
                message = "%s needs %lld bytes for its shape, but has %llu"
                f.fail_if(given.differs(needed), model, Result.BAD_INPUT, message, title, needed, given)
                f.fail_if(data.equals(0) & (needed > 0), model, Result.BAD_INPUT, "%s has no data", title)
            r[port[PortField.ADDRESS]] = f.select(is_initial, r[Register.WEIGHTS] + port[PortField.INITIAL], data)
        return Result.OK

    def describe_outputs(self, f: Routine, program: Val, registers: Val, outputs: Val, homes: Val) -> Index:
        """`homes` is 0 if the program has not run."""
        with self._tensors(f, program, ProgramField.OUTPUTS, outputs) as (position, port, tensor):
            f.invoke("memset", tensor.address, 0, 8 * (TensorField.SHAPE + self.max_rank))
            tensor[TensorField.RANK] = port[PortField.RANK]
            tensor[TensorField.BYTES] = f.invoke(bytes_of, port.address, registers)
            with f.when(homes.differs(0)):
                tensor[TensorField.DATA] = Record(homes)[2 * position]
            with _axes(f, port) as (at, axis):
                tensor[TensorField.SHAPE + at] = Record(registers)[axis[AxisField.REGISTER]]
                with f.when(homes.equals(0) & axis[AxisField.IS_OPEN].differs(0)):
                    tensor[TensorField.SHAPE + at], tensor[TensorField.BYTES] = -1, 0
        return Result.OK

    @contextmanager
    def _tensors(
        self, f: Routine, program: Val, side: ProgramField, array: Val
    ) -> Iterator[tuple[Index, Record, Record]]:
        count = self.input_count if side is ProgramField.INPUTS else self.output_count
        with f.each(f.table(Record(program)[side]), count, PortField.SIZE) as (position, port):
            yield position, port, Record(Record(array).at(position * (TensorField.SHAPE + self.max_rank)))


def _axes(f: Routine, port: Record) -> AbstractContextManager[tuple[Index, Record]]:
    return f.each(f.table(port[PortField.AXES]), port[PortField.RANK], AxisField.SIZE)


def bytes_of(f: Routine, port: Val, registers: Val) -> Index:
    """The largest int64, if it is more than that."""
    total = f.variable(Record(port)[PortField.ITEM_BYTES])
    with _axes(f, Record(port)) as (_, axis):
        size = Record(registers)[axis[AxisField.REGISTER]]
        total.value = f.select(total.value > INT64_MAX // f.maximum(size, 1), INT64_MAX, total.value * size)
    return total.value


def execute(f: Routine, model: Val, program: Val, registers: Val, start: Val, end: Val, allocates: Val) -> Index:
    r = Record(registers)
    r[Register.PC] = start
    with f.forever():
        status = f.call(f.library.symbol("machine"), [registers.as_pointer(I64)], I64)
        at = r[Register.PC]
        f.return_if(at.equals(end), Result.OK)
        with f.when(status.equals(Status.NEEDS_MEMORY)):
            words = r[Register.INSTRUCTIONS].as_pointer(DType.I32) + at * abi.INSTRUCTION_WORDS
            block, size, keep = ((words + operand).load().to(I64) for operand in (1, 2, 3))
            r[Register.PC] = at + 1
            with f.when(allocates.differs(0)):
                with f.when(f.invoke(memory.reserve, model, r.at(block), r[size], keep).equals(0)):
                    f.invoke(blame, model, program, at)
                    f.fail_if(True, model, Result.NO_MEMORY, _NO_ROOM, r[size])
        with f.when(status.differs(Status.NEEDS_MEMORY) & status.differs(Status.PAUSED)):
            f.finish(f.invoke(explain_stop, model, f.invoke(blame, model, program, at), registers, status))
    return Result.OK


def blame(f: Routine, model: Val, program: Val, at: Val) -> Index:
    """Starts the message with the layers that an instruction works for, and returns their site."""
    site = f.variable(f.table(Record(program)[ProgramField.SITES]))
    with f.forever() as leave_if:
        leave_if(Record(site.value)[SiteField.INSTRUCTION] >= at)
        site.value += 8 * SiteField.SIZE
    f.say(model, "%s: ", f.table(Record(site.value)[SiteField.LAYERS]))
    return site.value


def explain_stop(f: Routine, model: Val, site: Val, registers: Val, status: Val) -> Index:
    r = Record(registers)
    f.fail_if(status.equals(Status.OVERFLOW), model, Result.RUN_FAILED, abi.OVERFLOW_MESSAGE)
    with f.when(status.equals(Status.FAULT)):
        fault, r[Register.FAULT] = r[Register.FAULT], 0
        for kind, message in abi.UNUSUAL_VALUES.items():
            f.fail_if(fault.equals(kind), model, UNUSUAL, message)
        bad_index = abi.BAD_INDEX_MESSAGE.format("%lld", "%lld")
        f.fail_if(True, model, Result.RUN_FAILED, bad_index, r[Register.FAULT_VALUE], r[Register.FAULT_LIMIT])
    part = f.variable(f.table(Record(site)[SiteField.MESSAGE]))
    with f.forever() as leave_if:
        text, register = Record(part.value)[0], Record(part.value)[1]
        f.say(model, "%s", f.table(text))
        leave_if(register < 0)
        f.say(model, "%lld", r[register])
        part.value += 16
    return Record(site)[SiteField.RESULT]
