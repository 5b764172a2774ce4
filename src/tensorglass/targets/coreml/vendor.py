"""Asks the real Core ML provider, which only the macOS builds of ONNX Runtime have."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from tensorglass.systems import system
from tensorglass.targets import real_runtime
from tensorglass.targets.real_provider import (
    Answer,
    ask_provider,
    read_assignment,
    recorded_partitions,
    recording_options,
)
from tensorglass.targets.target import Assignment, Provider, ProviderError
from tensorglass.targets.view import View

PROVIDER = "CoreMLExecutionProvider"
REPORTS_ASSIGNMENT = 24
"""The first release of ONNX Runtime that tells which provider took each node."""

_SECONDS = 900.0


def installed_release() -> int | None:
    """That of the installed ONNX Runtime, if it has the provider."""
    if system.name != "macos" or real_runtime.find() is None:
        return None
    runtime = real_runtime.load()
    return int(runtime.__version__.split(".")[1]) if PROVIDER in runtime.get_available_providers() else None


def confirm(view: View, provider: Provider) -> Assignment:
    open_session = functools.partial(_open_session, provider=provider.name, options=dict(provider.options))
    with ask_provider(view, open_session, "Core ML", "the Core ML provider", _SECONDS) as (answer, _):
        return read_assignment(view, answer)


def _open_session(model: str, provider: str, options: Mapping[str, str]) -> Answer:
    runtime = real_runtime.load()
    settings = recording_options(runtime)
    # The higher levels rewrite only what is left for the CPU, and would rename it.
    settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    session = runtime.InferenceSession(model, settings, [(provider, options)], enable_fallback=False)
    if provider not in session.get_providers():
        raise ProviderError(f"{provider} did not start")
    version = f"{provider} of ONNX Runtime {runtime.__version__}"
    return {"provider": version, **recorded_partitions(session, provider), "outputs": {}, "reasons": {}}
