"""The providers that can be delegates, and their sessions, in which ONNX Runtime's CPU provider computes nothing."""

from __future__ import annotations

import importlib
import importlib.util
import platform
import re
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from tensorglass.errors import InputError
from tensorglass.formats.onnx.writer import save_model
from tensorglass.formats.onnx.writer.saving import INLINE_LIMIT
from tensorglass.ir.dtypes import Array
from tensorglass.systems import system
from tensorglass.targets import real_runtime
from tensorglass.targets.qnn import plugin as qnn
from tensorglass.targets.qnn.socs import DEFAULT_SOC
from tensorglass.targets.target import ProviderError

_ONLY_FATAL = 4
_UNSOUND_REWRITES = ["DivMulFusion"]
"""After a cast is eliminated, it can read the wrong operand."""
_STATUS = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : ")
_LONGEST_COMPLAINT = 600


class Survey(NamedTuple):
    """Texts that hold the names of nodes. ONNX Runtime extends a name when it rewrites a node, or drops it."""

    taken: list[str]
    left: list[str]


class ProviderSession(NamedTuple):
    native: Any
    lock: AbstractContextManager[Any]

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        with self.lock:
            outputs: list[Array] = self.native.run(None, feeds)
        return outputs


class Delegate:
    """A provider with its options. Making one fails if the provider is not installed."""

    name: str
    provider: str
    remedy: str
    """How to get the provider."""
    lock: AbstractContextManager[Any] = nullcontext()

    def __init__(self, options: Mapping[str, str], threads: int) -> None:
        self.options, self._threads = dict(options), threads
        with self._reporting():
            self._find()
        runtime = real_runtime.load()
        if not hasattr(runtime.InferenceSession, "get_provider_graph_assignment_info"):
            raise InputError(f"a delegate needs ONNX Runtime 1.24 or later, not {runtime.__version__}; upgrade it")

    def open(self, model: onnx.ModelProto) -> ProviderSession | None:
        """None unless the provider takes all of the model. `survey` tells why."""
        try:
            native = self._session(model, exclusive=True)
        except Exception:  # ONNX Runtime's errors have no common base
            return None
        return ProviderSession(native, self.lock) if self._assignment(native).taken else None

    def survey(self, model: onnx.ModelProto) -> Survey:
        with self._reporting():
            try:
                native = self._session(model, exclusive=False)
            except Exception as error:
                if "NOT_IMPLEMENTED" not in str(error):
                    raise
                return Survey([], [str(error)])  # the CPU provider lacks a node that this one left
        if self.provider not in native.get_providers():
            raise ProviderError(
                f"the delegate {self.name!r} is installed but did not start; check its device, driver and options"
            )
        return self._assignment(native)

    def _find(self) -> None:
        if real_runtime.find() is None or self.provider not in real_runtime.load().get_available_providers():
            raise InputError(f"the delegate {self.name!r} needs ONNX Runtime with {self.provider}; {self.remedy}")

    def _attach(self, settings: Any) -> list[Any] | None:
        """Add a plug-in to the session's settings, or return the list of providers that are built in."""
        return [(self.provider, self.options)]

    def _session(self, model: onnx.ModelProto, exclusive: bool) -> Any:
        settings = real_runtime.load().SessionOptions()
        settings.log_severity_level, settings.intra_op_num_threads = _ONLY_FATAL, self._threads
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # our kernels need the cores
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(exclusive)))
        providers = self._attach(settings)
        with self.lock, _stored(model) as source:
            # With `enable_fallback`, the Python wrapper answers a provider's failure by moving to the CPU.
            return real_runtime.load().InferenceSession(
                source, settings, providers, enable_fallback=0, disabled_optimizers=_UNSOUND_REWRITES
            )

    def _assignment(self, native: Any) -> Survey:
        survey = Survey([], [])
        for group in native.get_provider_graph_assignment_info():
            side = survey.taken if group.ep_name == self.provider else survey.left
            side.extend(node.name for node in group.get_nodes())
        return survey

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise ProviderError(
                f"the delegate {self.name!r} failed: {complaint(error)}; check its options, or compile without it"
            ) from None


