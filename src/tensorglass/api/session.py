"""The stand-in for `onnxruntime.InferenceSession`."""

from __future__ import annotations

import copy
import functools
import os
import time
import warnings
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from tensorglass.api import exceptions
from tensorglass.api.binding import IOBinding
from tensorglass.api.exceptions import Incomplete, also
from tensorglass.api.options import RunOptions, SessionOptions, checked_copy
from tensorglass.api.profiling import Profile
from tensorglass.api.providers import CPU, CUDA, ProviderOptions, Providers, choose_device
from tensorglass.api.values import OrtValue, content_of, placed
from tensorglass.engine.model import Model
from tensorglass.engine.recompiling import OnRecompile
from tensorglass.errors import Error, InputError, MissingInputError, RunError, UnsupportedError
from tensorglass.ir.signature import TensorSpec
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.device import Device
from tensorglass.samples.fitting import list_names, require_known
from tensorglass.sources.model_source import ModelSource, Source

if TYPE_CHECKING:
    from tensorglass.formats.onnx import OnnxModel

_TUNING_ARGUMENTS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
_MOST_BACKGROUND_RUNS = 8


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[int | str | None]
    """None for a size that has no name."""


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession(Incomplete):
    """A compiled model behind ONNX Runtime's methods. Any number of threads may call `run` at once."""

    _profile: Profile | None = None

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        *,
        on_recompile: OnRecompile = "allow",
        **onnxruntime_only: Any,
    ) -> None:
        self._options = options = checked_copy(sess_options)
        if options.optimized_model_filepath:
            warnings.warn("tensorglass writes no optimized_model_filepath; its code is cached without it", stacklevel=2)
        if unused := [name for name in onnxruntime_only if name not in _TUNING_ARGUMENTS]:
            warnings.warn(f"tensorglass has no use for {', '.join(unused)}", stacklevel=2)
        profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        began = time.perf_counter()

        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        """Libraries read it, although it is private in ONNX Runtime too."""
        source = _opened(path_or_bytes)
        device = choose_device(providers, provider_options, self._threads, source)
        self._model = self._compiled(source, device, on_recompile)
        self._declared_outputs = {spec.name: spec.shape for spec in source.signature(in_parts=True).outputs}
        if profile:
            profile.add_phase("session_initialization", began)
            self._profile = profile
            weakref.finalize(self, profile.close)

    @property
    def _threads(self) -> int | None:
        return max(self._options.intra_op_num_threads, 0) or None

    def _compiled(self, source: ModelSource, device: Device, on_recompile: OnRecompile) -> Model:
        try:
            sizes = _overridden_sizes(source, self._options)
            return Model(source, None, sizes, None, device, Cache(), on_recompile=on_recompile)
        except Error as error:
            raise exceptions.in_compiling(error) from None

    def warm_up(self, *examples: Mapping[str, Any]) -> None:
        """As `Model.warm_up`. ONNX Runtime has no such method."""
        self._model.warm_up(*map(self._feeds, examples))

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs in that order, or all of them."""
        try:
            return self._outputs(output_names, input_feed, run_options)
        except Error as error:
            raise exceptions.in_running(error) from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [
            placed(y, "cpu", self._model._device) for y in self.run(output_names, input_dict_ort_values, run_options)
        ]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread runs it, and calls `callback` with the outputs, `user_data`, and a failure's message or ""."""
        feeds = self._feeds(input_feed)
        if missing := [x.name for x in self._model.inputs if x.name not in feeds and "optional" not in x.type]:
            raise MissingInputError(f"no value was given for the input {list_names(missing)}")

        def answer(run: Future[list[Any]]) -> None:
            error = run.exception()
            callback([] if error else run.result(), user_data, str(error) or repr(error) if error else "")

        _background(os.getpid()).submit(self.run, output_names, feeds, run_options).add_done_callback(answer)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not isinstance(iobinding, IOBinding) or iobinding._session is not self:
            raise also(InputError("the binding must come from this session's io_binding()"), ValueError)
        iobinding._run(run_options)

    def _feeds(self, given: Mapping[str, Any] | None) -> dict[str, Any]:
        """An input whose value is None is left out, even if the model has none of that name."""
        if given is None and not self._model.inputs:
            return {}
        try:
            return {name: content_of(x) for name, x in given.items() if x is not None}  # type: ignore[union-attr]
        except AttributeError:
            raise InputError(f"the inputs must be a dict from names to arrays, not {type(given).__name__}") from None

    def _outputs(self, names: Sequence[str] | None, given: Mapping[str, Any], options: RunOptions | None) -> list[Any]:
        if options is not None and options.terminate:
            raise RunError("the run was not started, as `terminate` is set in its options")
        feeds, profile = self._feeds(given), self._profile
        outputs = self._profiled(feeds, profile) if profile and profile.is_recording else self._model.run(feeds)
        if not names:
            return list(outputs.values())
        try:
            return [outputs[name] for name in names]
        except (KeyError, TypeError):
            if isinstance(names, list | tuple):
                require_known("output", map(str, names), outputs)
            raise InputError(f"output_names must be a list of names or None, not {names!r}") from None

    def _profiled(self, feeds: Mapping[str, Any], profile: Profile) -> dict[str, Any]:
        """The kernels are timed in a repetition of the run, so they follow it in the trace."""
        began = time.perf_counter()
        outputs = self._model.run(feeds)
        profile.add_phase("model_run", began)
        began = time.perf_counter()
        profile.add_kernels(self._model.profile(feeds, 1), began, self.get_providers()[0])
        return outputs

    def end_profiling(self) -> str:
        """Writes the trace and returns its path, or "" if profiling was not enabled."""
        if self._profile is None:
            return ""
        self._profile.close()
        return self._profile.path

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_ns if self._profile else 0

    def disable_fallback(self) -> None:
        """A session never moves to another provider after a failure."""

    def enable_fallback(self) -> None:
        """Accepted, but a failure on a GPU is still raised."""

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg(spec.name, spec.type, _named_sizes(spec)) for spec in self._model.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg(spec.name, spec.type, _named_sizes(spec)) for spec in self._model.optional_inputs]

    def get_outputs(self) -> list[NodeArg]:
        symbols = {size for argument in self.get_inputs() for size in argument.shape}
        return [
            NodeArg(spec.name, spec.type, _output_sizes(spec, self._declared_outputs.get(spec.name), symbols))
            for spec in self._model.outputs
        ]

    def get_modelmeta(self) -> ModelMetadata:
        """Formats other than ONNX lack some of these fields, and have others."""
        blank = vars(ModelMetadata("", "", "", "", "", 0, {}))
        return ModelMetadata(**{name: copy.deepcopy(self._model.metadata.get(name, x)) for name, x in blank.items()})

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU] if self._model.device == "cpu" else [CUDA, CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self.get_providers()}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        source = self._model._source
        device = choose_device(providers, provider_options, self._threads, source)
        if (device.name, device.platform.math) != (self._model.device, self._model.math):
            self._model = self._compiled(source, device, self._model._policy.action)


