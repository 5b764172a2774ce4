"""What a model keeps from one call to the next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from tensorglass.engine.variants import Runnable, are_as_declared
from tensorglass.errors import InputError, UnsupportedError
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import TensorSpec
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
        return (*self.whole.shape[: self.axis], self.length, *self.whole.shape[self.axis + 1 :])


class State:
    """What a model keeps over one sequence of calls. Get one from `Model.new_state`."""

    def __init__(self, owner: object, device: Device, updates: Mapping[str, str], initial: Mapping[str, Any]) -> None:
        """For each input that the state holds, `updates` names the output that replaces it after a call."""
        self._owner, self._device = owner, device
        self._lock = forks.new_lock()
        self._initial = self._held = initial
        self.inputs, self.outputs = tuple(updates), tuple(updates.values())
        """The names of the model's inputs and outputs that the state stands in for."""

    def __getitem__(self, name: str) -> Array:
        """A copy on the host of what a cache or a buffer holds, by its name."""
        with self._lock:
            if name not in self._held:
                raise InputError(f"the state holds nothing named {name!r}" + (" yet" if name in self.inputs else ""))
            return memory.copied(self._device.fetch(self._tensor(name)))

    def __contains__(self, name: object) -> bool:
        """Whether indexing by this name gives a value. A cache has none before the first call."""
        with self._lock:
            return isinstance(name, str) and name in self._held

    __iter__ = None
    """Without this, Python would iterate by asking for the items 0, 1 and so on."""

    def reset(self) -> None:
        """Go back to how it was before the first call."""
        with self._lock:
            self._held = self._initial

    def copy(self, length: int | None = None) -> Self:
        """A state that goes on independently, from the same point or from where `truncate(length)` would leave it."""
        twin = object.__new__(type(self))
        with self._lock:
            vars(twin).update(vars(self), _lock=forks.new_lock())
            if length is not None:
                twin.truncate(length)
            twin._held = twin._copied()
        return twin

    @property
    def length(self) -> int:
        """How many positions the caches hold."""
        return self._as_caches()._length()

    def truncate(self, length: int) -> None:
        """Keep the first positions of the caches. A negative length rolls back by that many, as in a slice."""
        with self._lock:
            self._as_caches()._truncate(length)

    def keep_rows(self, rows: Sequence[int]) -> None:
        """These rows of the caches' batch stay, in this order, and the others leave. A row may be repeated."""
        with self._lock:
            try:
                self._replace([x.take(rows, axis) for x, axis in self._as_caches()._batches()])
            except (IndexError, TypeError, ValueError) as error:
                raise InputError(f"the rows must be a list of positions in the batch: {error}") from None

    def add_rows(self, other: State) -> None:
        """Copies of the other state's rows join the batch. For caches of different lengths, see `Model.run_batch`."""
        if not isinstance(other, State) or other._owner is not self._owner or other.length != self.length:
            raise InputError("rows can join only from a state of the same model and length; or else use run_batch")
        added = other.copy()._as_caches()._batches()
        with self._lock:
            pairs = zip(self._as_caches()._batches(), added, strict=True)
            self._replace([np.concatenate([ours, theirs], axis) for (ours, axis), (theirs, _) in pairs])

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError("a state can't be pickled; make another with new_state()")

    def _as_caches(self) -> CacheState:
        if not isinstance(self, CacheState) or not self.inputs:
            raise UnsupportedError("this state holds no caches; to go back to an earlier point, keep a copy()")
        return self

    def _copied(self) -> Mapping[str, Any]:
        return self._held  # a call replaces buffers, and never writes to them

    def _tensor(self, name: str) -> Resident:
        return self._held[name]

    def _replace(self, contents: Sequence[Resident]) -> None:
        self._held = dict(zip(self.inputs, contents, strict=True))


