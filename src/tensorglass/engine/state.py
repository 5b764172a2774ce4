"""What a model keeps from one call to the next."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from tensorglass.engine.variants import Runnable, conflicting_sizes
from tensorglass.errors import InputError, UnsupportedError
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import Buffer, TensorSpec
from tensorglass.runtime import forks, memory
from tensorglass.runtime.device import Device, Resident, Room
from tensorglass.runtime.executable import CapacityError
from tensorglass.runtime.program import CachePort

_FIRST_CAPACITY = 256


class _Growing(NamedTuple):
    """An array with room to grow along one axis."""

    whole: Resident
    axis: int
    length: int

    @property
    def shape(self) -> tuple[int, ...]:
        return Room(*self, self.length).shape


class State(ABC):
    """What a model keeps over one sequence of calls. Get one from `Model.new_state`."""

    def __init__(self, owner: object, device: Device, inputs: Iterable[str], outputs: Iterable[str]) -> None:
        self._owner, self._device = owner, device
        self._lock = forks.new_lock()
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        """The names of the model's inputs and outputs that the state stands in for."""

    def __getitem__(self, name: str) -> Array:
        """A copy on the host of what a cache or a buffer holds, by its name."""
        with self._lock:
            if name not in (held := self._contents([name])):
                raise InputError(f"the state holds nothing named {name!r}" + (" yet" if name in self.inputs else ""))
            return memory.copied(self._device.fetch(held[name]))

    def __contains__(self, name: object) -> bool:
        """Whether indexing by this name gives a value. A cache has none before the first call."""
        with self._lock:
            return isinstance(name, str) and name in self._contents([name])

    __iter__ = None
    """Without this, Python would iterate by asking for the items 0, 1 and so on."""

    def reset(self) -> None:
        """Go back to how it was before the first call."""
        with self._lock:
            self._reset()

    def __reduce__(self) -> NoReturn:
        """A copy would share the caches, and both states would then write to them."""
        raise UnsupportedError("a state can't be pickled or copied; make another with new_state()")

    @abstractmethod
    def _reset(self) -> None: ...

    @abstractmethod
    def _contents(self, names: Container[str]) -> Mapping[str, Resident]: ...

    @abstractmethod
    def _replace(self, contents: Sequence[Resident]) -> None: ...


class BufferState(State):
    """Tensors of fixed shapes, which each call reads and replaces."""

    def __init__(
        self, owner: object, device: Device, buffers: Sequence[Buffer], initial: Mapping[str, Resident]
    ) -> None:
        super().__init__(
            owner, device, (buffer.spec.name for buffer in buffers), (buffer.updated for buffer in buffers)
        )
        self._initial = self._held = initial

    def _reset(self) -> None:
        self._held = self._initial

    def _contents(self, names: Container[str]) -> Mapping[str, Resident]:
        return {name: array for name, array in self._held.items() if name in names}

    def _replace(self, contents: Sequence[Resident]) -> None:
        self._held = dict(zip(self.inputs, contents, strict=True))


class CacheState(State):
    """Inputs that outputs extend, as `present` extends `past` in a decoder. They start empty, and grow in place."""

    def __init__(
        self, owner: object, device: Device, executable: Runnable | None, specs: Mapping[str, TensorSpec]
    ) -> None:
        self._executable, self._specs = executable, specs
        self._ports = ports = executable.program.caches if executable else ()
        self._caches: list[_Growing] = []
        self._distinct: list[tuple[int, str]] = []
        """The position and name of one cache of each shape. Checking them all would slow every token."""
        super().__init__(owner, device, (port.past for port in ports), (port.present for port in ports))

    def _reset(self) -> None:
        self._caches = []

    def _fits(self, feeds: Mapping[str, Array]) -> bool:
        """Whether each named size has one value, in the feeds and the caches. Empty caches adapt to the feeds."""
        if not any(cache.length for cache in self._caches):  # a first call that failed must not fix the batch
            self._replace([self._empty(port, feeds) for port in self._ports])
        shapes = {name: x.shape for name, x in feeds.items()}
        if any(shape and self._specs[name].shape == () for name, shape in shapes.items()):
            return False
        shapes |= {name: self._caches[position].shape for position, name in self._distinct}
        return not conflicting_sizes([self._specs[name] for name in shapes], shapes)

    def _contents(self, names: Container[str]) -> dict[str, Resident]:
        caches = zip(self.inputs, self._caches, strict=False)
        return {name: self._device.prefix(*cache) for name, cache in caches if name in names}

    def _with_room(self, requests: Sequence[Room]) -> list[_Growing]:
        wholes = self._device.with_room(requests)
        return [_Growing(whole, room.axis, room.length) for whole, room in zip(wholes, requests, strict=True)]

    def _empty(self, port: CachePort, feeds: Mapping[str, Array]) -> Array:
        """Each size is fixed by the input or by the output, or is named by another input, or else is the batch."""
        spec = self._specs[port.past]
        named = {
            d: n for name, x in feeds.items() for d, n in zip(self._specs[name].shape or (), x.shape, strict=False)
        }
        batch = next((x.shape[0] for x in feeds.values() if len(x.shape) > 1), 1)
        sizes = zip(spec.shape or (), port.declared, strict=True)
        shape = [
            next((d for d in pair if isinstance(d, int)), named.get(pair[0], named.get(pair[1], batch)))
            for pair in sizes
        ]
        shape[port.axis] = 0
        return np.empty(shape, spec.dtype)

    def _replace(self, contents: Sequence[Resident]) -> None:
        given = [(x, port.axis, x.shape[port.axis]) for x, port in zip(contents, self._ports, strict=True)]
        caches = self._with_room([Room(x, axis, n, max(_FIRST_CAPACITY, 2 * n)) for x, axis, n in given])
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
                self._caches = self._with_room([Room(*c, 2 * c.whole.shape[c.axis]) for c in self._caches])
            else:
                break
        grown = zip(self._caches, results[-len(self._caches) :], strict=True)
        self._caches = [_Growing(whole, axis, length) for (whole, axis, _), length in grown]
        return {port.name: x for port, x in zip(executable.program.outputs, results, strict=False)}

    def _arguments(self, executable: Runnable, feeds: Mapping[str, Array]) -> list[Resident | int]:
        return [
            *(feeds[port.name] for port in executable.program.inputs[: len(feeds)]),
            *(cache.whole for cache in self._caches),
            *(cache.length for cache in self._caches),
        ]