def _opened(path_or_bytes: Source) -> ModelSource:
    """A model that can't be found or parsed fails here, and one that is not valid fails when it is compiled."""
    kind: type[Exception] = exceptions.InvalidProtobuf
    if isinstance(path_or_bytes, str | os.PathLike) and not os.path.exists(path_or_bytes):
        kind = exceptions.NoSuchFile
    try:
        source = ModelSource(path_or_bytes, Cache())
        kind = exceptions.InvalidProtobuf
        source.signature(in_parts=True)
    except InputError as error:
        raise also(error, TypeError) from None
    except UnsupportedError as error:
        raise exceptions.in_compiling(error) from None
    except Error as error:
        raise also(error, kind) from None
    return source


@functools.cache
def _background(process: int) -> ThreadPoolExecutor:
    """A forked child needs threads of its own."""
    return ThreadPoolExecutor(_MOST_BACKGROUND_RUNS, "tensorglass")


def _overridden_sizes(source: ModelSource, options: SessionOptions) -> dict[str, int]:
    """One set of options often serves several models, so an override that matches nothing is no error."""
    inputs = source.signature(in_parts=True).inputs
    symbols = {size for spec in inputs for size in spec.shape or ()}
    sizes = {name: size for name, size in options.sizes_by_name.items() if name in symbols}
    if options.sizes_by_denotation and source.format == "onnx":
        declared = cast("OnnxModel", source.parsed).proto.graph.input
        axes = {value.name: value.type.tensor_type.shape.dim for value in declared}
        for spec in inputs:
            for symbol, axis in zip(spec.shape or (), axes.get(spec.name, ()), strict=False):
                if isinstance(symbol, str) and axis.denotation.lower() in options.sizes_by_denotation:
                    sizes[symbol] = options.sizes_by_denotation[axis.denotation.lower()]
    return sizes


def _named_sizes(spec: TensorSpec) -> list[int | str | None]:
    """The reader names an anonymous size after its tensor and its axis."""
    return [None if size == f"{spec.name}.{axis}" else size for axis, size in enumerate(spec.shape or ())]


def _output_sizes(
    inferred: TensorSpec, declared: tuple[int | str, ...] | None, symbols: Collection[object]
) -> list[int | str | None]:
    """What compilation found to be fixed, else what the file says, else an input's symbol."""
    found = inferred.shape or ()
    if declared is None or len(declared) != len(found):
        return [size if isinstance(size, int) or size in symbols else None for size in found]
    stated = _named_sizes(inferred._replace(shape=declared))
    return [
        size if isinstance(size, int) or (name is None and size in symbols) else name
        for size, name in zip(found, stated, strict=True)
    ]
