"""The functions that an object file exports. `header.py` declares them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensorglass.backends.cpu.aot import memory, threads
from tensorglass.backends.cpu.aot.calls import CallRoutines
from tensorglass.backends.cpu.aot.records import MAGIC, UNUSUAL, WEIGHTS_HEADER_BYTES, ModelField, ProgramField, Result
from tensorglass.backends.cpu.aot.routines import I64, Library, Record, Routine
from tensorglass.backends.cpu.llvm.values import Index, Val
from tensorglass.ir.dtypes import DType
from tensorglass.runtime.abi import Register, ThreadField
from tensorglass.runtime.host import MAX_THREADS

_SEED_MASK = 2**56 - 1


class Interface(NamedTuple):
    calls: CallRoutines
    programs: int
    """The offset of the programs in the tables. Each is tried if the call breaks an assumption of the one before."""
    program_count: int
    weights_header: bytes
    weights_bytes: int
    default_threads: int | None

    def export(self, library: Library) -> None:
        for body in (self.create, self.create_from_memory, self.output_shapes, self.run, error, destroy):
            library.write(body, exported=True)

    def create(self, f: Routine, handle: Val, path: Val, thread_count: Val) -> Index:
        return _created(f, handle, lambda model: f.invoke(self.open_weights, model, path, thread_count))

    def create_from_memory(self, f: Routine, handle: Val, weights: Val, nbytes: Val, thread_count: Val) -> Index:
        return _created(f, handle, lambda model: f.invoke(self.start, model, weights, nbytes, thread_count))

    def open_weights(self, f: Routine, model: Val, path: Val, thread_count: Val) -> Index:
        f.fail_if(path.equals(0), model, Result.BAD_WEIGHTS, "the path of the weights is null")
        mapping, mapped_bytes, nbytes = f.libc.map_file(f, model, path, self.weights_bytes)
        Record(model)[ModelField.MAPPING], Record(model)[ModelField.MAPPING_BYTES] = mapping, mapped_bytes
        f.libc.prefer_huge_pages(f, mapping, mapped_bytes)
        return f.invoke(self.start, model, mapping, nbytes, thread_count)

    def start(self, f: Routine, model: Val, weights: Val, nbytes: Val, thread_count: Val) -> Index:
        m, asked = Record(model), thread_count.to(DType.I32).to(I64)
        self._check_weights(f, model, weights, nbytes)
        message = f"threads must be from 0 to {MAX_THREADS}, not %lld"
        f.fail_if((asked < 0) | (asked > MAX_THREADS), model, Result.BAD_INPUT, message, asked)
        usual = self.default_threads or f.minimum(f.libc.default_threads(f), MAX_THREADS)
        f.attempt(threads.start_pool, model, f.select(asked > 0, asked, usual))
        m[ModelField.ALLOWANCE] = memory.memory_limit(f)
        m[ModelField.TICKS] = f.libc.seed(f) & _SEED_MASK

        def allocated(size: Index) -> Val:
            address = f.invoke(memory.allocate, model, size)
            f.fail_if(address.equals(0), model, Result.NO_MEMORY, "there is no memory for the model")
            return f.invoke("memset", address, 0, size)

        for field in (ModelField.OUTPUTS, ModelField.EARLIER_OUTPUTS):
            m[field] = allocated(16 * self.calls.output_count)
        with f.each(f.table(self.programs), self.program_count, ProgramField.SIZE) as (index, program):
            r, pool = Record(allocated(program[ProgramField.REGISTER_BYTES])), threads.pool_of(model)
            f.invoke(
                "memcpy", r.address, f.table(program[ProgramField.REGISTERS]), program[ProgramField.REGISTER_BYTES]
            )
            m[ModelField.REGISTERS + index] = r[Register.FRAME] = r.address
            r[Register.INSTRUCTIONS], r[Register.CODE] = f.table(program[ProgramField.INSTRUCTIONS]), f.table(0)
            r[Register.WEIGHTS], r[Register.TICKS] = weights + WEIGHTS_HEADER_BYTES, m.at(ModelField.TICKS)
            r[Register.POOL], r[Register.SCRATCH] = pool.address, threads.thread_of(pool, 0)[ThreadField.SCRATCH]
        return Result.OK

    def _check_weights(self, f: Routine, model: Val, weights: Val, nbytes: Val) -> None:
        expected = f.table(f.library.tables.add(self.weights_header))

        def refuse_if_unlike(length: int, message: str) -> None:
            is_unlike = f.invoke_for_int("memcmp", weights, expected, f.minimum(nbytes, length)).differs(0)
            f.fail_if(is_unlike, model, Result.BAD_WEIGHTS, message)

        f.fail_if(weights.equals(0) | (nbytes <= 0), model, Result.BAD_WEIGHTS, "the weights are empty")
        refuse_if_unlike(len(MAGIC), "these are not tensorglass weights")
        refuse_if_unlike(WEIGHTS_HEADER_BYTES, "the weights are of another build; use those written with this object")
        message = f"the weights have %lld bytes, but were written with {self.weights_bytes}; copy them again"
        f.fail_if(nbytes.differs(self.weights_bytes), model, Result.BAD_WEIGHTS, message, nbytes)

    def run(self, f: Routine, model: Val, inputs: Val, outputs: Val) -> Index:
        return self._call(f, self.calls.run_program, 0, model, inputs, outputs)

    def output_shapes(self, f: Routine, model: Val, inputs: Val, outputs: Val) -> Index:
        """Only the last program's sizes hold whatever the data is."""
        return self._call(f, self.calls.size_program, self.program_count - 1, model, inputs, outputs)

    def _call(self, f: Routine, body: Callable[..., Index], first: int, model: Val, inputs: Val, outputs: Val) -> Index:
        m = Record(model)
        f.return_if(model.equals(0), Result.NO_MEMORY)
        f.return_if(m[ModelField.CREATED].differs(Result.OK), m[ModelField.CREATED])
        f.forget_message(model)
        is_null = outputs.equals(0) | inputs.equals(0) if self.calls.input_count else outputs.equals(0)
        f.fail_if(is_null, model, Result.BAD_INPUT, "the array of inputs or of outputs is null")
        for index in range(first, self.program_count):
            f.forget_message(model)
            program = f.table(self.programs + 8 * ProgramField.SIZE * index)
            result = f.invoke(body, model, program, m[ModelField.REGISTERS + index], inputs, outputs)
            f.return_if(result.differs(UNUSUAL), result)
        return Result.BAD_INPUT


def _created(f: Routine, handle: Val, start: Callable[[Val], Val]) -> Index:
    f.return_if(handle.equals(0), Result.BAD_INPUT)
    Record(handle)[0] = model = f.invoke("calloc", ModelField.SIZE, 8)
    f.return_if(model.equals(0), Result.NO_MEMORY)
    Record(model)[ModelField.CREATED] = result = start(model)
    return result


def error(f: Routine, model: Val) -> Index:
    return f.select(model.equals(0), f.text("there is no model"), Record(model).at(ModelField.MESSAGE))


def destroy(f: Routine, model: Val) -> Index:
    m = Record(model)
    f.return_if(model.equals(0), 0)
    f.invoke(threads.stop_pool, model)
    memory.release_all(f, model)
    with f.when(m[ModelField.MAPPING].differs(0)):
        f.libc.unmap(f, m[ModelField.MAPPING], m[ModelField.MAPPING_BYTES])
    f.invoke("free", model)
    return 0
