"""The operators that run as NumPy steps. Each takes arrays and plain attributes, and returns a list of arrays."""

from __future__ import annotations

from collections.abc import Callable

from tensorglass.ir.dtypes import Array

FUNCTIONS: dict[str, Callable[..., list[Array]]] = {}
