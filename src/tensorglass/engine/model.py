"""A compiled model, and the function that makes one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorglass.engine import loader
from tensorglass.engine.origin import Origin, Source
from tensorglass.engine.pins import list_names, pin, require_known, require_shape
from tensorglass.engine.samples import fit_value
from tensorglass.engine.state import BufferState, CacheState, State
from tensorglass.engine.variants import Load, Runnable, Variants, silent
from tensorglass.errors import InputError
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import TensorSpec
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.executable import AssumptionError
from tensorglass.runtime.host import available_cores
from tensorglass.runtime.program import KernelTime

MAX_THREADS = 1024
_MOST_ROUTES = 4096

T = TypeVar("T")


def compile(
    source: Source,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
    threads: int | None = None,
    *,
    cache: bool = True,
    progress: Callable[[str, int, int], None] | None = None,
) -> Model:
    """`tensorglass.compile`, for our own kernels alone."""
    store = Cache(cache)
    return Model(Origin(source, store), shapes, dims, values, thread_count(threads), store, progress)


def thread_count(threads: int | None) -> int:
    if threads is None:
        threads = available_cores()
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return int(threads)


class Partition(NamedTuple):
    """Layers that run together, in a model that has a delegate."""

    device: str
    """The delegate's name, or "cpu" for our kernels."""
    layers: tuple[str, ...]


class _Route(NamedTuple):
    """The code for feeds of some names, types and shapes, and the position among them of each input that it takes."""

    executable: Runnable
    positions: Sequence[int]
    output_names: Sequence[str]


