"""A compiled model, and the function that makes one."""

from __future__ import annotations

import functools
import io
import itertools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np

from tensorglass.engine import loader, structures
from tensorglass.engine.batches import run_together
from tensorglass.engine.devices import open_device
from tensorglass.engine.foreseen import prepare_foreseen
from tensorglass.engine.recompiling import OnRecompile, RecompilePolicy
from tensorglass.engine.state import CacheState, State
from tensorglass.engine.variants import OnNew, Pinning, Runnable, Variants
from tensorglass.errors import Error, InputError, MissingInputError, ModelError, UnsupportedError
from tensorglass.formats.artefact.index import Artefact, Native, write_artefact
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import SAMPLING, NotATensorError, StructureSpec
from tensorglass.progress import Progress, silent
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.container import identity_of
from tensorglass.runtime.device import Device, Resident, is_on_a_device
from tensorglass.runtime.executable import AssumptionError, Executable, SymbolicSizeError
from tensorglass.runtime.program import KernelTime
from tensorglass.samples.fitting import as_array, list_names, require_known, require_shape
from tensorglass.sources.model_source import ModelSource, Source, open_artefact
from tensorglass.sources.pins import Variant, pin, variant_key

_MOST_ROUTES = 4096

T = TypeVar("T")


def compile(
    source: Source | Artefact,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
    threads: int | None = None,
    *,
    cache: bool = True,
    progress: Callable[[str, int, int], None] | None = None,
    device: str = "cpu",
    math: str | None = None,
    on_recompile: OnRecompile = "allow",
    tune: bool = False,
) -> Model:
    """`tensorglass.compile`, for our own kernels alone."""
    store = Cache(cache)
    model_source = ModelSource(source, store)
    opened = open_device(device, threads, model_source.math if math is None else math, store, tune)
    return Model(model_source, shapes, dims, values, opened, store, progress, on_recompile=on_recompile)


def compile_for(device: Device, source: Source, progress: Progress | None) -> Model:
    cache = Cache()
    return Model(ModelSource(source, cache), None, None, None, device, cache, progress)


def load(
    path: str | os.PathLike[str] | bytes,
    threads: int | None = None,
    *,
    device: str = "cpu",
    math: str | None = None,
    on_recompile: OnRecompile = "allow",
) -> Model:
    """Open a .tglass artefact. It holds machine code, so trust it as you would an executable.

    If that code is for another processor or from another release, the model is compiled again from its portable graph.
    `math` defaults to that with which it was compiled. `on_recompile` is as for `compile`, and covers that case too.
    """
    return compile(open_artefact(path, Cache()), threads=threads, device=device, math=math, on_recompile=on_recompile)


class Partition(NamedTuple):
    """Layers that run together, in a model that has a delegate."""

    device: str
    """The delegate's name, or "cpu" for our kernels."""
    layers: tuple[str, ...]


class _Route(NamedTuple):
    """The code for feeds of some names, types and shapes, and the inputs that it takes."""

    executable: Runnable
    input_names: Sequence[str]
    assemble: structures.Assemble
    is_on_host: bool


