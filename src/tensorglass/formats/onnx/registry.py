"""The table of ONNX operators. Each is one function that builds IR."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

if TYPE_CHECKING:
    from tensorglass.formats.onnx.node import OnnxCall

Convert = Callable[["OnnxCall"], Any]
"""Returns one result, or a tuple or list of them. Results that the node does not ask for may be None or left off."""
ConvertT = TypeVar("ConvertT", bound=Convert)
StringUse = Literal["move", "fill", "compare", "measure"] | None
"""How a function that is written for numbers serves strings too, of which it is then given the integer codes.

It may only "move" elements, "fill" gaps between them with zeros as well, "compare" them, or "measure" their tensor.
"""


class Operator(NamedTuple):
    convert: Convert
    numpy_step: bool
    note: str
    strings: StringUse = None


OPERATORS: dict[tuple[str, str], Operator] = {}
"""By domain and name. The default domain is the empty string."""


def operator(
    *names: str, domain: str = "", numpy_step: bool = False, note: str = "", strings: StringUse = None
) -> Callable[[ConvertT], ConvertT]:
    """`note` states a limit, for the page of operators."""

    def register(convert: ConvertT) -> ConvertT:
        for name in names:
            assert (domain, name) not in OPERATORS, name
            OPERATORS[domain, name] = Operator(convert, numpy_step, note, strings)
        return convert

    return register


contributed = functools.partial(operator, domain="com.microsoft")
"""For the operators of ONNX Runtime's own domain."""

classical = functools.partial(operator, domain="ai.onnx.ml")
"""For the operators of classical machine learning."""
