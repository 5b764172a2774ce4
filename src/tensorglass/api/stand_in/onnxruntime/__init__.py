"""tensorglass under ONNX Runtime's names. `tensorglass.replace_onnxruntime` puts this package's folder on the path."""

# ruff: noqa: F401

import pkgutil
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import NoReturn

from tensorglass.api import exceptions
from tensorglass.api.binding import IOBinding
from tensorglass.api.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_default_logger_severity,
)
from tensorglass.api.providers import get_all_providers, get_available_providers, get_device
from tensorglass.api.session import InferenceSession, ModelMetadata, NodeArg
from tensorglass.api.switches import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtMemoryInfo,
    OrtMemType,
    create_and_register_allocator,
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    preload_dlls,
    set_default_logger_verbosity,
    set_seed,
)
from tensorglass.api.values import OrtValue

_PUBLIC = {name: x for name, x in globals().items() if getattr(x, "__module__", "").startswith("tensorglass.")}
__version__ = get_version_string()

# If ONNX Runtime is installed, its tools that are plain Python, such as its quantizer, work on our sessions.
__path__ = list(reversed(pkgutil.extend_path(__path__, __name__)))


def _native_module(parent: ModuleType, name: str) -> ModuleType:
    """Each module of `capi` has all the names. It has no folder, so nothing of the real one's can load through it."""
    module = module_from_spec(ModuleSpec(f"{parent.__name__}.{name}", None, is_package=True))
    vars(module).update(_PUBLIC)
    vars(module).update({kind.__name__: kind for kind in exceptions.STATUSES})
    sys.modules[module.__name__] = vars(parent)[name] = module
    return module


_capi = _native_module(sys.modules[__name__], "capi")
for _name in ("_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection"):
    _native_module(_capi, _name)


def __getattr__(name: str) -> NoReturn:
    raise exceptions.lacking("onnxruntime", name)
