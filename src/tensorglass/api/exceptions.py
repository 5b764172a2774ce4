"""ONNX Runtime's exceptions. A failure has both our class for it and the one that ONNX Runtime would raise."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NoReturn

from tensorglass import errors
from tensorglass.errors import Error, InputError, ShapeError, UnsupportedError
from tensorglass.runtime.executable import BadIndexError


class StatusError(Error):
    """The base of the classes that `onnxruntime.capi` has."""


class Fail(StatusError): ...


class InvalidArgument(StatusError): ...


class InvalidGraph(StatusError): ...


class InvalidProtobuf(StatusError): ...


class NoSuchFile(StatusError): ...


class NotImplemented(StatusError): ...


class RuntimeException(StatusError): ...


# These are never raised, but programs name them in `except` clauses.
class EPFail(StatusError): ...


class EngineError(StatusError): ...


class ModelLoaded(StatusError): ...


class NoModel(StatusError): ...


class NotFound(StatusError): ...


STATUSES = tuple(StatusError.__subclasses__())


def also(error: Error, *kinds: type[Exception]) -> Error:
    """The same error, with these classes as well as its own."""
    own = next(base for base in type(error).__mro__ if base in vars(errors).values())
    return _make(own, kinds, str(error)).with_traceback(error.__traceback__)


def in_compiling(error: Error) -> Error:
    if isinstance(error, UnsupportedError):
        return also(error, NotImplemented, Fail)  # it has the first for a missing type, and the second for an operator
    if isinstance(error, InputError):
        return also(error, InvalidArgument)
    return also(error, Fail if isinstance(error, ShapeError) else InvalidGraph)


def in_running(error: Error) -> Error:
    if isinstance(error, InputError | BadIndexError):
        return also(error, InvalidArgument)
    return also(error, Fail, RuntimeException)  # which of the two it raises differs by operator and by release


def lacking(owner: str, name: str) -> Error:
    """For `__getattr__`. It is an `AttributeError` too, so that `hasattr` works."""
    return also(
        UnsupportedError(f"tensorglass's {owner} has no {name!r}; it lacks some of ONNX Runtime's names"),
        AttributeError,
    )


class Incomplete:
    """A class with fewer members than its namesake in ONNX Runtime."""

    __slots__ = ()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise lacking(type(self).__name__, name)


def _make(own: type[Error], kinds: tuple[type[Exception], ...], message: str) -> Error:
    return _joint_class(own, kinds)(message)  # type: ignore[arg-type]


@functools.cache
def _joint_class(own: type[Error], kinds: tuple[type[Exception], ...]) -> type[Error]:
    def reduce(error: Error) -> tuple[Any, ...]:
        """A worker's pool pickles it, and this class can't be found by its name."""
        return _make, (own, kinds, str(error))

    bases = (*kinds, own) if own is Error else (own, *kinds)
    return type(own.__name__, bases, {"__module__": own.__module__, "__reduce__": reduce})
