"""Compiles a schedule's kernels, or finds them in the cache, and links them into a program."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from tensorglass.backends import parallel
from tensorglass.ir.dtypes import Array
from tensorglass.runtime.cache import Cache, compiler_identity, key_of
from tensorglass.runtime.program import Program
from tensorglass.schedule.assembler import Assembler
from tensorglass.schedule.backend import Backend
from tensorglass.schedule.constants import Constants
from tensorglass.schedule.steps import Schedule

_recent: dict[str, bytes] = {}
_MOST_RECENT = 1024


class ObjectCode:
    """A kernel that is requested as soon as it is written may be compiled while the rest are written."""

    def __init__(self, backend: Backend[Any], cache: Cache) -> None:
        self._backend, self._toolchain, self._cache = backend, backend.toolchain(), cache
        self._compilers = parallel.Compilers(self._toolchain)
        self._keys: dict[str, str] = {}
        self._objects: dict[str, bytes] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._compilers.close()

    def request(self, source: str) -> None:
        if source not in self._keys:
            self._keys[source] = key = key_of(compiler_identity(), self._toolchain.identity, source)
            if code := _recent.get(key) or self._cache.read("kernels", key):
                self._objects[source] = code
            else:
                self._compilers.add(source)

    def link(
        self, plan: Schedule, constants: Constants, progress: Callable[[int, int], None] = lambda *_: None
    ) -> Program:
        """Nothing may be requested afterwards."""
        sources = [*self._toolchain.support, *plan.kernels()]
        for source in sources:
            self.request(source)
        for source, code in self._compilers.finish():
            progress(len(self._objects), len(self._keys))
            self._objects[source] = code
            self._cache.write("kernels", self._keys[source], code)
        if len(_recent) >= _MOST_RECENT:
            _recent.clear()
        _recent.update((self._keys[source], code) for source, code in self._objects.items())
        code, symbols, entries = self._backend.link({source: self._objects[source] for source in sources})
        program = Assembler(plan, entries, constants.places).assemble()
        return program._replace(code=code, symbols=symbols, data=constants.data.tobytes())


def link_schedule(plan: Schedule, backend: Backend[Any], cache: Cache) -> tuple[Program, Array]:
    """For a schedule that was made by hand, or whose kernels are in the cache."""
    with ObjectCode(backend, cache) as objects:
        constants = Constants.of(plan)
        return objects.link(plan, constants), constants.weights
