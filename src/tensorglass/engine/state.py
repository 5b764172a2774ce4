"""What a model keeps from one call to the next."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from tensorglass.engine.variants import Runnable, conflicting_sizes
from tensorglass.errors import InputError, UnsupportedError
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import Buffer, TensorSpec
from tensorglass.runtime import forks, memory
from tensorglass.runtime.executable import CapacityError
from tensorglass.runtime.program import CachePort

_FIRST_CAPACITY = 256


class _Growing(NamedTuple):
    """An array with room to grow along one axis."""

    whole: Array
    axis: int
    length: int

    @property
    def contents(self) -> Array:
        return self.whole[(slice(None),) * self.axis + (slice(self.length),)]


def _with_room(requests: Sequence[tuple[Array, int, int]]) -> list[_Growing]:
    """For the contents, the axis and the capacity of each cache. Each may be small, and all of them too large."""
    shapes = [(*x.shape[:axis], capacity, *x.shape[axis + 1 :]) for x, axis, capacity in requests]
    sizes = [math.prod(shape) * x.itemsize for shape, (x, _, _) in zip(shapes, requests, strict=True)]
    memory.require_memory(sum(sizes))
    caches = []
    for (x, axis, _), shape, nbytes in zip(requests, shapes, sizes, strict=True):
        caches.append(_Growing(memory.allocate(nbytes).view(x.dtype).reshape(shape), axis, x.shape[axis]))
        caches[-1].contents[...] = x
    return caches


class State(ABC):
    """What a model keeps over one sequence of calls. Get one from `Model.new_state`."""

    def __init__(self, owner: object, inputs: Iterable[str], outputs: Iterable[str]) -> None:
        self._owner = owner
        self._lock = forks.new_lock()
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        """The names of the model's inputs and outputs that the state stands in for."""

    def __getitem__(self, name: str) -> Array:
        """A copy of what a cache or a buffer holds, by its name."""
        with self._lock:
            if name not in (held := self._contents()):
                raise InputError(f"the state holds nothing named {name!r}" + (" yet" if name in self.inputs else ""))
            return memory.copied(held[name])

    def reset(self) -> None:
        """Go back to how it was before the first call."""
        with self._lock:
            self._reset()

    def __reduce__(self) -> NoReturn:
        """Two states would grow the same caches in place."""
        raise UnsupportedError("a state can't be pickled or copied; make another with new_state()")

    @abstractmethod
    def _reset(self) -> None: ...

    @abstractmethod
    def _contents(self) -> Mapping[str, Array]: ...

    @abstractmethod
    def _replace(self, contents: Sequence[Array]) -> None: ...


class BufferState(State):
    """Tensors of fixed shapes, which each call reads and replaces."""

    def __init__(self, owner: object, buffers: Sequence[Buffer], initial: Mapping[str, Array]) -> None:
        super().__init__(owner, (buffer.spec.name for buffer in buffers), (buffer.updated for buffer in buffers))
        self._initial = self._held = initial

    def _reset(self) -> None:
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

    def _reset(self) -> None:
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
        caches = _with_room([(x, port.axis, max(_FIRST_CAPACITY, 2 * x.shape[port.axis])) for x, port in pairs])
        kinds = {
            (self._specs[port.past].shape, *port.declared, contents[position].shape): (position, port.past)
            for position, port in enumerate(self._ports)
        }
        self._caches, self._distinct = caches, list(kinds.values())

    def _advance(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """All the lengths change in one step, so a failure, an interrupt or a fork finds the old ones or the new."""
        executable = self._executable
        assert executable
        while True:
            try:
                results = executable.run(self._arguments(executable, feeds))
            except CapacityError:
                self._caches = _with_room([(c.contents, c.axis, 2 * c.whole.shape[c.axis]) for c in self._caches])
            else:
                break
        ordinary = len(results) - 1 - max(port.new_length for port in self._ports)
        self._caches = [
            _Growing(whole, axis, len(results[ordinary + port.new_length]))
            for (whole, axis, _), port in zip(self._caches, self._ports, strict=True)
        ]
        return {port.name: x for port, x in zip(executable.program.outputs, results[:ordinary], strict=False)}

    def _arguments(self, executable: Runnable, feeds: Mapping[str, Array]) -> list[Array]:
        lengths = {port.length: cache.length for port, cache in zip(self._ports, self._caches, strict=True)}
        return [
            *(feeds[port.name] for port in executable.program.inputs[: len(feeds)]),
            *(cache.whole for cache in self._caches),
            *(np.empty((length, 0), np.uint8) for length in lengths.values()),
        ]