class CoreMl(Delegate):
    name, provider, remedy = "coreml", "CoreMLExecutionProvider", "on macOS, pip install onnxruntime"


class Cuda(Delegate):
    name, provider, remedy = "cuda", "CUDAExecutionProvider", "install onnxruntime-gpu in place of onnxruntime"


class MiGraphX(Delegate):
    name, provider = "migraphx", "MIGraphXExecutionProvider"
    remedy = "install AMD's onnxruntime-migraphx in place of onnxruntime"


class Qnn(Delegate):
    name, provider = "qnn", qnn.PROVIDER

    def _find(self) -> None:
        qnn.require_plugin("the delegate 'qnn'")
        soc = self.options.pop("soc", None)
        defaults = qnn.provider_options(soc or DEFAULT_SOC)
        is_simulated = system.name == "linux" and platform.machine() == "x86_64"
        if not (soc or is_simulated):
            defaults = {"backend_path": defaults["backend_path"]}  # a device knows its own SoC
        if "backend_type" in self.options:
            del defaults["backend_path"]
        # By default the provider leaves the quantizers at a graph's edges to the CPU provider.
        self.options = {**defaults, "offload_graph_io_quantization": "0", **self.options}
        self._devices = qnn.devices()

    def _attach(self, settings: Any) -> None:
        settings.add_provider_for_devices(self._devices, self.options)


class WebGpu(Delegate):
    name, provider, remedy = "webgpu", "WebGpuExecutionProvider", "pip install onnxruntime onnxruntime-ep-webgpu"
    lock = threading.Lock()
    """Its sessions share one command encoder."""
    _PLUGIN = "onnxruntime_ep_webgpu"

    def _find(self) -> None:
        self._device = None
        if importlib.util.find_spec(self._PLUGIN) is None:
            return super()._find()
        real_runtime.require("onnxruntime", "the delegate 'webgpu'")
        with self.lock:
            if not self._devices():
                library = importlib.import_module(self._PLUGIN).get_library_path()
                real_runtime.load().register_execution_provider_library(self.provider, library)
                if not self._devices():
                    real_runtime.load().unregister_execution_provider_library(self.provider)
                    raise InputError(
                        "the delegate 'webgpu' finds no GPU; install a driver, "
                        "or set ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1 to use a software one"
                    )
            self._device = self._devices()[0]

    def _devices(self) -> list[Any]:
        return [device for device in real_runtime.load().get_ep_devices() if device.ep_name == self.provider]

    def _attach(self, settings: Any) -> list[Any] | None:
        if self._device is None:
            return super()._attach(settings)
        settings.add_provider_for_devices([self._device], self.options)
        return None


DELEGATES: dict[str, type[Delegate]] = {kind.name: kind for kind in (CoreMl, Cuda, MiGraphX, Qnn, WebGpu)}


def find_delegate(name: str, options: Mapping[str, Any] | None, threads: int) -> Delegate:
    if not isinstance(name, str) or name.lower() not in DELEGATES:
        raise InputError(f"unknown delegate {name!r}; choose from {', '.join(DELEGATES)}")
    if not isinstance(options, Mapping | None):
        raise InputError(f"delegate_options must be a dict, not {type(options).__name__}")
    texts = {str(key): str(int(value) if isinstance(value, bool) else value) for key, value in (options or {}).items()}
    return DELEGATES[name.lower()](texts, threads)


def complaint(error: Exception) -> str:
    """ONNX Runtime's message, on one line."""
    text = " ".join(_STATUS.sub("", str(error)).split()).rstrip(".") or type(error).__name__
    return text if len(text) <= _LONGEST_COMPLAINT else f"…{text[-_LONGEST_COMPLAINT:]}"


@contextmanager
def _stored(model: onnx.ModelProto) -> Iterator[bytes | Path]:
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) <= INLINE_LIMIT:
        yield model.SerializeToString()
        return
    with tempfile.TemporaryDirectory(prefix="tensorglass-", ignore_cleanup_errors=True) as folder:
        yield save_model(model, Path(folder, "partition.onnx"))[0]