class Model:
    """A model that is ready to run. Get one from `compile`. Any number of threads may call it at once.

    One compilation normally serves every call. Another is made, and kept, when a call breaks what that one assumed:
    it overrides a stored default, or gives different sizes to axes that the file names alike. A model whose very
    structure depends on an input, as when that holds a list of axes, is compiled when it is first run.
    """

    def __init__(
        self,
        source: ModelSource,
        shapes: Mapping[str, Sequence[int]] | None,
        dims: Mapping[str, int] | None,
        values: Mapping[str, Any] | None,
        device: Device,
        cache: Cache,
        progress: Callable[[str, int, int], None] | None = None,
        load: Callable[[ModelSource, Variant, Device, Cache, Progress], Runnable] = loader.load,
        stateful: bool = False,
        on_recompile: OnRecompile = "allow",
        batched: bool = False,
        last_rows: tuple[str, ...] = (),
        samples: bool = False,
    ) -> None:
        """With `stateful`, it is first compiled for calls with a state, and `outputs` leaves out the caches.

        With `batched`, the code for `run_batch` serves `run` too. `last_rows` and `samples` are as in `Variant`.
        """
        signature = source.signature(in_parts=load is loader.load)
        pinned = pin(signature, shapes, dims, values)
        inputs = (*pinned.inputs, SAMPLING) if samples else pinned.inputs
        self._pinned = pinned._replace(inputs=inputs, batched=batched, last_rows=last_rows)
        self._policy = RecompilePolicy(on_recompile, source, self._pinned, device)
        self._policy.check_opening()
        self._routes: dict[object, _Route] = {}
        self._device, self._cache, self._is_delegated = device, cache, load is not loader.load
        self._variants = Variants(
            self._pinned,
            device,
            lambda variant, report: load(source, variant, device, cache, report),
            self._routes.clear,
        )

        self.device, self.threads = device.name, device.platform.threads
        self.math = device.platform.math
        """The math that is really used. It is "default" if the device gains nothing by what was asked for."""
        self.inputs = structures.input_specs(self._pinned.inputs, signature.structures)
        self.optional_inputs = tuple(spec for spec in signature.optional_inputs if spec.name not in self._pinned.values)
        """Inputs that have a stored default."""
        self.outputs = structures.output_specs(signature.outputs, signature.structures)
        self.metadata: dict[str, Any] = signature.metadata
        self._specs = {spec.name: spec for spec in (*self._pinned.inputs, *self.optional_inputs)}
        self._structures = {name: kind for name, kind in signature.structures.items() if name in self._specs}
        self._source, self._buffers = source, signature.buffers
        self._specs |= {buffer.spec.name: buffer.spec for buffer in self._buffers}
        if first := self._variants.as_declared(progress or silent, stateful and not self._buffers):
            self.outputs = structures.output_specs([port.spec for port in first.program.outputs], signature.structures)

    @property
    def partitions(self) -> tuple[Partition, ...]:
        """What runs where, in order, as last compiled. Empty without a delegate."""
        return ()

    def run(self, feeds: Mapping[str, Any], state: State | None = None) -> dict[str, Any]:
        """The outputs by name, in the model's order. They belong to the caller, and the feeds are not changed.

        On a GPU they are `DeviceArray`s if any feed is there, and else NumPy arrays.
        With a `state`, the inputs and outputs that it stands in for are left out, and it moves on by this call.
        """
        if state is not None:
            return self._run_with(state, feeds)
        try:
            if self.device != "cpu":
                feeds = {name: self._device.adopt(x) if is_on_a_device(x) else x for name, x in feeds.items()}
            executable, input_names, assemble, is_on_host = self._routes[_route_key(feeds)]
        except (KeyError, AttributeError, TypeError, ValueError, RuntimeError):
            pass  # such feeds have not been checked yet
        else:
            try:
                arrays = [np.asarray(feeds[name], None, "C") if is_on_host else feeds[name] for name in input_names]
                return assemble(executable.run(arrays))
            except AssumptionError:
                return self._call(feeds, _named_outputs, speculative=False)
        return self._call(feeds, _named_outputs)

    def run_batch(
        self,
        calls: Sequence[Mapping[str, Any]],
        states: Sequence[State] | None = None,
        *,
        return_exceptions: bool = False,
    ) -> list[Any]:
        """As `run` for each of the calls, with its own state if there are `states`, but reading the weights only once.

        The calls may differ in all their sizes. Each is made even if another fails. The first error is then raised,
        unless `return_exceptions` puts each error in the place of its call's outputs.
        """
        if not isinstance(calls, list | tuple):
            raise InputError(f"the calls must be a list of dicts, not {type(calls).__name__}")
        if states is not None and not len(calls) == len(states) == len(set(map(id, states))):
            raise InputError("each call of a batch needs a state of its own")
        for state in states or ():
            self._require_own(state)
        held = states[0].inputs if states else ()
        if calls and (executable := self._for_batches(bool(held))):
            with suppress(Error):  # made alone, each call finds its own error, or its way around that
                arrays = [self._checked(feeds, held) for feeds in calls]
                if outputs := run_together(executable, self._specs, arrays, states if held else None):
                    return outputs
        results: list[Any] = []
        for feeds, own in itertools.zip_longest(calls, states or ()):
            try:
                results.append(self.run(feeds, own))
            except Error as error:
                results.append(error)
        if not return_exceptions and (errors := [result for result in results if isinstance(result, Error)]):
            raise errors[0]
        return results

    def _for_batches(self, stateful: bool, progress: Progress = silent, may_compile: bool = False) -> Executable | None:
        """None if the calls have no work to share."""
        if self._is_delegated or self._structures or (stateful and self._buffers):
            return None
        on_new = None if may_compile else self._policy.check_call
        executable = self._variants.as_declared(progress, stateful, on_new=on_new, batched=True)
        return executable if isinstance(executable, Executable) and executable.program.batch else None

    def new_state(self, *, progress: Callable[[str, int, int], None] | None = None) -> State:
        """Fresh buffers or empty caches, for `run`. The first one compiles the model to work on them."""
        for spec in (*self.inputs, *self.outputs):
            if isinstance(spec, StructureSpec):
                raise NotATensorError(spec.name)
        progress, on_new = progress or silent, self._policy.check_call
        if not self._buffers:
            executable = self._variants.as_declared(progress, stateful=True, on_new=on_new)
            return CacheState(self._variants, self._device, executable, self._specs)
        initial = self._initial_buffers
        self._variants.as_declared(progress, also=[buffer.spec for buffer in self._buffers], on_new=on_new)
        return State(self._variants, self._device, {spec.name: updated for spec, updated in self._buffers}, initial)

    def warm_up(
        self,
        *examples: Mapping[str, Any],
        progress: Callable[[str, int, int], None] | None = None,
        batches: bool = False,
    ) -> None:
        """Compile now what later calls are likely to need: the code for a state, and the fallbacks of the fast code.

        Each of the `examples` is the feeds of a call, which is made, so that calls like it find their code too.
        `batches` adds the code for `run_batch`.
        """
        self._prepare_foreseen(progress or silent, every_fallback=True)
        if batches:
            for stateful in {False, any(variant.stateful for variant, _ in self._variants.loaded())}:
                self._for_batches(stateful, progress or silent, may_compile=True)
        for feeds in examples:
            self._call(feeds, _named_outputs, may_compile=True)

    def _prepare_foreseen(self, progress: Progress, every_fallback: bool) -> None:
        if self._variants.as_declared(progress):
            prepare_foreseen(
                self._source,
                self._pinned,
                self._device.platform,
                lambda variant: self._variants.prepare(variant, progress).program,
                every_fallback,
            )

    @functools.cached_property
    def _initial_buffers(self) -> dict[str, Resident]:
        return {name: self._device.keep(x) for name, x in self._source.initial_buffers().items()}

    def profile(self, feeds: Mapping[str, Any], runs: int = 20) -> list[KernelTime]:
        """Each kernel's mean time over `runs` inferences, in order, with the layers of the model that it computes."""
        return self._call(feeds, lambda route, arrays: route.executable.profile(arrays, runs))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .tglass artefact for `load`, with the model's pins, its code so far, and what its state needs."""
        from tensorglass.engine.saving import new_file

        with new_file(path) as file:
            if not self._is_delegated:
                self._prepare_foreseen(silent, every_fallback=False)
            self._write(file)

    def __reduce__(self) -> tuple[Any, ...]:
        """The pickle is the path of its artefact if that file still holds this model, and else a whole artefact."""
        artefact = self._source.artefact
        options = self.threads, self._cache.enabled, self.device, self.math, self._policy.action
        is_whole = self._is_as_stored() and not self._is_delegated
        if artefact and artefact.path and is_whole and identity_of(artefact.path) == artefact.container.identity:
            return _unpickle, (str(artefact.path), artefact.container.identity, *options)
        return _unpickle, (self._to_bytes(), None, *options)

    def __copy__(self) -> Model:
        return self  # nothing that a caller can see ever changes

    def __deepcopy__(self, memo: object) -> Model:
        return self

    def _to_bytes(self) -> bytes:
        self._write(file := io.BytesIO())
        return file.getvalue()

    def _is_as_stored(self) -> bool:
        """Whether it was loaded from an artefact, and nothing more was pinned."""
        artefact = self._source.artefact
        return bool(artefact and self._pinned.inputs == artefact.portable.signature.inputs and not self._pinned.values)

    def _write(self, file: BinaryIO) -> None:
        from tensorglass.engine.portable import portable_form

        if self._is_delegated:
            raise UnsupportedError("a model with a delegate can't be saved or pickled; compile it where it will run")
        programs: dict[str, Native] = {}
        platform = self._device.platform
        if (artefact := self._source.artefact) and self._is_as_stored():
            with self._source.naming_errors():
                artefact.container.verify()
            programs = {p.variant: p for p in artefact.programs(self._device.runs, platform.math)}
        for variant, executable in self._variants.loaded():
            if isinstance(executable, Executable):
                key = variant_key(variant, self._pinned.values)
                if key not in programs or self.threads > 1:
                    programs[key] = Native(platform.name, key, self.threads > 1, executable.program, executable.weights)
        with portable_form(self._source, self._pinned) as portable:
            write_artefact(file, portable, platform.math, list(programs.values()))

    def _require_own(self, state: State) -> None:
        if not isinstance(state, State) or state._owner is not self._variants:
            raise InputError("the state must come from this model's new_state()")

    def _run_with(self, state: State, feeds: Mapping[str, Any]) -> dict[str, Array]:
        self._require_own(state)
        if not state.inputs:
            return self.run(feeds)
        arrays = self._checked(feeds, held=state.inputs)
        with state._lock:
            is_in_place = not self._is_delegated and len(arrays) + len(state.inputs) == len(self.inputs)
            speculative = True
            if isinstance(state, CacheState) and state._fits(arrays) and is_in_place:
                try:
                    parts = state._advance(arrays)
                    return structures.assembler(tuple(parts))(list(parts.values()))
                except AssumptionError:
                    speculative = False
            # Buffers are always passed as ordinary inputs. So are caches in an unusual call, which costs a copy.
            feeds = arrays | {name: state._tensor(name) for name in state.inputs}
            outputs = self.run(feeds) if speculative else self._call(feeds, _named_outputs, speculative)
            state._replace([outputs.pop(name) for name in state.outputs])
            return {name: self._device.fetch(x) for name, x in outputs.items()} if _are_on_host(arrays) else outputs

    def _call(
        self,
        feeds: Mapping[str, Any],
        action: Callable[[_Route, list[Array]], T],
        speculative: bool = True,
        pinning: Pinning = Pinning.NONE,
        may_compile: bool = False,
    ) -> T:
        arrays = self._checked(feeds)
        route = self._route(arrays, speculative, pinning, None if may_compile else self._policy.check_call)
        try:
            return action(route, [arrays[name] for name in route.input_names])
        except SymbolicSizeError:
            return self._call(arrays, action, speculative, Pinning(pinning + 1), may_compile)
        except AssumptionError:
            return self._call(arrays, action, False, pinning, may_compile)

    def _checked(self, feeds: Mapping[str, Any], held: Collection[str] = ()) -> dict[str, Array]:
        if not isinstance(feeds, Mapping):
            raise InputError(f"the inputs must be a dict from names to arrays, not {type(feeds).__name__}")
        if pinned := [name for name in feeds if name in self._pinned.values]:
            raise InputError(f"the value of {list_names(pinned)} was pinned when the model was compiled; leave it out")
        if doubled := [name for name in feeds if name in held]:
            raise InputError(f"the state holds {list_names(doubled)}; leave it out")
        require_known("input", feeds, self._specs)
        feeds = structures.split(feeds, self._specs, self._structures)
        given = {*feeds, *held}
        if missing := [spec.name for spec in self.inputs if spec.name not in given]:
            raise MissingInputError(f"no value was given for the input {list_names(missing)}")
        arrays = {name: as_array(self._specs[name], value, self._device) for name, value in feeds.items()}
        for name, array in arrays.items():
            if not (self._specs[name].shape == () and set(array.shape) == {1} and self._source.is_onnx):
                require_shape(self._specs[name], array.shape)
        return arrays

    def _route(self, arrays: dict[str, Array], speculative: bool, pinning: Pinning, on_new: OnNew | None) -> _Route:
        specs = [spec for spec in self._specs.values() if spec.name in arrays]
        executable = self._variants.for_call(specs, arrays, speculative, pinning, on_new)
        assemble = structures.assembler(tuple(port.name for port in executable.program.outputs))
        route = _Route(executable, [port.name for port in executable.program.inputs], assemble, _are_on_host(arrays))
        if len(self._routes) >= _MOST_ROUTES:
            self._routes.clear()
        is_uniform = route.is_on_host or all(map(is_on_a_device, arrays.values()))
        if speculative and not self._variants.structural_inputs and is_uniform:
            self._routes[_route_key(arrays)] = route
        return route


def _route_key(feeds: Mapping[str, Array]) -> object:
    return *feeds, *[(x.shape, x.dtype, x.device) for x in feeds.values()]


def _are_on_host(arrays: Mapping[str, Resident]) -> bool:
    return all(isinstance(x, np.ndarray) for x in arrays.values())


def _unpickle(
    source: str | bytes,
    identity: str | None,
    threads: int,
    uses_cache: bool,
    device: str = "cpu",
    math: str = "default",
    on_recompile: OnRecompile = "allow",
) -> Model:
    artefact = open_artefact(Path(source) if isinstance(source, str) else source, Cache(uses_cache))
    if identity not in (None, artefact.container.identity):
        raise ModelError(f"{artefact.path} has changed since the model was pickled; load it again")
    return compile(artefact, threads=threads, cache=uses_cache, device=device, math=math, on_recompile=on_recompile)


def _named_outputs(route: _Route, arrays: list[Array]) -> dict[str, Array]:
    return route.assemble(route.executable.run(arrays))