class Model:
    """A model that is ready to run. Get one from `compile`. Any number of threads may call it at once.

    One compilation normally serves every call. Another is made, and kept, when a call breaks what that one assumed:
    it overrides a stored default, or gives different sizes to axes that the file names alike. A model whose very
    structure depends on an input, as when that holds a list of axes, is compiled when it is first run.
    """

    _grows_caches_in_place = True

    def __init__(
        self,
        origin: Origin,
        shapes: Mapping[str, Sequence[int]] | None,
        dims: Mapping[str, int] | None,
        values: Mapping[str, Any] | None,
        threads: int,
        cache: Cache,
        progress: Callable[[str, int, int], None] | None = None,
        load: Load = loader.load,
    ) -> None:
        signature = origin.signature()
        self._pinned = pin(signature, shapes, dims, values)
        self._routes: dict[object, _Route] = {}
        self._variants = Variants(origin, self._pinned, threads, cache, self._routes.clear, load)

        self.threads = threads
        self.inputs: tuple[TensorSpec, ...] = self._pinned.inputs
        self.optional_inputs = tuple(spec for spec in signature.optional_inputs if spec.name not in self._pinned.values)
        """Inputs that have a stored default."""
        self.outputs: tuple[TensorSpec, ...] = signature.outputs
        self.metadata: dict[str, Any] = signature.metadata
        self._specs = {spec.name: spec for spec in (*self.inputs, *self.optional_inputs)}
        self._origin, self._buffers = origin, signature.buffers
        self._specs |= {buffer.spec.name: buffer.spec for buffer in self._buffers}
        if first := self._variants.as_declared(progress or silent):
            self.outputs = tuple(port.spec for port in first.program.outputs)

    @property
    def partitions(self) -> tuple[Partition, ...]:
        """What runs where, in order, as last compiled. Empty without a delegate."""
        return ()

    def run(self, feeds: Mapping[str, Any], state: State | None = None) -> dict[str, Array]:
        """The outputs by name, in the model's order. They belong to the caller, and the feeds are not changed.

        With a `state`, the inputs and outputs that it stands in for are left out, and it moves on by this call.
        """
        if state is not None:
            return self._run_with(state, feeds)
        try:
            key = (*feeds, *[(x.shape, x.dtype) for x in feeds.values()])
            executable, positions, output_names = self._routes[key]
            arrays = [np.asarray(x, order="C") for x in feeds.values()]
            return dict(zip(output_names, executable.run([arrays[i] for i in positions]), strict=True))
        except (KeyError, AttributeError, TypeError):
            optimistic = True  # these feeds have not been checked yet
        except AssumptionError:
            optimistic = False
        return self._call(feeds, _named_outputs, optimistic)

    def new_state(self, *, progress: Callable[[str, int, int], None] | None = None) -> State:
        """Fresh buffers or empty caches, for `run`. The first one compiles the model to work on them."""
        if not self._buffers:
            return CacheState(
                self._variants, self._variants.as_declared(progress or silent, stateful=True), self._specs
            )
        initial = self._initial_buffers
        self._variants.as_declared(progress or silent, also=[buffer.spec for buffer in self._buffers])
        return BufferState(self._variants, self._buffers, initial)

    @functools.cached_property
    def _initial_buffers(self) -> dict[str, Array]:
        return self._origin.initial_buffers()

    def profile(self, feeds: Mapping[str, Any], runs: int = 20) -> list[KernelTime]:
        """Each kernel's mean time over `runs` inferences, in order, with the layers of the model that it computes."""
        return self._call(feeds, lambda route, arrays: route.executable.profile(arrays, runs))

    def _run_with(self, state: State, feeds: Mapping[str, Any]) -> dict[str, Array]:
        if not isinstance(state, State) or state._owner is not self._variants:
            raise InputError("the state must come from this model's new_state()")
        if not state.inputs:
            return self.run(feeds)
        arrays = self._checked(feeds, held=state.inputs)
        with state._lock:
            is_in_place = self._grows_caches_in_place and len(arrays) + len(state.inputs) == len(self.inputs)
            optimistic = True
            if isinstance(state, CacheState) and state._fits(arrays) and is_in_place:
                try:
                    return state._advance(arrays)
                except AssumptionError:
                    optimistic = False
            # Buffers always go the way of a call with no state. Caches do in an unusual call, at the price of a copy.
            feeds = {**arrays, **state._contents()}
            outputs = self.run(feeds) if optimistic else self._call(feeds, _named_outputs, optimistic)
            state._replace([outputs.pop(name) for name in state.outputs])
            return outputs

    def _call(self, feeds: Mapping[str, Any], action: Callable[[_Route, list[Array]], T], optimistic: bool = True) -> T:
        arrays = self._checked(feeds)
        route, ordered = self._route(arrays, optimistic), list(arrays.values())
        try:
            return action(route, [ordered[i] for i in route.positions])
        except AssumptionError:
            return self._call(arrays, action, optimistic=False)

    def _checked(self, feeds: Mapping[str, Any], held: Collection[str] = ()) -> dict[str, Array]:
        if not isinstance(feeds, Mapping):
            raise InputError(f"the inputs must be a dict from names to arrays, not {type(feeds).__name__}")
        if pinned := [name for name in feeds if name in self._pinned.values]:
            raise InputError(f"the value of {list_names(pinned)} was pinned when the model was compiled; leave it out")
        if doubled := [name for name in feeds if name in held]:
            raise InputError(f"the state holds {list_names(doubled)}; leave it out")
        require_known("input", feeds, self._specs)
        given = {*feeds, *held}
        if missing := [spec.name for spec in self.inputs if spec.name not in given]:
            raise InputError(f"no value was given for the input {list_names(missing)}")
        arrays = {name: as_array(self._specs[name], value) for name, value in feeds.items()}
        for name, array in arrays.items():
            require_shape(self._specs[name], array.shape)
        return arrays

    def _route(self, arrays: dict[str, Array], optimistic: bool) -> _Route:
        executable = self._variants.for_call([s for s in self._specs.values() if s.name in arrays], arrays, optimistic)
        program, positions = executable.program, {name: position for position, name in enumerate(arrays)}
        route = _Route(executable, [positions[p.name] for p in program.inputs], [p.name for p in program.outputs])
        if len(self._routes) >= _MOST_ROUTES:
            self._routes.clear()
        if optimistic and not self._variants.structural_inputs:
            self._routes[(*arrays, *[(x.shape, x.dtype) for x in arrays.values()])] = route
        return route


def _named_outputs(route: _Route, arrays: list[Array]) -> dict[str, Array]:
    return dict(zip(route.output_names, route.executable.run(arrays), strict=True))


def as_array(spec: TensorSpec, value: Any) -> Array:
    """Plain Python numbers take the input's type. Anything that has a type of its own must have the right one."""
    if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
        return np.asarray(fit_value(spec, value), order="C")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"input {spec.name!r} can't be read as an array: {error}") from None
    if array.dtype.name != spec.element.label:
        raise InputError(f"input {spec.name!r} must be {spec.element}, not {array.dtype.name}; convert it with astype")
    return np.asarray(array, spec.dtype, order="C")
