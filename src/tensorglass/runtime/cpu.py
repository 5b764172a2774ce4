"""The CPU as a device. A native machine walks the program, so an inference is one call."""

from __future__ import annotations

import ctypes
import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensorglass.errors import RunError
from tensorglass.ir.dtypes import Array
from tensorglass.runtime import abi, memory, memory_budget
from tensorglass.runtime.abi import Register
from tensorglass.runtime.device import Platform, Room
from tensorglass.runtime.executable import Executable, Frame, all_loaded, fresh_seed
from tensorglass.runtime.host import SAME_VECTORS
from tensorglass.runtime.pool import shared_pool
from tensorglass.runtime.program import Program, Slot, TapSite
from tensorglass.systems import system

_Machine = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
_POOL = int(Register.POOL)


class CpuDevice:
    name = "cpu"

    def __init__(self, platform: Platform) -> None:
        self.platform, self.description = platform, platform.name

    def runs(self, platform_name: str) -> bool:
        """Code for narrower vectors would run too, but is slow enough to be worth compiling again."""
        return platform_name in (self.platform.name, *SAME_VECTORS.get(self.platform.name, ()))

    def load(self, program: Program, weights: Array) -> Executable:
        return CpuExecutable(program, weights, self.platform.threads)

    def adopt(self, tensor: Any) -> Array:
        """Some libraries let NumPy copy their tensors from wherever they are."""
        with suppress(AttributeError, TypeError, RuntimeError):
            return np.asarray(tensor.__array__(), order="C")
        raise ValueError("the model runs on the CPU; move the tensor there, or compile the model for its device")

    def keep(self, array: Array) -> Array:
        return array

    fetch = keep

    def with_room(self, requests: Sequence[Room]) -> list[Array]:
        """The total is checked first, since many small arrays can be too large together."""
        sizes = [math.prod(room.shape) * room.array.itemsize for room in requests]
        memory.require_memory(sum(sizes))
        arrays = []
        for room, nbytes in zip(requests, sizes, strict=True):
            arrays.append(whole := memory.allocate(nbytes).view(room.array.dtype).reshape(room.shape))
            self.prefix(whole, room.axis, room.length)[...] = self.prefix(room.array, room.axis, room.length)
        return arrays

    def prefix(self, array: Array, axis: int, length: int) -> Array:
        return array[(slice(None),) * axis + (slice(length),)]


class CpuExecutable(Executable):
    def __init__(self, program: Program, weights: Array, threads: int) -> None:
        self.threads = threads
        self.code = memory.load_code(program.code, program.symbols["imports"])
        entry, self._adapter = system.callable_by_c(memory.address(self.code) + program.symbols["machine"])
        self.machine = _Machine(entry)
        self.data = memory.allocate(len(program.data))
        self.data[:] = np.frombuffer(program.data, np.uint8)
        self.ticks = np.array([fresh_seed(), 0], np.uint64)
        super().__init__(program, weights)

    def _new_frame(self) -> Frame:
        return _CpuFrame(self)


def _reseed() -> None:
    for executable in all_loaded():
        if isinstance(executable, CpuExecutable):
            executable.ticks[0] = fresh_seed()


system.after_fork(_reseed)


