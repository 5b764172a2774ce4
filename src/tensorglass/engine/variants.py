"""The compilations of one model, and the choice among them for a call."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import NeedsInputShapesError, NeedsInputValuesError, TensorSpec
from tensorglass.progress import Progress, silent
from tensorglass.runtime import forks
from tensorglass.runtime.device import Device
from tensorglass.runtime.program import CachePort, KernelTime, Port, Program
from tensorglass.sources.pins import Variant

_MOST_VARIANTS = 16

OnNew = Callable[[Variant], None]
"""Called before a variant that is not loaded is looked for or compiled. It may refuse that by raising."""


class Pinning(enum.IntEnum):
    """Which of a call's symbolic sizes are built in."""

    NONE = 0
    ZEROS_AND_ONES = 1
    ALL = 2


class ProgramPorts(Protocol):
    @property
    def inputs(self) -> Sequence[Port]: ...
    @property
    def outputs(self) -> Sequence[Port]: ...
    @property
    def caches(self) -> Sequence[CachePort]: ...


class Runnable(Protocol):
    """An `Executable`, or a chain of partitions that stands in for one."""

    @property
    def program(self) -> ProgramPorts: ...
    def run(self, inputs: Sequence[Any]) -> list[Any]: ...
    def profile(self, inputs: Sequence[Array], runs: int) -> list[KernelTime]: ...


class Variants:
    def __init__(
        self,
        pinned: Variant,
        device: Device,
        load: Callable[[Variant, Progress], Runnable],
        on_evict: Callable[[], None],
    ) -> None:
        self._pinned, self._device, self._loader, self._on_evict = pinned, device, load, on_evict
        self._loaded: dict[object, tuple[Variant, Runnable]] = {}
        self._pinning = Pinning.NONE
        self._lock = forks.new_lock()
        self.structural_inputs: frozenset[str] = frozenset()
        """The inputs whose values decide the graph's structure, and so must be built in."""

    def as_declared(
        self,
        progress: Progress,
        stateful: bool = False,
        also: Sequence[TensorSpec] = (),
        on_new: OnNew | None = None,
        batched: bool = False,
    ) -> Runnable | None:
        """The code for the declared inputs and `also`, or None if the model can't be compiled before its first call."""
        if self.structural_inputs or self._pinning or any(spec.shape is None for spec in self._pinned.inputs):
            return None
        with self._lock:
            batched |= self._pinned.batched
            declared = self._pinned._replace(inputs=(*self._pinned.inputs, *also), batched=batched)
            wanted = declared._replace(stateful=stateful)
            plain = self._loaded.get(declared.key())
            if plain and isinstance(plain[1].program, Program) and not may_have_caches(plain[1].program):
                self._loaded.setdefault(wanted.key(), (wanted, plain[1]))  # a state would hold nothing
            if on_new and wanted.key() not in self._loaded:
                on_new(wanted)
            executable = self._load(wanted, progress)
            if executable and not executable.program.caches:  # it serves calls without a state too
                self._loaded.setdefault(declared.key(), (declared, executable))
            return executable

    def prepare(self, variant: Variant, progress: Progress) -> Runnable:
        """A variant that no call has asked for yet. If it can't be compiled, that changes nothing for the others."""
        with self._lock:
            return self._loaded_or_new(variant, progress)

    def for_call(
        self,
        specs: Sequence[TensorSpec],
        arrays: Mapping[str, Array],
        speculative: bool,
        pinning: Pinning,
        on_new: OnNew | None,
    ) -> Runnable:
        # A call whose code is there does not wait for another thread's compilation.
        variant = self._variant_for(specs, arrays, speculative, pinning)
        if found := self._loaded.get(variant.key()):
            return found[1]
        if on_new:
            on_new(variant)
        with self._lock:
            while (executable := self._load(self._variant_for(specs, arrays, speculative, pinning), silent)) is None:
                pass
        return executable

    def loaded(self) -> list[tuple[Variant, Runnable]]:
        return list(self._loaded.values())

    def _variant_for(
        self, specs: Sequence[TensorSpec], arrays: Mapping[str, Array], speculative: bool, pinning: Pinning
    ) -> Variant:
        structural, pinning = self.structural_inputs, max(pinning, self._pinning)
        free = [spec for spec in specs if spec.name not in structural]
        renamed = conflicting_sizes(free, {spec.name: arrays[spec.name].shape for spec in free})

        def fitted(spec: TensorSpec) -> TensorSpec:
            actual = arrays[spec.name].shape
            own = with_names_apart(spec, renamed).shape or [f"{spec.name}.{axis}" for axis in range(len(actual))]
            if pinning is Pinning.ALL or spec.shape == ():
                return spec._replace(shape=actual)
            sizes = zip(own, actual, strict=True)
            return spec._replace(shape=tuple(size if pinning and size <= 1 else name for name, size in sizes))

        values = {spec.name: self._device.fetch(arrays[spec.name]).copy() for spec in specs if spec.name in structural}
        inputs = tuple(map(fitted, free))
        return self._pinned._replace(inputs=inputs, values={**self._pinned.values, **values}, speculative=speculative)

    def _load(self, variant: Variant, progress: Progress) -> Runnable | None:
        """None if it turns out that more of the inputs must be built in."""
        try:
            return self._loaded_or_new(variant, progress)
        except NeedsInputValuesError as needed:
            if self.structural_inputs.issuperset(needed.names):
                raise
            self.structural_inputs |= {*needed.names}
        except NeedsInputShapesError:
            if all(isinstance(size, int) for spec in variant.inputs for size in spec.shape or ()):
                raise
            self._pinning = Pinning(min(self._pinning + 1, Pinning.ALL))
        return None

    def _loaded_or_new(self, variant: Variant, progress: Progress) -> Runnable:
        key = variant.key()
        if key not in self._loaded:
            executable = self._loader(variant, progress)
            while len(self._loaded) >= _MOST_VARIANTS:
                del self._loaded[next(iter(self._loaded))]
                self._on_evict()
            self._loaded[key] = variant, executable
        return self._loaded[key][1]


def may_have_caches(program: ProgramPorts) -> bool:
    """Whether some output could extend an input. It spares most models a second compilation."""

    def may_extend(present: Port, past: Port) -> bool:
        if present.slot.dtype != past.slot.dtype or len(present.declared) != len(past.declared):
            return False
        pairs = zip(present.declared, past.declared, strict=True)
        return any(isinstance(new, str) and isinstance(old, str) and new != old for new, old in pairs)

    return any(may_extend(present, past) for present in program.outputs for past in program.inputs)


def with_names_apart(spec: TensorSpec, names: Collection[int | str]) -> TensorSpec:
    """Each axis that has one of these names gets a name of its own."""
    sizes = (f"{spec.name}.{axis}" if size in names else size for axis, size in enumerate(spec.shape or ()))
    return spec._replace(shape=spec.shape and tuple(sizes))


def are_as_declared(specs: Mapping[str, TensorSpec], shapes: Mapping[str, tuple[int, ...]]) -> bool:
    """Whether each named size has one value, and no tensor stands for a scalar."""
    given = [specs[name] for name in shapes]
    return not any(spec.shape == () and shapes[spec.name] for spec in given) and not conflicting_sizes(given, shapes)


def conflicting_sizes(specs: Iterable[TensorSpec], shapes: Mapping[str, tuple[int, ...]]) -> set[int | str]:
    """The names that stand for more than one size."""
    pairs = {pair for spec in specs for pair in zip(spec.shape or (), shapes[spec.name], strict=False)}
    last = dict(pairs)
    return {declared for declared, size in pairs if last[declared] != size}
