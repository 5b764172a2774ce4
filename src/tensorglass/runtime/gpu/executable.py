"""A program that is loaded on a GPU, and the frames in which it runs."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensorglass.errors import RunError
from tensorglass.ir.dtypes import Array, DType
from tensorglass.runtime import memory
from tensorglass.runtime.abi import Fault, Opcode, Register, Status
from tensorglass.runtime.executable import AssumptionError, BadIndexError, Executable, Frame, fresh_seed
from tensorglass.runtime.gpu import machine, trials
from tensorglass.runtime.gpu.arrays import Allocation, Allocator, DeviceArray
from tensorglass.runtime.gpu.code import kernels_of
from tensorglass.runtime.gpu.driver import KernelLaunch
from tensorglass.runtime.gpu.queue import MOST_GRAPHS, Queue
from tensorglass.runtime.gpu.replays import MovingReplay, Reading, Replay
from tensorglass.runtime.program import Port, Program, Slot, TapSite

_NO_FAULT = np.zeros(3, np.int64)
"""An empty fault record. Its fields are the position of an instruction before the launch, the index and its limit."""
_MOST_PROGRAMS = 2**31 - 1
_SMALL_BLOCK = 1 << 20
"""A smaller block doubles when it grows, since each move costs the frame its replays."""


class GpuExecutable(Executable):
    def __init__(self, program: Program, weights: Array, allocator: Allocator) -> None:
        self.allocator = allocator
        codes = kernels_of(program)
        self.kernels = allocator.grant(lambda: [*map(allocator.driver.load, codes)], "the kernels")
        self.argument_counts = [code.arguments for code in codes]
        self.uses_table = any(code.reads_table for code in codes)
        self.can_fault = any(code.can_fault for code in codes)
        self.bases = {
            Register.WEIGHTS: allocator.weights(weights),
            Register.DATA: allocator.upload(np.frombuffer(program.data, np.uint8)),
            Register.TICKS: allocator.upload(np.array([fresh_seed(), 0], np.uint64)),
        }
        super().__init__(program, weights)

    def _new_frame(self) -> Frame:
        return _GpuFrame(self)

    def time_candidates(
        self, inputs: Sequence[Any], progress: Callable[[int, int], None]
    ) -> dict[str, dict[int, float]]:
        """For a trial program. See `trials`."""
        return _GpuFrame(self).time_candidates(inputs, progress)


class _GpuFrame(Frame):
    """A graph has its addresses built in, so all inputs and outputs but caches pass through the frame's own blocks."""

    registers: list[int]

    def __init__(self, owner: GpuExecutable) -> None:
        super().__init__(owner)
        program = owner.program
        self._allocator, self._kernels, self._argument_counts = owner.allocator, owner.kernels, owner.argument_counts
        self._code: list[list[int]] = owner.instructions.tolist()
        self._queue = Queue(owner.allocator, owner.uses_table)
        self._blocks: dict[int, Allocation] = {}
        self._bases = {**owner.bases, Register.SCRATCH: owner.allocator.upload(_NO_FAULT)}
        self.registers = np.frombuffer(program.registers, np.int64).tolist()
        for register, block in self._bases.items():
            self.registers[register] = block.address
        self._is_cache = [port.name in {cache.past for cache in program.caches} for port in program.inputs]
        self._sizes: object = None
        """The input shapes and cache lengths for which the preamble last ran."""
        self._replays: dict[object, Replay] = {}
        self._replay: Replay | None = None
        """That which serves the call under way."""
        self._key: object = None
        """That of the call under way, among the replays."""
        self._latest: dict[int, KernelLaunch] = {}
        """The last launch of each site, for tuning."""
        self._path: list[Sequence[int]] | None = None
        """If set, it collects the instructions that run."""
        self._is_alone, self._can_fault, self._uses_table = True, owner.can_fault, owner.uses_table
        opcodes = {opcode for opcode, *_ in self._code}
        has_loop = any(opcode == Opcode.JUMP_IF and to <= at for at, (opcode, _, to, _, _) in enumerate(self._code))
        # A replay holds each register's last value, and so can neither enter a loop nor change what one computed.
        is_predictable = not has_loop or (not owner.uses_table and opcodes.isdisjoint((Opcode.LOAD, Opcode.LOAD_BOOL)))
        self._can_replay = is_predictable and not (program.host_steps or program.taps)
        self._symbolic_axes = {
            register: (position, axis)
            for position, port in enumerate(program.inputs)
            for axis, register in enumerate(port.slot.shape)
            if isinstance(port.declared[axis], str)
        }
        self._own_ports = [
            *(port for port, is_cache in zip(program.inputs, self._is_cache, strict=True) if not is_cache),
            *(port for port in program.outputs if port.in_place),
        ]
        """Those whose memory is the frame's."""

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        with self._joined([self]):
            self._prepare(inputs)
            self._execute(self._program.body, self._end)
            return self._finish(inputs, None)

    def time_candidates(
        self, inputs: Sequence[Any], progress: Callable[[int, int], None]
    ) -> dict[str, dict[int, float]]:
        self._can_replay = False
        for _ in ("while blocks may still move", "for good"):
            self._latest.clear()
            # If the inputs do not suit some layer, those before it can still be timed.
            with suppress(AssumptionError, BadIndexError):
                self.run(inputs)
        named = [(self._program.launches[at].kernel, launch) for at, launch in self._latest.items()]
        return trials.time_candidates(named, self._queue, progress)

    def _finish(self, inputs: Sequence[Any], prepared: None) -> list[Any]:
        stay = any(isinstance(x, DeviceArray) and not own for x, own in zip(inputs, self._is_cache, strict=False))
        return self._outputs_on_device() if stay else self._outputs_on_host()

    @contextmanager
    def _joined(self, ring: Sequence[Self]) -> Iterator[None]:
        """One queue keeps the work of all in order."""
        self._allocator.require_same_process()
        queues = [frame._queue for frame in ring]
        try:
            for frame in ring:
                frame._queue, frame._is_alone = self._queue, len(ring) == 1
            yield
        except RunError:
            self._queue.abandon()
            for frame in ring:
                frame._wait()  # a bad index, if there was one, is the cause
            raise
        finally:
            for frame, queue in zip(ring, queues, strict=True):
                frame._queue = queue

    def enqueue(self, at: int, entry: int, first_argument: int, programs: int) -> None:
        if programs > _MOST_PROGRAMS:
            raise RunError(f"a tensor is too large for the GPU, as it needs {programs:,} programs in one launch")
        if programs > 0:
            sources = range(first_argument, first_argument + self._argument_counts[entry])
            arguments = tuple(self.registers[sources.start : sources.stop])
            self._latest[at] = KernelLaunch(self._kernels[entry], programs, arguments, at, sources)
            self._queue.add(self._latest[at])

    def peek(self, address: int, dtype: DType) -> int:
        value = self._queue.download(self.registers[address], (), dtype.numpy)
        self._wait()
        self._queue.record(Reading(self.registers[Register.PC], address, dtype, int(value)))
        return int(value)

    def _advance(self) -> int:
        replay, self._replay = self._replay, None
        if replay:
            if (differing := replay.run(self._queue, self)) is None:
                self.registers[Register.PC] = self._end
                if isinstance(replay, MovingReplay):
                    self.registers = self.registers.copy()
                    if not replay.anticipate():
                        del self._replays[self._key]
                return Status.YIELDED
            del self._replays[self._key]
            self.registers[Register.PC] = differing.at
        status = machine.advance(self._code, self.registers, self, self._path)
        if self.registers[Register.PC] == self._end:
            self._keep_replay()
        return status

    def _keep_replay(self) -> None:
        self._queue.flush()
        work, path, registers = self._queue.recording, self._path, self.registers.copy()
        self._queue.recording = self._path = None
        if work is not None:
            self._replays[self._key] = MovingReplay(work, registers, path) if path else Replay(work, registers)
            if len(self._replays) > MOST_GRAPHS:
                del self._replays[next(iter(self._replays))]

    def _prepare(self, inputs: Sequence[Any]) -> None:
        sizes = tuple(getattr(x, "shape", x) for x in inputs)
        is_replayable = self._can_replay and self._is_alone and not self._queue.times
        self._replay = self._path = self._queue.recording = None
        if not (is_replayable and self._find_replay(inputs, sizes)):
            self.registers = self.registers.copy()  # they may be a replay's
            self._path = [] if is_replayable and self._uses_table else None
            if sizes != self._sizes or self._uses_table:
                self._sizes = None
                self._run_preamble(sizes)
                for port in self._ports_without_room():
                    self._grow(port.slot.address, self._nbytes(port.slot), keep=False)
            self._queue.recording = [] if is_replayable else None
        self._sizes = sizes
        self._put(inputs)

    def _find_replay(self, inputs: Sequence[Any], sizes: Sequence[Any]) -> bool:
        program = self._program
        caches = itertools.compress(zip(program.inputs, inputs, strict=False), self._is_cache)
        given = {port.slot.address: x._address for port, x in caches}
        self._key = None if self._uses_table else (*sizes, *given.values())
        if (replay := self._replays.pop(self._key, None)) is None:
            return False
        self.registers = replay.registers
        if isinstance(replay, MovingReplay):
            numbered = [*(cache.length for cache in program.caches), *(program.batch.symbols if program.batch else ())]
            given |= {register: sizes[position][axis] for register, (position, axis) in self._symbolic_axes.items()}
            given.update(zip(numbered, sizes[len(program.inputs) :], strict=True))
            if not replay.follow(given) or self._ports_without_room():
                return False
        self._replays[self._key] = self._replay = replay  # as the most recent
        return True

    def _ports_without_room(self) -> list[Port]:
        return [port for port in self._own_ports if self._nbytes(port.slot) > self.registers[port.slot.address + 1]]

    def _put(self, inputs: Sequence[Any]) -> None:
        for port, x, is_cache in zip(self._program.inputs, inputs, self._is_cache, strict=False):
            if is_cache:
                self.registers[port.slot.address] = x._address
            elif not isinstance(x, DeviceArray):
                self._queue.upload(self.registers[port.slot.address], x)
            elif x.nbytes:
                self._queue.stream.copy(self.registers[port.slot.address], x._address, x.nbytes)

    def _outputs_on_host(self) -> list[Array]:
        staged = [self._download(port.slot) for port in self._program.outputs]
        self._wait()
        return [*map(memory.copied, staged)]

    def _outputs_on_device(self) -> list[DeviceArray]:
        outputs = []
        for _, _, slot, _ in self._program.outputs:
            block = self._allocator.spare_or_new(self._nbytes(slot))
            if block.nbytes:
                self._queue.stream.copy(block.address, self.registers[slot.address], block.nbytes)
            outputs.append(DeviceArray._in_block(self._allocator, block, self._shape(slot.shape), slot.numpy_type))
            outputs[-1]._recycle_when_dropped()
        self._wait()
        return outputs

    def _wait(self) -> None:
        """Waits for all the work so far, and raises the first fault in it."""
        if not self._can_fault:
            self._queue.wait()
            return
        address = self.registers[Register.SCRATCH]
        record = self._queue.download(address, _NO_FAULT.shape, _NO_FAULT.dtype)
        self._queue.wait()
        site, value, limit = record.tolist()
        if site:
            self._queue.upload(address, _NO_FAULT)
            launches = sorted(self._program.launches)
            raise self._fault(launches[bisect.bisect(launches, site)], Fault.BAD_INDEX, value, limit)

    def _grow(self, register: int, nbytes: int, keep: bool) -> None:
        old_address, capacity = self.registers[register : register + 2]
        self._replays.clear()
        self._queue.recording = self._replay = None
        if capacity:
            self._wait()
        if not keep:
            self._blocks.pop(old_address, None)
        try:
            roomy = 2 * capacity if keep or 0 < capacity < _SMALL_BLOCK else capacity + capacity // 4
            block = self._allocator.block(max(nbytes, roomy))
        except RunError:
            block = self._allocator.block(nbytes)
        if keep and capacity:
            self._queue.stream.copy(block.address, old_address, capacity)
            self._queue.wait()
            del self._blocks[old_address]
        self._blocks[block.address] = block
        self.registers[register : register + 2] = block.address, block.nbytes

    def _nbytes(self, slot: Slot) -> int:
        return math.prod(self._shape(slot.shape)) * slot.numpy_type.itemsize

    def _download(self, slot: Slot) -> Array:
        return self._queue.download(self.registers[slot.address], self._shape(slot.shape), slot.numpy_type)

    def _read(self, slot: Slot) -> Array:
        staged = self._download(slot)
        self._wait()
        return memory.copied(staged)

    def _hand_over(self, array: Array) -> tuple[int, object]:
        block = self._allocator.upload(array)
        return block.address, block

    @contextmanager
    def _tapped(self, site: TapSite) -> Iterator[Array]:
        """All the memory from the tensor's lowest element to its highest goes to the host, and comes back."""
        dtype, shape, strides = site.slot.numpy_type, self._shape(site.slot.shape), self._shape(site.strides)
        if 0 in shape:
            yield np.empty(shape, dtype)
            return
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        before, after = -sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        start = self.registers[site.slot.address] - before * dtype.itemsize
        staged = self._queue.download(start, [before + after + 1], np.dtype(f"u{dtype.itemsize}"))
        self._wait()
        span, steps = memory.copied(staged), [stride * dtype.itemsize for stride in strides]
        yield as_strided(span[before:], shape, steps, writeable=site.is_writable).view(dtype)
        if site.is_writable:
            self._queue.upload(start, span)

    def _time_launches(self, work: Callable[[], None], ring: Sequence[Self]) -> dict[int, tuple[float, int]]:
        self._queue.times = nanoseconds, calls = Counter[int](), Counter[int]()
        try:
            work()
        finally:
            self._queue.times = None
        return {at: (nanoseconds[at] / 1e9, count) for at, count in calls.items()}