class _CpuFrame(Frame):
    """It remembers the last input sizes, and runs the preamble only when they change."""

    def __init__(self, owner: CpuExecutable) -> None:
        super().__init__(owner)
        program = owner.program
        self._storage = np.frombuffer(program.registers, np.int64).copy()
        self.registers = registers = memoryview(self._storage)  # type: ignore[arg-type, assignment]
        registers[Register.FRAME] = address = memory.address(self._storage)
        self._advance = functools.partial(owner.machine, address)
        self._pool = functools.partial(shared_pool, owner.threads, owner.code, program.symbols["worker"])
        self._blocks: dict[int, Array] = {}
        self._sizes: list[object] | None = None
        self._input_registers = [port.slot.address for port in program.inputs]
        self._outputs: list[tuple[int, tuple[int, ...], np.dtype[np.generic]]] = []
        self._new_output: Callable[[tuple[int, ...], np.dtype[np.generic]], Array] = np.empty
        self._late_outputs = [(i, port.slot) for i, port in enumerate(program.outputs) if not port.in_place]
        self._bases = {
            Register.INSTRUCTIONS: owner.instructions,
            Register.CODE: owner.code,
            Register.WEIGHTS: owner.weights,
            Register.DATA: owner.data,
            Register.TICKS: owner.ticks,
            Register.SCRATCH: memory.allocate(abi.SCRATCH_BYTES),
        }
        for register, block in self._bases.items():
            registers[register] = memory.address(block)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        outputs = self._prepare(inputs)
        self._execute(self._program.body, self._end)
        return self._finish(inputs, outputs)

    def _finish(self, inputs: Sequence[Array], prepared: list[Array]) -> list[Array]:
        for position, slot in self._late_outputs:
            prepared.insert(position, memory.copied(self._read(slot)))
        return prepared

    @contextmanager
    def _joined(self, ring: Sequence[Self]) -> Iterator[None]:
        assert self._program.batch
        for frame, following in zip(ring, [*ring[1:], self], strict=True):
            frame.registers[self._program.batch.following] = following.registers[Register.FRAME]
        yield

    def _prepare(self, inputs: Sequence[Array]) -> list[Array]:
        """Returns the outputs whose sizes are known beforehand, not yet written."""
        registers, address = self.registers, memory.address
        sizes = [getattr(x, "shape", x) for x in inputs]
        if sizes != self._sizes:
            self._set_sizes(sizes)
        for position, register in enumerate(self._input_registers):
            registers[register] = address(inputs[position])
        outputs = []
        for register, shape, dtype in self._outputs:
            outputs.append(array := self._new_output(shape, dtype))
            registers[register] = address(array)
        registers[_POOL] = self._pool()
        return outputs

    def _set_sizes(self, sizes: list[object]) -> None:
        self._sizes = None
        self._run_preamble(sizes)
        slots = [port.slot for port in self._program.outputs if port.in_place]
        self._outputs = [(slot.address, self._shape(slot.shape), slot.numpy_type) for slot in slots]
        nbytes = sum(math.prod(shape) * dtype.itemsize for _, shape, dtype in self._outputs)
        memory.require_memory(nbytes)
        self._new_output = np.empty if nbytes < memory_budget.LARGE_BYTES else memory.empty
        self._sizes = sizes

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

    def _read(self, slot: Slot) -> Array:
        return memory.view_at(self.registers[slot.address], slot.numpy_type, self._shape(slot.shape))

    def _hand_over(self, array: Array) -> tuple[int, object]:
        return memory.address(array), array

    @contextmanager
    def _tapped(self, site: TapSite) -> Iterator[Array]:
        first = memory.view_at(self.registers[site.slot.address], site.slot.numpy_type, ())
        steps = [stride * first.itemsize for stride in self._shape(site.strides)]
        raw = as_strided(
            first.view(f"u{first.itemsize}"), self._shape(site.slot.shape), steps, writeable=site.is_writable
        )
        yield raw.view(first.dtype)

    def _time_launches(self, work: Callable[[], None], ring: Sequence[Self]) -> dict[int, tuple[float, int]]:
        """The processor's clock has no known rate, so the whole native time is shared out in proportion to it."""
        launches = sorted(self._program.launches.items())
        arguments = np.array([site.arguments for _, site in launches], np.intp)
        counters = np.add.outer(arguments, [abi.PROFILE_CLOCKS, abi.PROFILE_CALLS])
        for frame in ring:
            frame._storage[counters], frame.registers[Register.PROFILING] = 0, 1
        began = time.perf_counter()
        try:
            work()
        finally:
            native_seconds = time.perf_counter() - began - sum(self._host_seconds.values())
            for frame in ring:
                frame.registers[Register.PROFILING] = 0
        tallies: dict[int, tuple[float, int]] = {}
        parts: dict[int, int] = {}
        counted = np.sum([frame._storage[counters] for frame in ring], axis=0).tolist()
        for (at, _), (clocks, calls) in zip(launches, counted, strict=True):
            if self._instructions[at][0] == abi.Opcode.LOCATE:
                parts[at] = clocks
                continue
            # A chain's time goes to its parts, in proportion to the time that all its threads spent in each.
            shares, parts = parts or {at: 1}, {}
            tallies |= {part: (clocks * share / max(sum(shares.values()), 1), calls) for part, share in shares.items()}
        total = max(sum(clocks for clocks, _ in tallies.values()), 1)
        return {at: (clocks / total * native_seconds, calls) for at, (clocks, calls) in tallies.items() if calls}
