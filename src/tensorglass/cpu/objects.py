"""The object code of a model's kernels, from the cache or from LLVM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Self

from tensorglass.cpu.isa import InstructionSet
from tensorglass.cpu.llvm import codegen, parallel
from tensorglass.runtime.cache import Cache, compiler_identity, key_of

_recent: dict[str, bytes] = {}
_MOST_RECENT = 1024


class ObjectCode:
    """A kernel that is requested as soon as it is written may be compiled while the rest are written."""

    def __init__(self, isa: InstructionSet, cache: Cache) -> None:
        self.isa = isa
        self._cache = cache
        self._compilers = parallel.Compilers(isa)
        self._keys: dict[str, str] = {}
        self._objects: dict[str, bytes] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._compilers.close()

    def request(self, source: str) -> None:
        if source not in self._keys:
            self._keys[source] = key = key_of(compiler_identity(), codegen.LLVM_VERSION, self.isa, source)
            if code := _recent.get(key) or self._cache.read("kernels", key):
                self._objects[source] = code
            else:
                self._compilers.add(source)

    def gather(self, sources: Sequence[str], progress: Callable[[int, int], None]) -> list[bytes]:
        """Nothing may be requested afterwards."""
        for source in sources:
            self.request(source)
        for source, code in self._compilers.finish():
            progress(len(self._objects), len(self._keys))
            self._objects[source] = code
            self._cache.write("kernels", self._keys[source], code)
        if len(_recent) >= _MOST_RECENT:
            _recent.clear()
        _recent.update((self._keys[source], code) for source, code in self._objects.items())
        return [self._objects[source] for source in sources]
