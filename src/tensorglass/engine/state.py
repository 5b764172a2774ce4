"""What a model keeps from one call to the next."""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tensorglass.engine.variants import Runnable, conflicting_sizes
from tensorglass.errors import InputError
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import Buffer, TensorSpec
from tensorglass.runtime import memory
from tensorglass.runtime.executable import CapacityError
from tensorglass.runtime.program import CachePort

_FIRST_CAPACITY = 256


class _Growing:
    """An array with room to grow along one axis."""

    def __init__(self, contents: Array, axis: int, capacity: int) -> None:
        self.axis, self.length = axis, contents.shape[axis]
        shape = (*contents.shape[:axis], capacity, *contents.shape[axis + 1 :])
        self.whole = memory.allocate(math.prod(shape) * contents.itemsize).view(contents.dtype).reshape(shape)
        self.contents[...] = contents

    @property
    def contents(self) -> Array:
        return self.whole[(slice(None),) * self.axis + (slice(self.length),)]

    def doubled(self) -> _Growing:
        return _Growing(self.contents, self.axis, 2 * self.whole.shape[self.axis])


class State(ABC):
    """What a model keeps over one sequence of calls. Get one from `Model.new_state`."""

    def __init__(self, owner: object, inputs: Iterable[str], outputs: Iterable[str]) -> None:
        self._owner = owner
        self._lock = threading.Lock()
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        """The names of the model's inputs and outputs that the state stands in for."""

    def __getitem__(self, name: str) -> Array:
        """A copy of what a cache or a buffer holds, by its name."""
        if name not in (held := self._contents()):
            raise InputError(f"the state holds nothing named {name!r}" + (" yet" if name in self.inputs else ""))
        return held[name].copy()

    @abstractmethod
    def reset(self) -> None:
        """Go back to how it was before the first call."""

    @abstractmethod
    def _contents(self) -> Mapping[str, Array]: ...

    @abstractmethod
    def _replace(self, contents: Sequence[Array]) -> None: ...


class BufferState(State):
    """Tensors of fixed shapes, which each call reads and replaces."""

    def __init__(self, owner: object, buffers: Sequence[Buffer], initial: Mapping[str, Array]) -> None:
        super().__init__(owner, (buffer.spec.name for buffer in buffers), (buffer.updated for buffer in buffers))
        self._initial = self._held = initial

    def reset(self) -> None:
        self._held = self._initial

    def _contents(self) -> Mapping[str, Array]:
        return self._held

    def _replace(self, contents: Sequence[Array]) -> None:
        self._held = dict(zip(self.inputs, contents, strict=True))


class CacheState(State):
    """Inputs that outputs extend, as `present` extends `past` in a decoder. They start empty, and grow in place."""

    def __init__(self, owner: object, executable: Runnable | None, specs: Mapping[str, TensorSpec]) -> None:
        self._executable, self._specs = executable, specs
        self._ports = ports = executable.program.caches if executable else ()
        self._caches: list[_Growing] = []
        self._distinct: list[tuple[int, str]] = []
        """The position and name of one cache of each shape. Checking them all would slow every token."""
        super().__init__(owner, (port.past for port in ports), (port.present for port in ports))

    def reset(self) -> None:
        self._caches = []

    def _fits(self, feeds: Mapping[str, Array]) -> bool:
        """Whether each named size has one value, in the feeds and the caches. Empty caches adapt to the feeds."""
        if not any(cache.length for cache in self._caches):  # a first call that failed must not fix the batch
            self._replace([self._empty(port, feeds) for port in self._ports])
        arrays = {**feeds, **{name: self._caches[position].contents for position, name in self._distinct}}
        return not conflicting_sizes([self._specs[name] for name in arrays], arrays)

    def _contents(self) -> dict[str, Array]:
        return {name: cache.contents for name, cache in zip(self.inputs, self._caches, strict=False)}

    def _empty(self, port: CachePort, feeds: Mapping[str, Array]) -> Array:
        """Each size is fixed by the input or by the output, or is named by another input, or else is the batch."""
        spec = self._specs[port.past]
        named = {
            d: n for name, x in feeds.items() for d, n in zip(self._specs[name].shape or (), x.shape, strict=False)
        }
        batch = next((len(x) for x in feeds.values() if x.ndim > 1), 1)
        sizes = zip(spec.shape or (), port.declared, strict=True)
        shape = [
            next((d for d in pair if isinstance(d, int)), named.get(pair[0], named.get(pair[1], batch)))
            for pair in sizes
        ]
        shape[port.axis] = 0
        return np.empty(shape, spec.dtype)

    def _replace(self, contents: Sequence[Array]) -> None:
        pairs = zip(contents, self._ports, strict=True)
        self._caches = [_Growing(x, port.axis, max(_FIRST_CAPACITY, 2 * x.shape[port.axis])) for x, port in pairs]
        kinds = {
            (self._specs[port.past].shape, *port.declared, contents[position].shape): (position, port.past)
            for position, port in enumerate(self._ports)
        }
        self._distinct = list(kinds.values())

    def _advance(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """A run that fails leaves the lengths as they were."""
        executable = self._executable
        assert executable
        while True:
            try:
                results = executable.run(self._arguments(executable, feeds))
            except CapacityError:
                self._caches = [cache.doubled() for cache in self._caches]
            else:
                break
        ordinary = len(results) - 1 - max(port.new_length for port in self._ports)
        for cache, port in zip(self._caches, self._ports, strict=True):
            cache.length = len(results[ordinary + port.new_length])
        return {port.name: x for port, x in zip(executable.program.outputs, results[:ordinary], strict=False)}

    def _arguments(self, executable: Runnable, feeds: Mapping[str, Array]) -> list[Array]:
        lengths = {port.length: cache.length for port, cache in zip(self._ports, self._caches, strict=True)}
        return [
            *(feeds[port.name] for port in executable.program.inputs[: len(feeds)]),
            *(cache.whole for cache in self._caches),
            *(np.empty((length, 0), np.uint8) for length in lengths.values()),
        ]
