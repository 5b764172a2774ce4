"""Every failure that a user can cause."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """The base of all errors that tensorglass raises on purpose."""


class ModelError(Error):
    """The model can't be found, can't be read, or is not valid."""


class ShapeError(ModelError):
    """Two shapes or element types in the model conflict."""


class UnsupportedError(ModelError):
    """The model is valid, but needs something that tensorglass lacks."""


class InputError(Error):
    """An input or an option does not fit the model."""


class MissingInputError(InputError, ValueError):
    """A call lacks an input. Programs that were written for ONNX Runtime expect a `ValueError`."""


class RunError(Error):
    """A run stopped on its data: an index out of range, sizes that conflict, or too little memory."""


@contextmanager
def naming_model(label: str | None) -> Iterator[None]:
    """A `ModelError` from the block starts with the model's name, once."""
    try:
        yield
    except ModelError as error:
        if label and not str(error).startswith(label):
            error.args = (f"{label}: {error}",)
        raise
