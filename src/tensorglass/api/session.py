"""The stand-in for `onnxruntime.InferenceSession`."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from tensorglass.api.options import RunOptions, SessionOptions
from tensorglass.api.providers import CPU, CUDA, ProviderOptions, Providers, choose_device
from tensorglass.engine.model import Model
from tensorglass.engine.recompiling import OnRecompile
from tensorglass.errors import InputError, RunError
from tensorglass.ir.signature import TensorSpec
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.device import Device
from tensorglass.samples.fitting import require_known
from tensorglass.sources.model_source import ModelSource, Source

if TYPE_CHECKING:
    from tensorglass.formats.onnx import OnnxModel

_UNWRITTEN_FILES = {
    "enable_profiling": "use `tensorglass bench --profile`",
    "optimized_model_filepath": "compiled code is cached without it",
}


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


class InferenceSession:
    """A compiled model behind ONNX Runtime's methods. Any number of threads may call `run` at once."""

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
        if not isinstance(sess_options, SessionOptions | None):
            given = type(sess_options)
            raise InputError(
                f"sess_options must be tensorglass's SessionOptions, not {given.__module__}.{given.__name__}"
            )
        self._options = options = copy.deepcopy(sess_options) or SessionOptions()
        for name, advice in _UNWRITTEN_FILES.items():
            if getattr(options, name):
                warnings.warn(f"tensorglass writes no file for {name}; {advice}", stacklevel=2)
        if onnxruntime_only:
            warnings.warn(f"tensorglass has no use for {', '.join(onnxruntime_only)}", stacklevel=2)

        source = ModelSource(path_or_bytes, Cache())
        self._model = self._compiled(
            source, choose_device(providers, provider_options, self._threads, source), on_recompile
        )
        self._declared_outputs = {spec.name: spec.shape for spec in source.signature(in_parts=True).outputs}

    @property
    def _threads(self) -> int | None:
        return self._options.intra_op_num_threads or None

    def _compiled(self, source: ModelSource, device: Device, on_recompile: OnRecompile) -> Model:
        return Model(
            source, None, _overridden_sizes(source, self._options), None, device, Cache(), on_recompile=on_recompile
        )

    def warm_up(self, *examples: Mapping[str, Any]) -> None:
        """As `Model.warm_up`. ONNX Runtime has no such method."""
        self._model.warm_up(*examples)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs in that order, or all of them."""
        if run_options is not None and run_options.terminate:
            raise RunError("the run was not started, as `terminate` is set in its options")
        outputs = self._model.run(input_feed)
        if not output_names:
            return list(outputs.values())
        try:
            return [outputs[name] for name in output_names]
        except (KeyError, TypeError):
            if isinstance(output_names, list | tuple):
                require_known("output", map(str, output_names), outputs)
            raise InputError(f"output_names must be a list of names or None, not {output_names!r}") from None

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
