"""An inference compiler that you can see through."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

from tensorglass.errors import Error, InputError, ModelError, RunError, ShapeError, UnsupportedError
from tensorglass.moved import MovedModules
from tensorglass.version import __version__

if TYPE_CHECKING:
    from tensorglass import backend, bench
    from tensorglass.api.compiling import compile
    from tensorglass.api.options import (
        ExecutionMode,
        GraphOptimizationLevel,
        RunOptions,
        SessionOptions,
        set_default_logger_severity,
    )
    from tensorglass.api.providers import get_available_providers, get_device
    from tensorglass.api.ray_data import map_batches
    from tensorglass.api.session import InferenceSession, ModelMetadata, NodeArg
    from tensorglass.conversion.converter import Conversion, convert
    from tensorglass.engine.inspection import Inspection, inspect
    from tensorglass.engine.model import Model, Partition, load
    from tensorglass.engine.object_files import ObjectFiles, compile_object
    from tensorglass.engine.saving import SavedArtefact, compile_artefact
    from tensorglass.engine.state import State
    from tensorglass.generate.generation import Generation
    from tensorglass.generate.text_model import TextModel, generate_text
    from tensorglass.ir.signature import TensorSpec
    from tensorglass.observe.observer import Observer, observe_script, observing
    from tensorglass.quantize.results import Quantization
    from tensorglass.quantize.workflow import quantize_model
    from tensorglass.reporting.lens import Lens
    from tensorglass.reporting.report import Report, report
    from tensorglass.runtime.gpu.arrays import DeviceArray
    from tensorglass.runtime.program import KernelTime
    from tensorglass.samples.images import ImageOptions
    from tensorglass.targets.placement import place
    from tensorglass.targets.results import Placement
    from tensorglass.targets.target import Rule, Target
    from tensorglass.verification.results import Verification
    from tensorglass.verification.workflow import verify

__all__ = [
    "Conversion",
    "DeviceArray",
    "Error",
    "ExecutionMode",
    "Generation",
    "GraphOptimizationLevel",
    "ImageOptions",
    "InferenceSession",
    "InputError",
    "Inspection",
    "KernelTime",
    "Lens",
    "Model",
    "ModelError",
    "ModelMetadata",
    "NodeArg",
    "ObjectFiles",
    "Observer",
    "Partition",
    "Placement",
    "Quantization",
    "Report",
    "Rule",
    "RunError",
    "RunOptions",
    "SavedArtefact",
    "SessionOptions",
    "ShapeError",
    "State",
    "Target",
    "TensorSpec",
    "TextModel",
    "UnsupportedError",
    "Verification",
    "__version__",
    "backend",
    "bench",
    "compile",
    "compile_artefact",
    "compile_object",
    "convert",
    "generate_text",
    "get_available_providers",
    "get_device",
    "inspect",
    "load",
    "map_batches",
    "observe_script",
    "observing",
    "place",
    "quantize_model",
    "report",
    "set_default_logger_severity",
    "verify",
]

# Each is imported on first use, so that `--help` loads no NumPy and a warm start loads no compiler.
_HOMES = {
    "compile": "api.compiling",
    "load": "engine.model",
    "Model": "engine.model",
    "Partition": "engine.model",
    "compile_artefact": "engine.saving",
    "SavedArtefact": "engine.saving",
    "compile_object": "engine.object_files",
    "ObjectFiles": "engine.object_files",
    "map_batches": "api.ray_data",
    "convert": "conversion.converter",
    "Conversion": "conversion.converter",
    "inspect": "engine.inspection",
    "Inspection": "engine.inspection",
    "verify": "verification.workflow",
    "Verification": "verification.results",
    "report": "reporting.report",
    "Report": "reporting.report",
    "Lens": "reporting.lens",
    "observe_script": "observe.observer",
    "observing": "observe.observer",
    "Observer": "observe.observer",
    "quantize_model": "quantize.workflow",
    "Quantization": "quantize.results",
    "ImageOptions": "samples.images",
    "place": "targets.placement",
    "Placement": "targets.results",
    "Target": "targets.target",
    "Rule": "targets.target",
    "generate_text": "generate.text_model",
    "TextModel": "generate.text_model",
    "Generation": "generate.generation",
    "State": "engine.state",
    "TensorSpec": "ir.signature",
    "DeviceArray": "runtime.gpu.arrays",
    "KernelTime": "runtime.program",
    "InferenceSession": "api.session",
    "ModelMetadata": "api.session",
    "NodeArg": "api.session",
    "ExecutionMode": "api.options",
    "GraphOptimizationLevel": "api.options",
    "RunOptions": "api.options",
    "SessionOptions": "api.options",
    "set_default_logger_severity": "api.options",
    "get_available_providers": "api.providers",
    "get_device": "api.providers",
}

sys.meta_path.append(MovedModules())


def __getattr__(name: str) -> Any:
    if name in ("backend", "bench"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = found = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__