class CacheState(State):
    """Inputs that outputs extend, as `present` extends `past` in a decoder. They start empty, and grow in place."""

    _held: Mapping[str, _Growing]

    def __init__(
        self, owner: object, device: Device, executable: Runnable | None, specs: Mapping[str, TensorSpec]
    ) -> None:
        self._executable, self._specs = executable, specs
        self._ports = executable.program.caches if executable else ()
        self._distinct: list[str] = []
        """The name of one cache of each shape. Checking them all would slow every token."""
        super().__init__(owner, device, {port.past: port.present for port in self._ports}, {})

    def _fits(self, feeds: Mapping[str, Array]) -> bool:
        """Whether each named size has one value, in the feeds and the caches. Empty caches adapt to the feeds."""
        if not any(cache.length for cache in self._held.values()):  # a first call that failed must not fix the batch
            self._replace([self._empty(port, feeds) for port in self._ports])
        shapes = {name: x.shape for name, x in feeds.items()}
        return are_as_declared(self._specs, shapes | {name: self._held[name].shape for name in self._distinct})

    def _tensor(self, name: str) -> Resident:
        return self._device.prefix(*self._held[name])

    def _copied(self) -> Mapping[str, _Growing]:
        return self._held and self._with_room([Room(*c, c.length + _FIRST_CAPACITY) for c in self._held.values()])

    def _nbytes(self) -> int:
        return sum(cache.whole.nbytes for cache in self._held.values())

    def _length(self) -> int:
        if len(lengths := {cache.length for cache in self._held.values()}) > 1:
            raise UnsupportedError("the caches of this state differ in length")
        return max(lengths, default=0)

    def _truncate(self, length: int) -> None:
        held = self._length()
        if not isinstance(length, int | np.integer) or abs(length) > held:
            raise InputError(f"the caches hold {held} positions, so they can't be truncated to {length!r}")
        kept = int(length + held * (length < 0))
        self._held = {name: cache._replace(length=kept) for name, cache in self._held.items()}

    def _batches(self) -> list[tuple[Array, int]]:
        """Each cache on the host, with its batch's axis: the first symbolic one, if that is not the one that grows."""
        if not self._length():
            raise InputError("the caches are empty, so they have no rows yet")
        axes = [[isinstance(size, str) for size in port.declared].index(True) for port in self._ports]
        if any(axis == port.axis for axis, port in zip(axes, self._ports, strict=True)):
            raise UnsupportedError("the caches have no symbolic batch axis before the one that grows")
        return [(self._device.fetch(self._tensor(name)), axis) for name, axis in zip(self.inputs, axes, strict=True)]

    def _with_room(self, requests: Sequence[Room]) -> dict[str, _Growing]:
        caches = zip(self.inputs, self._device.with_room(requests), requests, strict=True)
        return {name: _Growing(whole, room.axis, room.length) for name, whole, room in caches}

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
        given = list(zip(contents, self._ports, strict=True))
        kinds = {(self._specs[port.past].shape, *port.declared, x.shape): port.past for x, port in given}
        used = [(x, port.axis, x.shape[port.axis]) for x, port in given]
        caches = self._with_room([Room(x, axis, n, max(_FIRST_CAPACITY, 2 * n)) for x, axis, n in used])
        self._held, self._distinct = caches, list(kinds.values())

    def _advance(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        executable = self._executable
        assert executable
        while True:
            try:
                results = executable.run(self._arguments(executable, feeds))
            except CapacityError:
                self._held = self._with_room([Room(*c, 2 * c.whole.shape[c.axis]) for c in self._held.values()])
            else:
                return self._accept(executable, results)

    def _accept(self, executable: Runnable, results: Sequence[Any]) -> dict[str, Array]:
        """All the lengths change in one step, so a failure, an interrupt or a fork finds the old ones or the new."""
        grown = zip(self.inputs, self._held.values(), results[-len(self._held) :], strict=True)
        self._held = {name: _Growing(cache.whole, cache.axis, length) for name, cache, length in grown}
        return {port.name: x for port, x in zip(executable.program.outputs, results, strict=False)}

    def _arguments(self, executable: Runnable, feeds: Mapping[str, Array]) -> list[Resident | int]:
        wholes, _, lengths = zip(*self._held.values(), strict=True)
        return [*(feeds[port.name] for port in executable.program.inputs[: len(feeds)]), *wholes, *lengths]
