"""A compiled model, and the function that makes one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorglass.engine import loader
from tensorglass.engine.origin import Origin, Source
from tensorglass.engine.pins import Variant, list_names, pin, require_known, require_shape
from tensorglass.engine.samples import fit_value
from tensorglass.errors import InputError
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import NeedsInputShapesError, NeedsInputValuesError, TensorSpec
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.executable import Executable, NotFiniteError
from tensorglass.runtime.host import available_cores
from tensorglass.runtime.program import KernelTime

MAX_THREADS = 1024
_MOST_VARIANTS = 16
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
    """Compile a model to native code for this machine, once for all input sizes.

    `source` is a path, `hf:owner/repo/path/in/repo`, ONNX bytes or an `onnx.ModelProto`. `shapes` pins inputs' shapes,
    `dims` symbolic sizes and `values` inputs' values; none is ever required. `threads` defaults to the cores that
    the process may use. With `cache=False`, nothing is read from or written to the compile cache. `progress` is
    called with the name of a phase, the steps done and the steps in all.
    """
    store = Cache(cache)
    return Model(Origin(source, store), shapes, dims, values, thread_count(threads), store, progress)


def thread_count(threads: int | None) -> int:
    if threads is None:
        threads = available_cores()
    if not isinstance(threads, int | np.integer) or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return int(threads)


def _silent(phase: str, done: int, total: int) -> None:
    pass


class _Route(NamedTuple):
    """The code for feeds of some names, types and shapes, and the position among them of each input that it takes."""

    executable: Executable
    positions: Sequence[int]
    output_names: Sequence[str]


class Model:
    """A model that is ready to run. Get one from `compile`. Any number of threads may call it at once.

    One compilation normally serves every call. Another is made, and kept, when a call breaks what that one assumed:
    it overrides a stored default, or gives different sizes to axes that the file names alike. A model whose very
    structure depends on an input, as when that holds a list of axes, is compiled when it is first run.
    """

    def __init__(
        self,
        origin: Origin,
        shapes: Mapping[str, Sequence[int]] | None,
        dims: Mapping[str, int] | None,
        values: Mapping[str, Any] | None,
        threads: int,
        cache: Cache,
        progress: Callable[[str, int, int], None] | None = None,
    ) -> None:
        signature, progress = origin.signature(), progress or _silent
        self._origin, self._cache = origin, cache
        self._pinned = pin(signature, shapes, dims, values)
        self._executables: dict[object, Executable] = {}
        self._routes: dict[object, _Route] = {}
        self._structural_inputs: set[str] = set()
        self._needs_shapes = False
        self._lock = threading.Lock()

        self.threads = threads
        self.inputs: tuple[TensorSpec, ...] = self._pinned.inputs
        self.optional_inputs = tuple(spec for spec in signature.optional_inputs if spec.name not in self._pinned.values)
        """Inputs that have a stored default."""
        self.outputs: tuple[TensorSpec, ...] = signature.outputs
        self.metadata: dict[str, Any] = signature.metadata
        if all(spec.shape is not None for spec in self.inputs) and (first := self._load(self._pinned, progress)):
            self.outputs = tuple(port.spec for port in first.program.outputs)

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs by name, in the model's order. They belong to the caller, and the feeds are not changed."""
        try:
            key = (*feeds, *[(x.shape, x.dtype) for x in feeds.values()])
            executable, positions, output_names = self._routes[key]
            arrays = [np.asarray(x, order="C") for x in feeds.values()]
            return dict(zip(output_names, executable.run([arrays[i] for i in positions]), strict=True))
        except (KeyError, AttributeError, TypeError):
            finite = True  # these feeds have not been checked yet
        except NotFiniteError:
            finite = False

        def named_outputs(route: _Route, arrays: list[Array]) -> dict[str, Array]:
            return dict(zip(route.output_names, route.executable.run(arrays), strict=True))

        return self._call(feeds, named_outputs, finite)

    def profile(self, feeds: Mapping[str, Any], runs: int = 20) -> list[KernelTime]:
        """Each kernel's mean time over `runs` inferences, in order, with the layers of the model that it computes."""
        return self._call(feeds, lambda route, arrays: route.executable.profile(arrays, runs))

    def _call(self, feeds: Mapping[str, Any], action: Callable[[_Route, list[Array]], T], finite: bool = True) -> T:
        arrays = self._checked(feeds)
        ordered = list(arrays.values())
        route = self._route(arrays, finite_only=finite)
        try:
            return action(route, [ordered[i] for i in route.positions])
        except NotFiniteError:
            return self._call(arrays, action, finite=False)

    def _checked(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        if not isinstance(feeds, Mapping):
            raise InputError(f"the inputs must be a dict from names to arrays, not {type(feeds).__name__}")
        specs = {spec.name: spec for spec in (*self.inputs, *self.optional_inputs)}
        if pinned := [name for name in feeds if name in self._pinned.values]:
            raise InputError(f"the value of {list_names(pinned)} was pinned when the model was compiled; leave it out")
        require_known("input", feeds, specs)
        if missing := [spec.name for spec in self.inputs if spec.name not in feeds]:
            raise InputError(f"no value was given for the input {list_names(missing)}")
        arrays = {name: _as_array(specs[name], value) for name, value in feeds.items()}
        for name, array in arrays.items():
            require_shape(specs[name], array.shape)
        return arrays

    def _route(self, arrays: dict[str, Array], finite_only: bool) -> _Route:
        with self._lock:
            executable = None
            while executable is None:
                executable = self._load(self._variant_for(arrays, finite_only), _silent)
        program, names = executable.program, list(arrays)
        route = _Route(
            executable, [names.index(port.name) for port in program.inputs], [p.name for p in program.outputs]
        )
        if len(self._routes) >= _MOST_ROUTES:
            self._routes.clear()
        if finite_only and not self._structural_inputs:
            self._routes[(*arrays, *[(x.shape, x.dtype) for x in arrays.values()])] = route
        return route

    def _variant_for(self, arrays: Mapping[str, Array], finite_only: bool) -> Variant:
        given = [spec for spec in (*self.inputs, *self.optional_inputs) if spec.name in arrays]
        free = [spec for spec in given if spec.name not in self._structural_inputs]
        sizes: dict[int | str, set[int]] = {}
        for spec in free:
            for declared, size in zip(spec.shape or (), arrays[spec.name].shape, strict=False):
                sizes.setdefault(declared, set()).add(size)

        def fitted(spec: TensorSpec) -> TensorSpec:
            actual = arrays[spec.name].shape
            declared = spec.shape or (None,) * len(actual)
            own = (
                d if d is not None and len(sizes[d]) == 1 else f"{spec.name}.{axis}" for axis, d in enumerate(declared)
            )
            return spec._replace(shape=actual if self._needs_shapes else tuple(own))

        values = {spec.name: arrays[spec.name].copy() for spec in given if spec.name in self._structural_inputs}
        return Variant(tuple(map(fitted, free)), {**self._pinned.values, **values}, finite_only)

    def _load(self, variant: Variant, progress: Callable[[str, int, int], None]) -> Executable | None:
        """None if it turns out that more of the inputs must be built in."""
        key = variant.key()
        if key not in self._executables:
            try:
                executable = loader.load(self._origin, variant, self.threads, self._cache, progress)
            except NeedsInputValuesError as needed:
                if self._structural_inputs.issuperset(needed.names):
                    raise
                self._structural_inputs.update(needed.names)
                return None
            except NeedsInputShapesError:
                if all(isinstance(size, int) for spec in variant.inputs for size in spec.shape or ()):
                    raise
                self._needs_shapes = True
                return None
            if len(self._executables) >= _MOST_VARIANTS:
                del self._executables[next(iter(self._executables))]
                self._routes.clear()
            self._executables[key] = executable
        return self._executables[key]


def _as_array(spec: TensorSpec, value: Any) -> Array:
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
