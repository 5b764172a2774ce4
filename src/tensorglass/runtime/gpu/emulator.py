"""The emulated GPU's child process: its memory, and the commands that it takes. It is stricter than a card."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorglass.errors import RunError
from tensorglass.ir.dtypes import Array
from tensorglass.runtime.gpu import interpreter
from tensorglass.runtime.gpu.code import VECTOR_BYTES, import_source
from tensorglass.runtime.gpu.emulated import POISON, WINDOW_BITS, Command

_LEAST_WAVES, _PROGRAMS_IN_A_WAVE = 2, 64


class Emulator:
    def __init__(self) -> None:
        self._windows: dict[int, tuple[int, Array]] = {}
        self._module = functools.lru_cache(1024)(import_source)
        self._random = np.random.default_rng(0)
        interpreter.install(self.locate)

    def execute(self, changes: Sequence[Command], commands: Sequence[Command]) -> list[Any]:
        """Changes the memory map, and then gives the result of each command."""
        try:
            with np.errstate(all="ignore"):
                results = [getattr(self, name)(*arguments) for name, *arguments in (*changes, *commands)]
        except Exception as error:
            fault = "; ".join([repr(error), *getattr(error, "__notes__", ())])
            raise RunError(f"the emulated GPU found a fault in tensorglass, so please report this: {fault}") from None
        return results[len(changes) :]

    def allocate(self, address: int, nbytes: int) -> None:
        self._windows[address >> WINDOW_BITS] = address, np.full(nbytes, POISON, np.uint8)

    def free(self, address: int) -> None:
        del self._windows[address >> WINDOW_BITS]

    def upload(self, address: int, content: Array) -> None:
        self._bytes(address, len(content))[:] = content

    def download(self, address: int, nbytes: int) -> Array:
        return self._bytes(address, nbytes).copy()

    def copy(self, target: int, source: int, nbytes: int, height: int, target_pitch: int, source_pitch: int) -> None:
        for row in range(height):
            self.upload(target + row * target_pitch, self._bytes(source + row * source_pitch, nbytes))

    def launch(self, source: str, programs: int, arguments: Sequence[int]) -> float:
        """Runs the programs in a random order, a wave at a time, and gives the seconds that it took."""
        module = self._module(source)
        given = dict(zip(module["SIGNATURE"], arguments, strict=True))
        if unaligned := [name for name in module["ALIGNED"] if given[name] % VECTOR_BYTES]:
            raise ValueError(f"{module['KERNEL'].__name__} was promised that {unaligned[0]} is aligned")
        count = max(min(programs, _LEAST_WAVES), programs // _PROGRAMS_IN_A_WAVE)
        began, waves = time.perf_counter(), np.array_split(self._random.permutation(programs), count)
        interpreter.run(module["KERNEL"], module["SIGNATURE"].values(), arguments, waves)
        return time.perf_counter() - began

    def locate(self, addresses: Array, dtype: np.dtype[Any]) -> tuple[Array, Array]:
        """The allocation that some addresses lie in, as elements of this type, and their positions in it."""
        first = int(addresses.min())
        span = self._bytes(first, int(addresses.max()) - first + dtype.itemsize)
        if int(np.bitwise_or.reduce(addresses, axis=None)) % dtype.itemsize:
            raise ValueError(f"an element of {dtype} is not aligned")
        return span.view(dtype), (addresses - np.uint64(first)).view(np.int64) >> dtype.itemsize.bit_length() - 1

    def _bytes(self, address: int, nbytes: int) -> Array:
        start, content = self._windows.get(address >> WINDOW_BITS, (0, np.empty(0)))
        if not start <= address <= start + len(content) - nbytes:
            where = f"from {address - start} in an allocation of {len(content)}" if start else "in no allocation"
            raise ValueError(f"an access of {nbytes} bytes {where}")
        return content[address - start :][:nbytes]
