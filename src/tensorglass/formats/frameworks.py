"""Calls into a framework, which raises errors of every kind."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tensorglass.children import one_line
from tensorglass.errors import Error, ModelError


@contextmanager
def explaining(failure: str, kind: type[Error] = ModelError) -> Iterator[None]:
    """An exception that is not ours becomes one of this kind, which gives the `failure` and then the reason."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise kind(f"{failure}: {one_line(str(error)) or type(error).__name__}") from error
