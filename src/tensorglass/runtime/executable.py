"""A loaded program. Its code and weights are shared; each running call has a frame of its own."""

from __future__ import annotations

import ctypes
import math
import os
import time
import weakref
from collections.abc import Callable, Container, Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensorglass.errors import InputError, RunError
from tensorglass.ir.dims import format_shape
from tensorglass.ir.dtypes import Array, DType
from tensorglass.runtime import abi, headroom, memory
from tensorglass.runtime.abi import Fault, Register, Status
from tensorglass.runtime.pool import shared_pool
from tensorglass.runtime.program import CheckSite, HostSite, KernelTime, Layers, Program, Slot

_Machine = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
_PC, _POOL = int(Register.PC), int(Register.POOL)
_SHOWN_LAYERS = 3


class AssumptionError(RunError):
    """The program was compiled for the usual case, such as finite numbers or no padding, and this is not it."""


class CapacityError(RunError):
    """A cache has no room for what this run would add to it."""


class Executable:
    def __init__(self, program: Program, weights: Array, threads: int) -> None:
        self.program, self.weights, self.threads = program, weights, threads
        self.code = memory.load_code(program.code, program.imports)
        self.machine = _Machine(memory.address(self.code) + program.machine_offset)
        self.instructions = np.frombuffer(program.instructions, np.int32).reshape(-1, abi.INSTRUCTION_WORDS)
        self.data = memory.allocate(len(program.data))
        self.data[:] = np.frombuffer(program.data, np.uint8)
        self.ticks = np.array([_fresh_seed(), 0], np.uint64)
        self._idle_frames: list[_Frame] = []
        _loaded[id(self)] = self

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Inputs are row-major, and have the program's element types, ranks and fixed sizes."""
        try:
            frame = self._idle_frames.pop()
        except IndexError:
            frame = _Frame(self)
        try:
            outputs = frame.run(self, inputs)
        except (AssumptionError, CapacityError):
            # After any other exception the frame is dropped: it may be half updated, or hold all the memory there is.
            self._idle_frames.append(frame)
            raise
        self._idle_frames.append(frame)
        return outputs

    def trace(self, inputs: Sequence[Array]) -> Iterator[tuple[int, Array]]:
        """Runs up to each tap in turn, and gives its number and a view of its tensor that lasts until the next."""
        return _Frame(self).trace(self, inputs)

    def profile(self, inputs: Sequence[Array], runs: int) -> list[KernelTime]:
        if runs < 1:
            raise InputError(f"runs must be at least 1, not {runs}")
        frame = _Frame(self)
        frame.run(self, inputs)
        frame.registers[Register.PROFILING] = 1
        frame.host_seconds.clear()
        began = time.perf_counter()
        for _ in range(runs):
            frame.run(self, inputs)
        native_seconds = time.perf_counter() - began - sum(frame.host_seconds.values())

        # The processor's clock has no known rate, so the whole native time is shared out in proportion to it.
        registers, launches = frame.registers, self.program.launches
        clocks = sum(registers[site.arguments + abi.PROFILE_CLOCKS] for site in launches.values())
        times = {}
        for at, site in launches.items():
            if calls := -(-registers[site.arguments + abi.PROFILE_CALLS] // runs):
                seconds = registers[site.arguments + abi.PROFILE_CLOCKS] / max(clocks, 1) * native_seconds / runs
                flops, nbytes = registers[site.flops] * calls, registers[site.bytes] * calls
                times[at] = KernelTime(site.kernel, _pairs(site.layers), seconds, calls, flops, nbytes)
        for at, seconds in frame.host_seconds.items():
            step = self.program.host_steps[at]
            times[at] = KernelTime(f"numpy {step.function}", _pairs(step.layers), seconds / runs, 1, 0, 0)
        return [times[at] for at in sorted(times)]


_loaded: weakref.WeakValueDictionary[int, Executable] = weakref.WeakValueDictionary()


def _all_loaded() -> list[Executable]:
    """Other threads may be adding to them."""
    return [executable for reference in _loaded.valuerefs() if (executable := reference())]


def _fresh_seed() -> int:
    return int.from_bytes(os.urandom(7))


def _reseed() -> None:
    for executable in _all_loaded():
        executable.ticks[0] = _fresh_seed()


def _drop_idle_frames() -> None:
    for executable in _all_loaded():
        executable._idle_frames.clear()


os.register_at_fork(after_in_child=_reseed)
headroom.reclaimers.append(_drop_idle_frames)


class _Frame:
    """The registers and the memory of one running call. It remembers the sizes of the last inputs that it saw."""

    def __init__(self, owner: Executable) -> None:
        self._program = program = owner.program
        self._storage = np.frombuffer(program.registers, np.int64).copy()
        self.registers = registers = memoryview(self._storage)  # type: ignore[arg-type]
        self._address = memory.address(self._storage)
        self._scratch = memory.allocate(abi.SCRATCH_BYTES)
        self._blocks: dict[int, Array] = {}
        self._host_results: dict[int, list[Array]] = {}
        self.host_seconds: dict[int, float] = {}
        self._input_shapes: list[tuple[int, ...]] | None = None
        self._input_registers = [port.slot.address for port in program.inputs]
        self._outputs: list[tuple[int, tuple[int, ...], np.dtype[np.generic]]] = []
        self._new_output: Callable[[tuple[int, ...], np.dtype[np.generic]], Array] = np.empty
        self._late_outputs = [(i, port.slot) for i, port in enumerate(program.outputs) if not port.in_place]
        self._end = len(owner.instructions) - 1
        registers[Register.FRAME] = self._address
        for register, block in (
            (Register.INSTRUCTIONS, owner.instructions),
            (Register.CODE, owner.code),
            (Register.WEIGHTS, owner.weights),
            (Register.DATA, owner.data),
            (Register.TICKS, owner.ticks),
            (Register.SCRATCH, self._scratch),
        ):
            registers[register] = memory.address(block)

    def run(self, owner: Executable, inputs: Sequence[Array]) -> list[Array]:
        outputs = self._prepare(owner, inputs)
        self._execute(owner, self._program.body, self._end)
        for position, slot in self._late_outputs:
            outputs.insert(position, memory.copied(self._view(slot)))
        return outputs

    def trace(self, owner: Executable, inputs: Sequence[Array]) -> Iterator[tuple[int, Array]]:
        outputs, at = self._prepare(owner, inputs), self._program.body - 1
        while (at := self._execute(owner, at + 1, self._end, self._program.taps)) != self._end:
            number, slot, strides, is_writable = self._program.taps[at]
            first = memory.view_at(self.registers[slot.address], DType.named(slot.dtype).numpy, ())
            steps = [stride * first.itemsize for stride in self._shape(strides)]
            view = as_strided(first.view(f"u{first.itemsize}"), self._shape(slot.shape), steps, writeable=is_writable)
            yield number, view.view(first.dtype)
        del outputs  # the program has been writing to them

    def _prepare(self, owner: Executable, inputs: Sequence[Array]) -> list[Array]:
        """Returns the outputs whose sizes are known beforehand, not yet written."""
        registers, address = self.registers, memory.address
        shapes = [array.shape for array in inputs]
        if shapes != self._input_shapes:
            self._set_sizes(owner, shapes)
        for register, array in zip(self._input_registers, inputs, strict=True):
            registers[register] = address(array)
        outputs = []
        for register, shape, dtype in self._outputs:
            outputs.append(array := self._new_output(shape, dtype))
            registers[register] = address(array)
        registers[_POOL] = shared_pool(owner.threads, owner.code, self._program.worker_offset)
        return outputs

    def _set_sizes(self, owner: Executable, shapes: list[tuple[int, ...]]) -> None:
        self._input_shapes = None
        for port, shape in zip(self._program.inputs, shapes, strict=True):
            for declared, register, size in zip(port.declared, port.slot.shape, shape, strict=True):
                if isinstance(declared, str):
                    self.registers[register] = size
        self._execute(owner, 0, self._program.body - 1)
        slots = [port.slot for port in self._program.outputs if port.in_place]
        self._outputs = [(slot.address, self._shape(slot.shape), DType.named(slot.dtype).numpy) for slot in slots]
        nbytes = sum(math.prod(shape) * dtype.itemsize for _, shape, dtype in self._outputs)
        memory.require_memory(nbytes)
        self._new_output = np.empty if nbytes < headroom.LARGE_BYTES else memory.empty
        self._input_shapes = shapes

    def _execute(self, owner: Executable, start: int, end: int, pauses: Container[int] = ()) -> int:
        """Returns where it stopped: at the end, or at one of the pauses."""
        registers = self.registers
        registers[_PC] = start
        while True:
            status = owner.machine(self._address)
            at = registers[_PC]
            if at == end or at in pauses:
                return at
            if status == Status.NEEDS_MEMORY:
                _, block, size, keep, _ = owner.instructions[at].tolist()
                self._grow(block, registers[size], keep)
            elif status == Status.OVERFLOW:
                raise RunError("a size does not fit in 64 bits; check the inputs that decide shapes")
            elif status == Status.FAULT:
                raise self._fault(self._program.launches[at].layers)
            elif at in self._program.checks:
                raise self._failed_check(self._program.checks[at])
            elif at in self._program.taps:
                registers[_PC] = at + 1
            elif status == Status.YIELDED:
                self._run_on_host(at, self._program.host_steps[at])
                registers[_PC] = at + 1

    def _grow(self, register: int, nbytes: int, keep: bool) -> None:
        old_address, capacity = self.registers[register], self.registers[register + 1]
        if keep and capacity:
            block = memory.allocate(max(nbytes, 2 * capacity))
            block[:capacity] = self._blocks[old_address]
        else:
            self._blocks.pop(old_address, None)
            try:
                block = memory.allocate(max(nbytes, capacity + capacity // 4))
            except RunError:
                block = memory.allocate(nbytes)
        self._blocks.pop(old_address, None)
        self._blocks[memory.address(block)] = block
        self.registers[register], self.registers[register + 1] = memory.address(block), len(block)

    def _run_on_host(self, at: int, site: HostSite) -> None:
        from tensorglass.ir.host_functions import FUNCTIONS

        began = time.perf_counter()
        with np.errstate(all="ignore"):
            results = FUNCTIONS[site.function](*map(self._view, site.inputs), **site.attributes)
        self._host_results[at] = kept = []
        for slot, result in zip(site.outputs, results, strict=True):
            kept.append(np.array(result, DType.named(slot.dtype).numpy, order="C"))
            self.registers[slot.address] = memory.address(kept[-1])
            for register, size in zip(slot.shape, kept[-1].shape, strict=True):
                self.registers[register] = size
        self.host_seconds[at] = self.host_seconds.get(at, 0) + time.perf_counter() - began

    def _shape(self, registers: Sequence[int]) -> tuple[int, ...]:
        return tuple(map(self.registers.__getitem__, registers))

    def _view(self, slot: Slot) -> Array:
        return memory.view_at(self.registers[slot.address], DType.named(slot.dtype).numpy, self._shape(slot.shape))

    def _fault(self, layers: Layers) -> RunError:
        fault, value, limit = self._shape([Register.FAULT, Register.FAULT_VALUE, Register.FAULT_LIMIT])
        self.registers[Register.FAULT] = 0
        if fault == Fault.NOT_FINITE:
            return AssumptionError(f"{_describe(layers)}: a value is NaN or infinite")
        return RunError(f"{_describe(layers)}: index {value} is out of range for an axis of size {limit}")

    def _failed_check(self, site: CheckSite) -> RunError:
        def size(register: int | None) -> int | str:
            return "?" if register is None else self.registers[register]

        message = site.message
        for detail in site.details:
            shown = format_shape([*map(size, detail)]) if isinstance(detail, Sequence) else size(detail)
            message = message.replace("{}", str(shown), 1)
        sources = [
            f"input {port.name!r} has the shape {format_shape(self._shape(port.slot.shape))}"
            for port in self._program.inputs
            if set(port.declared) & set(site.symbols)
        ]
        kind = {"error": RunError, "assumption": AssumptionError, "capacity": CapacityError}[site.kind]
        return kind(f"{_describe(site.layers)}: {message}" + (f" ({'; '.join(sources)})" if sources else ""))


def _pairs(layers: Layers) -> tuple[tuple[str, str], ...]:
    return tuple((name, op_type) for name, op_type in layers)


def _describe(layers: Layers) -> str:
    return ", ".join(f"{op_type} node {name!r}" for name, op_type in layers[-_SHOWN_LAYERS:]) or "the model"
