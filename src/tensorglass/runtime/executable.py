"""A loaded program, on any device. Its code and weights are shared; each running call has a frame of its own."""

from __future__ import annotations

import functools
import itertools
import math
import os
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping, MutableSequence, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from tensorglass.errors import InputError, RunError
from tensorglass.ir.dims import format_shape
from tensorglass.ir.dtypes import Array
from tensorglass.runtime import abi, memory_budget
from tensorglass.runtime.abi import Register, Status
from tensorglass.runtime.program import CheckSite, HostSite, KernelTime, Layers, Program, Slot, TapSite, describe_layers

_PC = int(Register.PC)


class AssumptionError(RunError):
    """The program was compiled for the usual case, such as finite numbers or no padding, and this is not it."""


class SymbolicSizeError(AssumptionError):
    """Code for symbolic sizes can't serve these shapes, as when a size of 1 decides a rank. Code for them may."""


class BadIndexError(RunError):
    """An index is out of range."""


class CapacityError(RunError):
    """A cache has no room for what this run would add to it."""


class Executable(ABC):
    def __init__(self, program: Program, weights: Array) -> None:
        self.program, self.weights = program, weights
        self.instructions = np.frombuffer(program.instructions, np.int32).reshape(-1, abi.INSTRUCTION_WORDS)
        self._idle_frames: list[Frame] = []
        _loaded[id(self)] = self

    @abstractmethod
    def _new_frame(self) -> Frame: ...

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """Inputs are row-major, and have the program's element types, ranks and fixed sizes.

        If the program has caches, an int for the length of each follows the inputs, and likewise the outputs.
        """
        if self.program.batch or _timed.get() is not None:
            return self.run_batch([inputs])[0]
        frame = self._take_frame()
        try:
            outputs = frame.run(inputs)
        except (AssumptionError, CapacityError):
            # After any other exception the frame is dropped: it may be half updated, or hold all the memory there is.
            self._idle_frames.append(frame)
            raise
        for cache in self.program.caches:
            outputs.append(frame.registers[cache.new_length])
        self._idle_frames.append(frame)
        return outputs

    def run_batch(self, calls: Sequence[Sequence[Any]]) -> list[list[Any]]:
        """As `run` for each of the calls. There may be several only if the program has `batch`."""
        first, *others = frames = [self._take_frame() for _ in calls]
        results: list[list[Any]] = []

        def work() -> None:
            results.extend(first.lead(others, calls))

        try:
            if (kernels := _timed.get()) is None:
                work()
            else:
                kernels += first.time(work, others)
        except (AssumptionError, CapacityError):
            self._idle_frames += reversed(frames)
            raise
        for frame, outputs in zip(frames, results, strict=True):
            outputs += [frame.registers[cache.new_length] for cache in self.program.caches]
        self._idle_frames += reversed(frames)  # so the same frame leads again, and only it needs a batch's arena
        return results

    def _take_frame(self) -> Frame:
        try:
            return self._idle_frames.pop()
        except IndexError:
            return self._new_frame()

    def trace(self, inputs: Sequence[Any]) -> Iterator[tuple[int, Array]]:
        """Runs up to each tap in turn, and gives its number and its tensor, which lasts until the next.

        Later kernels see what is written to that array.
        """
        return self._new_frame().trace(inputs)

    def profile(self, inputs: Sequence[Any], runs: int) -> list[KernelTime]:
        if runs < 1:
            raise InputError(f"runs must be at least 1, not {runs}")
        frame = self._new_frame()
        work = functools.partial(frame.lead, (), [inputs])
        work()
        return frame.time(work, runs=runs)


_timed: ContextVar[list[KernelTime] | None] = ContextVar("timed", default=None)


@contextmanager
def timing_kernels() -> Iterator[list[KernelTime]]:
    """Collects the time of each kernel that this thread runs in the block, of any model."""
    kernels: list[KernelTime] = []
    token = _timed.set(kernels)
    try:
        yield kernels
    finally:
        _timed.reset(token)


_loaded: weakref.WeakValueDictionary[int, Executable] = weakref.WeakValueDictionary()


def all_loaded() -> list[Executable]:
    """Other threads may be adding to them."""
    return [executable for reference in _loaded.valuerefs() if (executable := reference())]


def drop_idle_frames() -> None:
    for executable in all_loaded():
        executable._idle_frames.clear()


memory_budget.reclaimers.append(drop_idle_frames)


def fresh_seed() -> int:
    return int.from_bytes(os.urandom(7))


