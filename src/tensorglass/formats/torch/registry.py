"""The table of PyTorch operators. Each is one function that builds IR, and none imports torch.

A function gets the arguments of the operator's schema by position, with the defaults filled in. A `Tensor` is a
`Value`, even where the program gave a number; `SymInt` and `SymBool` are dimensions; `ScalarType` is a `DType`; and a
`Scalar` is a number, a dimension, or a `Value` of rank 0 if it is a float that only a run can tell. The arguments in
`STORAGE_ARGUMENTS` are left out. A function that has the keyword-only parameter `result` gets the element type of the
first result there, and one that has `count` gets the number of results.

It returns one result, or a tuple or list. The reader casts each to the element type that PyTorch recorded, and checks
its rank and fixed sizes. A result that is None is refused only if the program uses it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Value

Scalar: TypeAlias = "Value | Dim | float"
Promotion: TypeAlias = Literal["result", "common"] | None
ConvertT = TypeVar("ConvertT", bound=Callable[..., Any])

STORAGE_ARGUMENTS = frozenset(
    {"layout", "device", "pin_memory", "memory_format", "non_blocking", "dim_order", "generator", "requires_grad"}
)


class Operator(NamedTuple):
    convert: Callable[..., Any]
    promote: Promotion
    keywords: frozenset[str]
    note: str

    def call(self, arguments: Sequence[Any], **facts: Any) -> Any:
        """`facts` has `result` and `count`."""
        return self.convert(*arguments, **{key: facts[key] for key in self.keywords})


OPERATORS: dict[str, Operator] = {}
"""By "namespace::name" for every overload, or "namespace::name.overload" for one."""


def aten(
    *names: str, namespace: str = "aten", promote: Promotion = None, note: str = ""
) -> Callable[[ConvertT], ConvertT]:
    """A name such as "div" serves every overload that has no entry such as "div.Tensor_mode" or "max.default".

    `promote` casts the tensor operands, except `condition`, `mask` and `sorter`: to the type of the result, or to
    the type that PyTorch finds common to them and the scalars, as a comparison needs. Narrow floats go on to float32.
    `note` states a limit, for the page of operators.
    """

    def register(convert: ConvertT) -> ConvertT:
        parameters = inspect.signature(convert).parameters.values()
        keywords = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY) & {"result", "count"}
        for name in names:
            assert f"{namespace}::{name}" not in OPERATORS, name
            OPERATORS[f"{namespace}::{name}"] = Operator(convert, promote, keywords, note)
        return convert

    return register


def find(name: str) -> Operator | None:
    """`name` is as in "aten::add.Tensor"."""
    return OPERATORS.get(name) or OPERATORS.get(name.partition(".")[0])
