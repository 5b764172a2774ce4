"""Copies the inputs that a script calibrates on."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.fx._pytree import tree_flatten_spec


class InputTap:
    """A forward pre-hook that passes on each call's arguments, flattened in the order of the graph's placeholders."""

    def __init__(self, sink: Callable[[list[Any]], None] | None = None) -> None:
        self._sink = sink

    def __call__(self, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._sink and not torch.compiler.is_compiling():
            with suppress(Exception):  # the module's own complaint about bad arguments is the one to see
                self._sink(_flattened(module, args, kwargs))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the module must not take the whole recording with it."""
        return InputTap, ()


def _flattened(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    bound = inspect.signature(module.forward).bind(*args, **kwargs)
    bound.apply_defaults()
    values = list(bound.arguments.values())
    if (spec := getattr(module, "_in_spec", None)) is None:
        return values
    positional, named = spec.children()
    count = positional.num_children
    return list(tree_flatten_spec((tuple(values[:count]), dict(zip(named.context, values[count:], strict=True))), spec))
