"""Writes a kernel once, however often a model repeats its layer.

A kernel's source depends on its tensors' types and layouts, and not on which buffers they lie in. So a call whose
arguments equal an earlier call's, but for their buffers, gets that call's kernel with its own buffers put in.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import numpy as np

from tensorglass.schedule.tensors import Buffer

P = ParamSpec("P")
T = TypeVar("T")

_written: ContextVar[dict[object, tuple[list[Buffer], Any]]] = ContextVar("written")
"""For each description of a call, the stand-ins that took the place of its buffers, and its result."""


@contextmanager
def remembering_kernels() -> Iterator[None]:
    token = _written.set({})
    try:
        yield
    finally:
        _written.reset(token)


def written_once(write: Callable[P, T]) -> Callable[P, T]:
    """For a function that gives a finished kernel, alone or in a tuple with the tensors that it made.

    It must depend on nothing but its arguments. Those are tensors, small arrays, hashable values, and lists and tuples
    of them. It can tell that a tensor is a constant, but can't read it.
    """

    @functools.wraps(write)
    def remembered(*args: P.args, **options: P.kwargs) -> T:
        if (written := _written.get(None)) is None:
            return write(*args, **options)
        numbers: dict[Buffer, int] = {}
        call = args, tuple(options.items())
        description = write, _described(call, numbers)
        if description not in written:
            stand_ins = {buffer: _stand_in(buffer) for buffer in numbers}
            positional, named = _rebound(call, stand_ins.__getitem__)
            written[description] = list(stand_ins.values()), write(*positional, **dict(named))
        formal, result = written[description]
        made: dict[Buffer, int] = {}
        _described(result, made)
        actual = {buffer: copy.copy(buffer) for buffer in made} | dict(zip(formal, numbers, strict=True))
        rebound: T = _rebound(result, lambda buffer: actual.get(buffer, buffer))
        return rebound

    return remembered


class _Withheld:
    def __getattr__(self, name: str) -> Any:
        raise TypeError("a kernel that is `written_once` can't read a constant; pass what it needs as an argument")


def _stand_in(buffer: Buffer) -> Buffer:
    withheld: Any = None if buffer.data is None else _Withheld()
    return dataclasses.replace(buffer, data=withheld, tail=None, factors=(), block=None)


def _described(item: object, numbers: dict[Buffer, int]) -> object:
    """Buffers are numbered as they are met, so that tensors which share one are told from those that don't."""
    match item:
        case Buffer():
            return numbers.setdefault(item, len(numbers)), item.nbytes, item.role, item.capacity, item.grows
        case tuple() | list():
            return type(item), *[part if type(part) is int else _described(part, numbers) for part in item]
        case np.ndarray():
            return item.dtype, item.shape, tuple(item.flat) if item.dtype == object else item.tobytes()
        case float():
            return repr(item)  # 0.0 equals -0.0
    return type(item), item


def _rebound(item: Any, replacement: Callable[[Buffer], Buffer]) -> Any:
    match item:
        case Buffer():
            return replacement(item)
        case tuple() | list():
            return getattr(item, "_make", type(item))([_rebound(part, replacement) for part in item])
        case object(arguments=list()):  # a kernel
            kernel = copy.copy(item)
            kernel.arguments = _rebound(item.arguments, replacement)
            return kernel
    return item