class Frame(ABC):
    """The registers and the memory of one running call.

    It must not refer to its executable, which lists it: that cycle would keep a dropped model's memory.
    """

    registers: MutableSequence[int]
    _advance: Callable[[], int]
    """Runs the machine from `Register.PC`, and gives the `Status` with which it stopped."""

    def __init__(self, owner: Executable) -> None:
        self._program, self._instructions = owner.program, owner.instructions
        self._end = len(owner.instructions) - 1
        self._host_results: dict[int, list[object]] = {}
        self._host_seconds: dict[int, float] = {}
        self._batch_arena: Sequence[int] = 0, 0
        """The address and the size of the arena that it lends to the batches that it leads."""

    @abstractmethod
    def run(self, inputs: Sequence[Any]) -> list[Any]: ...

    @abstractmethod
    def _prepare(self, inputs: Sequence[Any]) -> object:
        """Makes the body ready to run. What it returns must outlive the run."""

    @abstractmethod
    def _finish(self, inputs: Sequence[Any], prepared: Any) -> list[Any]:
        """The outputs, once the body has run."""

    @abstractmethod
    def _joined(self, ring: Sequence[Self]) -> AbstractContextManager[None]:
        """In the block, each of these frames hands over to the next, and the last to this one, which is the first."""

    @abstractmethod
    def _grow(self, register: int, nbytes: int, keep: bool) -> None: ...

    @abstractmethod
    def _read(self, slot: Slot) -> Array: ...

    @abstractmethod
    def _hand_over(self, array: Array) -> tuple[int, object]:
        """An address at which kernels can read it, and what keeps that valid."""

    @abstractmethod
    def _tapped(self, site: TapSite) -> AbstractContextManager[Array]: ...

    @abstractmethod
    def _time_launches(self, work: Callable[[], None], ring: Sequence[Self]) -> Mapping[int, tuple[float, int]]:
        """For each launch that the work ran in these frames, its seconds and its calls."""

    def lead(self, others: Sequence[Self], calls: Sequence[Sequence[Any]]) -> list[list[Any]]:
        """The outputs of the calls, of which this frame runs the first and each other frame one more."""
        batch, ring = self._program.batch, [self, *others]
        if batch is None:
            return [self.run(*calls)]
        symbols = [[position] for position in range(len(calls))]
        for scale, factors in batch.counts:
            counts = [math.prod((call[i].shape[axis] for i, axis in factors), start=scale) for call in calls]
            *starts, total = itertools.accumulate(counts, initial=0)
            for own, start in zip(symbols, starts, strict=True):
                own += start, total
        with self._joined(ring):
            prepared = [frame._prepare([*call, *own]) for frame, call, own in zip(ring, calls, symbols, strict=True)]
            if (nbytes := self.registers[batch.arena_bytes]) > self._batch_arena[1]:
                self.registers[batch.arena], self.registers[batch.arena + 1] = self._batch_arena
                self._grow(batch.arena, nbytes, keep=False)
                self._batch_arena = self._shape([batch.arena, batch.arena + 1])
            for frame in ring:
                frame.registers[batch.arena], frame.registers[_PC] = self._batch_arena[0], self._program.body - 1
            self._execute_in_turns(ring)
            return [frame._finish(call, ready) for frame, call, ready in zip(ring, calls, prepared, strict=True)]

    def time(self, work: Callable[[], object], others: Sequence[Self] = (), runs: int = 1) -> list[KernelTime]:
        """The mean over `runs` repeats of the work, which uses this frame and the others."""

        def repeat() -> None:
            for _ in range(runs):
                work()

        for frame in others:
            frame._host_seconds = self._host_seconds
        self._host_seconds.clear()
        times = {}
        for at, (seconds, count) in self._time_launches(repeat, [self, *others]).items():
            site, calls = self._program.launches[at], -(-count // runs)
            flops, nbytes = self.registers[site.flops] * calls, self.registers[site.bytes] * calls
            times[at] = KernelTime(site.kernel, _pairs(site.layers), seconds / runs, calls, flops, nbytes)
        for at, seconds in self._host_seconds.items():
            step = self._program.host_steps[at]
            times[at] = KernelTime(f"numpy {step.function}", _pairs(step.layers), seconds / runs, 1, 0, 0)
        for frame in others:
            frame._host_seconds = {}
        return [times[at] for at in sorted(times)]

    def trace(self, inputs: Sequence[Any]) -> Iterator[tuple[int, Array]]:
        outputs, at = self._prepare(inputs), self._program.body - 1
        while (at := self._execute(at + 1, self._end, self._program.taps)) != self._end:
            with self._tapped(self._program.taps[at]) as array:
                yield self._program.taps[at].number, array
        del outputs  # the program has been writing to them

    def _run_preamble(self, sizes: Sequence[Any]) -> None:
        """`sizes` has the shape of each input, then the length of each cache, and then the batch's symbols."""
        shapes, numbers = sizes[: len(self._program.inputs)], sizes[len(self._program.inputs) :]
        for port, shape in zip(self._program.inputs, shapes, strict=True):
            for declared, register, size in zip(port.declared, port.slot.shape, shape, strict=True):
                if isinstance(declared, str):
                    self.registers[register] = size
        lengths, batch = [cache.length for cache in self._program.caches], self._program.batch
        for register, number in zip([*lengths, *(batch.symbols if batch else ())], numbers, strict=True):
            self.registers[register] = number
        self._execute(0, self._program.body - 1)

    def _execute(self, start: int, end: int, pauses: Container[int] = ()) -> int:
        """Returns where it stopped: at the end, or at one of the pauses."""
        registers = self.registers
        registers[_PC] = start
        while True:
            status = self._advance()
            at = registers[_PC]
            if at == end or at in pauses:
                return at
            self._serve(status, at)

    def _execute_in_turns(self, ring: Sequence[Frame]) -> None:
        """A frame that waits for its turn stands before the body or at a hand-over, so the other one is the current."""

        def is_current(frame: Frame) -> bool:
            at = frame.registers[_PC]
            return bool(at >= self._program.body and self._instructions[at, 0] != abi.Opcode.HAND_OVER)

        current: Frame = self
        self.registers[_PC] += 1
        while True:
            status = current._advance()
            if self.registers[_PC] == self._end:
                return
            if status == Status.HANDED_OVER:
                current = ring[(ring.index(current) + 1) % len(ring)]
                current.registers[_PC] += 1
            else:
                current = next(filter(is_current, ring))
                current._serve(status, current.registers[_PC])

    def _serve(self, status: int, at: int) -> None:
        """Does what the machine stopped for."""
        registers = self.registers
        if status == Status.NEEDS_MEMORY:
            _, block, size, keep, _ = self._instructions[at].tolist()
            self._grow(block, registers[size], keep)
        elif status == Status.OVERFLOW:
            raise RunError(abi.OVERFLOW_MESSAGE)
        elif status == Status.FAULT:
            details = self._shape([Register.FAULT, Register.FAULT_VALUE, Register.FAULT_LIMIT])
            registers[Register.FAULT] = 0
            raise self._fault(at, *details)
        elif at in self._program.checks:
            raise self._failed_check(self._program.checks[at])
        elif at in self._program.taps:
            registers[_PC] = at + 1
        elif status == Status.YIELDED:
            self._run_on_host(at, self._program.host_steps[at])
            registers[_PC] = at + 1

    def _run_on_host(self, at: int, site: HostSite) -> None:
        from tensorglass.ir.host_functions import FUNCTIONS

        operands = [self._read(slot) for slot in site.inputs]
        began = time.perf_counter()
        with np.errstate(all="ignore"):
            results = FUNCTIONS[site.function](*operands, **site.attributes)
        self._host_results[at] = kept = []
        for slot, result in zip(site.outputs, results, strict=True):
            array = np.array(result, slot.numpy_type, order="C")
            self.registers[slot.address], holder = self._hand_over(array)
            kept.append(holder)
            for register, size in zip(slot.shape, array.shape, strict=True):
                self.registers[register] = size
        self._host_seconds[at] = self._host_seconds.get(at, 0) + time.perf_counter() - began

    def _shape(self, registers: Sequence[int]) -> tuple[int, ...]:
        return tuple(map(self.registers.__getitem__, registers))

    def _fault(self, at: int, fault: int, value: int, limit: int) -> RunError:
        where = describe_layers(self._program.launches[at].layers)
        if fault in abi.UNUSUAL_VALUES:
            return AssumptionError(f"{where}: {abi.UNUSUAL_VALUES[fault]}")
        return BadIndexError(f"{where}: {abi.BAD_INDEX_MESSAGE.format(value, limit)}")

    def _failed_check(self, site: CheckSite) -> RunError:
        message = site.message
        for detail in site.details:
            shown = self.registers[detail] if isinstance(detail, int) else format_shape(self._shape(detail))
            message = message.replace("{}", str(shown), 1)
        sources = [
            f"input {port.name!r} has the shape {format_shape(self._shape(port.slot.shape))}"
            for port in self._program.inputs
            if set(port.declared) & set(site.symbols)
        ]
        recoverable = {"assumption": AssumptionError, "capacity": CapacityError, "shapes": SymbolicSizeError}
        kind = recoverable.get(site.kind, RunError)
        return kind(f"{describe_layers(site.layers)}: {message}" + (f" ({'; '.join(sources)})" if sources else ""))


def _pairs(layers: Layers) -> tuple[tuple[str, str], ...]:
    return tuple((name, op_type) for name, op_type in layers)
