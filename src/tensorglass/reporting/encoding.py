"""Dataclasses to strict JSON and back, led by their annotations."""

from __future__ import annotations

import dataclasses
import functools
import math
import typing
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar

from tensorglass.json_data import to_json_data

T = TypeVar("T")

_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_WORDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false", NoneType: "null"}
_LARGEST_INTEGER = 10**300  # any larger would overflow when it met a float


def encode(item: Any) -> Any:
    return to_json_data(item, _encode_number)


def _encode_number(item: Any) -> Any:
    if isinstance(item, float):
        return float(item) if math.isfinite(item) else {"number": _NOT_FINITE[str(item)]}
    if getattr(item, "ndim", None) is not None:  # NumPy's scalars and arrays
        return encode(item.tolist())
    raise ValueError(f"a {type(item).__name__} can't be stored in a report")


def decode(kind: type[T], document: object) -> T:
    """Raises `ValueError` with the path of the first thing that does not fit."""
    decoded: T = _decode(kind, document, kind.__name__.lower())
    return decoded


def _decode(kind: Any, item: Any, path: str) -> Any:
    if kind in _WORDS:
        return _scalar((kind,), item, path)
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (UnionType, typing.Union):
        return _scalar(arguments, item, path)
    if origin is Literal:
        if item not in arguments:
            raise ValueError(f"{path} must be one of {', '.join(map(repr, arguments))}")
        return item
    if origin is list:
        if not isinstance(item, list):
            raise ValueError(f"{path} must be a list")
        return [_decode(arguments[0], each, f"{path}[{place}]") for place, each in enumerate(item)]
    if not isinstance(item, dict):
        raise ValueError(f"{path} must be an object")
    if origin is dict:
        return {key: _decode(arguments[1], each, f"{path}[{key!r}]") for key, each in item.items()}
    hints, required = _fields(kind)
    if missing := [name for name in required if name not in item]:
        raise ValueError(f"{path} lacks {missing[0]!r}")
    return kind(**{name: _decode(hint, item[name], f"{path}.{name}") for name, hint in hints.items() if name in item})


def _scalar(kinds: tuple[type, ...], item: Any, path: str) -> Any:
    if type(item) in kinds:
        return item
    if float in kinds:
        if type(item) is int and abs(item) < _LARGEST_INTEGER:
            return item
        if isinstance(item, dict) and item.get("number") in _NOT_FINITE.values():
            return float(item["number"])
    raise ValueError(f"{path} must be {' or '.join(_WORDS[kind] for kind in kinds)}")


@functools.cache
def _fields(kind: Any) -> tuple[dict[str, Any], list[str]]:
    required = [f.name for f in dataclasses.fields(kind) if f.default is f.default_factory is dataclasses.MISSING]
    return typing.get_type_hints(kind), required
