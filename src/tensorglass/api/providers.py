"""Execution providers. Compiled code stands in for ONNX Runtime's CPU and CUDA providers, under their names."""

from __future__ import annotations

import importlib.util
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tensorglass.api.exceptions import also
from tensorglass.engine.devices import architecture_here, open_device
from tensorglass.errors import Error, InputError
from tensorglass.extras import require_extra
from tensorglass.runtime.device import Device
from tensorglass.sources.model_source import ModelSource

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

Providers = str | Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions = Sequence[Mapping[str, Any]]


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if importlib.util.find_spec("triton") and architecture_here("cuda") else [CPU]


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"


def choose_device(
    providers: Providers | None, options: ProviderOptions | None, threads: int | None, source: ModelSource
) -> Device:
    """The device of the first usable provider. A warning points at the user's program, the caller's caller."""
    settings = _settings(providers, options)
    device = None
    if next((name for name in settings if name in (CPU, CUDA)), CPU) == CUDA:
        math = "tf32" if str(settings[CUDA].get("use_tf32")) in ("1", "True") else source.math
        try:
            if not source.artefact:
                require_extra("gpu-compiler", "triton", "compiling for a GPU")
            device = open_device(f"cuda:{settings[CUDA].get('device_id', 0)}", threads, math)
        except Error as error:
            warnings.warn(f"tensorglass can't use {CUDA!r}, so it runs on the CPU: {error}", stacklevel=3)
    device = device or open_device("cpu", threads, source.math)
    if unused := [name for name in settings if name not in (CPU, CUDA)]:
        where = "the CPU" if device.name == "cpu" else device.name
        warnings.warn(f"tensorglass does not use {', '.join(map(repr, unused))}; it runs on {where}", stacklevel=3)
    return device


def _settings(providers: Providers | None, options: ProviderOptions | None) -> dict[str, Mapping[str, Any]]:
    if providers is None:
        return {}
    if isinstance(providers, str):
        providers = [providers]
    if not isinstance(providers, Sequence):
        raise InputError(f"providers must be a list, such as [{CPU!r}], not {providers!r}")
    if options and (not isinstance(options, Sequence) or len(options) != len(providers)):
        raise also(InputError("provider_options must be a list with one dict for each provider"), ValueError)
    return dict(map(_setting, providers, options or [{}] * len(providers)))


def _setting(provider: object, separate: object) -> tuple[str, Mapping[str, Any]]:
    match provider:
        case str(name):
            return name, separate if isinstance(separate, Mapping) else {}
        case (str(name), Mapping() as own):
            return name, own
    raise InputError(f"a provider is a name or a pair of a name and a dict of options, not {provider!r}")
