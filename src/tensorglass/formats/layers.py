"""What every reader does around one layer: record where nodes came from, and name the layer in errors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tensorglass.errors import Error, ModelError, ShapeError
from tensorglass.ir import build as tb
from tensorglass.ir.dependencies import dependencies
from tensorglass.ir.graph import Layer, Provenance, Value
from tensorglass.ir.printer import quote

_SHOWN_OPERANDS, _SHOWN_INPUTS = 6, 4

_MISHAPS = (ArithmeticError, AssertionError, AttributeError, LookupError, MemoryError, TypeError, ValueError)
"""What an operator's function runs into when a node is malformed in a way that it does not look for."""


def describe(layer: Layer) -> str:
    return f"{quote(layer.op_type)} node {layer.name!r}" + (f" ({layer.source!r})" if layer.source else "")


def list_names(noun: str, names: Sequence[str], shown: int = 3) -> str:
    """As in "nodes 'a', 'b', 'c' and 2 more"."""
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return f"{noun}{'s' * (len(names) > 1)} {', '.join(map(repr, names[:shown]))}{more}"


def describe_unknown(users: Mapping[str, str]) -> str:
    """`users` has, for each operator that is not known, a phrase for the layers that use it."""
    listed = "; ".join(f"{name} ({layers})" for name, layers in users.items())
    return f"unknown operator{'s' * (len(users) > 1)}: {listed}"


class LayerContext:
    def __init__(self) -> None:
        self._explained: Error | None = None
        """The last error that was given a layer's name. Enclosing layers do not add theirs to it."""

    @contextmanager
    def reading(self, layer: Layer, operands: Callable[[], Mapping[str, Any]]) -> Iterator[None]:
        """`operands` gives the layer's inputs by name, to explain a conflict of shapes."""
        tb.current().provenance = Provenance(layer)
        try:
            yield
        except Error as error:
            if error is not self._explained:
                shown = _describe_operands(operands()) if type(error) is ShapeError else ""
                error.args = (f"{describe(layer)}: {error}{shown}",)
                self._explained = error
            raise
        except _MISHAPS as error:
            self._explained = ModelError(f"{describe(layer)}: its inputs or attributes make no sense ({error!r})")
            raise self._explained from error


def _describe_operands(operands: Mapping[str, Any]) -> str:
    return "".join(
        f"\n  {name!r} is {value.type}, {_describe_source(dependencies(value).names)}"
        for name, value in list(operands.items())[:_SHOWN_OPERANDS]
        if isinstance(value, Value)
    )


def _describe_source(inputs: Sequence[str]) -> str:
    return f"from the {list_names('input', inputs, _SHOWN_INPUTS)}" if inputs else "from no input's contents"
