"""Execution providers. Compiled code stands in for ONNX Runtime's CPU provider, under its name."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tensorglass.errors import InputError

CPU = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions = Sequence[Mapping[str, Any]]


def get_available_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def warn_of_unused(providers: Providers | None, options: ProviderOptions | None) -> None:
    """The warning points at the caller's caller, which is the user's program."""
    if providers is None:
        return
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise InputError(f"providers must be a list, such as [{CPU!r}], not {providers!r}")
    if options and (not isinstance(options, Sequence) or len(options) != len(providers)):
        raise InputError("provider_options must be a list with one dict for each provider")
    if unused := [name for name in map(_name, providers) if name != CPU]:
        warnings.warn(f"tensorglass does not use {', '.join(map(repr, unused))}; it runs on the CPU", stacklevel=3)


def _name(provider: object) -> str:
    match provider:
        case str(name) | (str(name), Mapping()):
            return name
    raise InputError(f"a provider is a name or a pair of a name and a dict of options, not {provider!r}")
