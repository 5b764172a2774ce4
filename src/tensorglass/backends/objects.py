"""The object code of a model's kernels, from the cache or from a back end's toolchain."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

from tensorglass.backends import parallel
from tensorglass.ir.dtypes import Array
from tensorglass.runtime.cache import Cache, compiler_identity, key_of
from tensorglass.runtime.program import Program
from tensorglass.schedule.backend import Backend, Toolchain
from tensorglass.schedule.programs import Constants, assemble
from tensorglass.schedule.steps import Schedule

_recent: dict[str, bytes] = {}
_MOST_RECENT = 1024


class ObjectCode:
    """A kernel that is requested as soon as it is written may be compiled while the rest are written."""

    def __init__(self, toolchain: Toolchain, cache: Cache) -> None:
        self._toolchain, self._cache = toolchain, cache
        self._compilers = parallel.Compilers(toolchain)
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

    def gather(self, sources: Sequence[str], progress: Callable[[int, int], None]) -> dict[str, bytes]:
        """The toolchain's own sources come first. Nothing may be requested afterwards."""
        sources = [*self._toolchain.support, *sources]
        for source in sources:
            self.request(source)
        for source, code in self._compilers.finish():
            progress(len(self._objects), len(self._keys))
            self._objects[source] = code
            self._cache.write("kernels", self._keys[source], code)
        if len(_recent) >= _MOST_RECENT:
            _recent.clear()
        _recent.update((self._keys[source], code) for source, code in self._objects.items())
        return {source: self._objects[source] for source in sources}


def link_schedule(plan: Schedule, backend: Backend[Any], cache: Cache) -> tuple[Program, Array]:
    """For a schedule that was made by hand, or whose kernels are in the cache."""
    with ObjectCode(backend.toolchain(), cache) as objects:
        return link(plan, backend, objects, lambda *_: None)


def link(
    plan: Schedule, backend: Backend[Any], objects: ObjectCode, progress: Callable[[int, int], None]
) -> tuple[Program, Array]:
    """A program and its weights."""
    constants = Constants.of(plan)  # first, as children may still be compiling
    compiled = objects.gather([launch.source for launch in plan.launches()], progress)
    return assemble(plan, constants, backend.link(compiled)), constants.weights
