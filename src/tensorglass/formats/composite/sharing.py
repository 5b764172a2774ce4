"""Values that many layers need, built once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from tensorglass.ir import build as tb

P = ParamSpec("P")
T = TypeVar("T")


def once_per_graph(function: Callable[P, T]) -> Callable[P, T]:
    """Caches results for each graph. The pass that merges equal nodes can't merge fresh symbols or large constants."""
    results: WeakKeyDictionary[tb.Builder, dict[object, T]] = WeakKeyDictionary()

    @functools.wraps(function)
    def shared(*arguments: P.args, **options: P.kwargs) -> T:
        built, key = results.setdefault(tb.current(), {}), (arguments, tuple(options.items()))
        if key not in built:
            built[key] = function(*arguments, **options)
        return built[key]

    return shared
