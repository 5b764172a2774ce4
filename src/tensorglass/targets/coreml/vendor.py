"""Asking the real Core ML provider, which only the macOS builds of ONNX Runtime have."""

from __future__ import annotations

import importlib
import importlib.util
import json
import sys
import tempfile
from pathlib import Path

from tensorglass.children import one_line, python_command
from tensorglass.targets.child import ask_child
from tensorglass.targets.qnn.vendor import read_assignment
from tensorglass.targets.target import Assignment, Provider, ProviderError
from tensorglass.targets.view import View

PROVIDER = "CoreMLExecutionProvider"
REPORTS_ASSIGNMENT = 24
"""The first release of ONNX Runtime that tells which provider took each node."""

_SECONDS = 900.0
_WORKER = python_command("tensorglass.targets.coreml.worker")


def installed_release() -> int | None:
    """That of the installed ONNX Runtime, if it has the provider."""
    if sys.platform != "darwin" or importlib.util.find_spec("onnxruntime") is None:
        return None
    runtime = importlib.import_module("onnxruntime")
    return int(runtime.__version__.split(".")[1]) if PROVIDER in runtime.get_available_providers() else None


def confirm(view: View, provider: Provider) -> Assignment:
    with tempfile.TemporaryDirectory(prefix="tensorglass-coreml-") as scratch:
        folder = Path(scratch).absolute()
        model = view.source.save(folder / "model.onnx")
        command = [*_WORKER, str(model), provider.name, json.dumps(dict(provider.options))]
        answer = ask_child(command, folder, "the Core ML provider", _SECONDS)
    if "error" in answer:
        raise ProviderError(f"ONNX Runtime with Core ML can't load the model: {one_line(answer['error'])}")
    return read_assignment(view, answer)
