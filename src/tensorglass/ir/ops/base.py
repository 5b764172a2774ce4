"""What every op is: a frozen description with a type rule, a meaning in NumPy and a cost."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, dataclass_transform

from tensorglass.ir import dims
from tensorglass.ir.dims import Atom, Dim, Expr
from tensorglass.ir.dtypes import Array
from tensorglass.ir.types import TensorType

if TYPE_CHECKING:
    from tensorglass.ir.graph import Graph

OpT = TypeVar("OpT", bound="Op")


@dataclass(frozen=True, repr=False)
class Op:
    """Type rules demand provably equal sizes. The builder adds the run-time checks and views that make them so."""

    moves_data: ClassVar[bool] = False
    """It only copies elements, so it works on any element type, and on arrays of dimensions."""
    is_pure: ClassVar[bool] = True
    """It may be folded, and merged with an equal node."""

    if TYPE_CHECKING:
        # Each op names its own operands.
        def infer(self, *args: Any, **kwargs: Any) -> TensorType | list[TensorType]: ...

        def evaluate(self, *args: Any, **kwargs: Any) -> Array | list[Array]:
            """Called with every dimension among the attributes replaced by its value."""

    def result_types(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        types = self.infer(*inputs)
        return types if isinstance(types, list) else [types]

    def flops(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        return 0 if self.moves_data else output.size

    def footprint(self, inputs: Sequence[TensorType], output: TensorType) -> Dim:
        """About the most elements that `evaluate` reads or makes at once."""
        return functools.reduce(dims.maximum, (x.size for x in inputs), output.size)

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return ()

    @property
    def defines(self) -> tuple[Dim, ...]:
        """The symbols that get their values when this op runs."""
        return ()

    @property
    def name(self) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", type(self).__name__).lower()

    def map_dims(self, function: Callable[[Expr], Dim]) -> Self:
        """This op with each symbolic attribute replaced."""
        result: Self = _map_dims(self, function)
        return result

    def symbols(self) -> set[Atom]:
        found: list[Dim] = []

        def note(dim: Expr) -> Dim:
            found.append(dim)
            return dim

        self.map_dims(note)
        return dims.symbols(*found)

    def __repr__(self) -> str:
        shown = [f for f in dataclasses.fields(self) if f.repr and getattr(self, f.name) != f.default]
        attributes = ", ".join(f"{f.name}={_format(getattr(self, f.name))}" for f in shown)
        return f"{self.name}<{attributes}>" if attributes else self.name


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def op(cls: type[OpT]) -> type[OpT]:
    return dataclass(frozen=True, repr=False)(cls)


@op
class Return(Op):
    def infer(self, *outputs: TensorType) -> list[TensorType]:
        return []


def _map_dims(item: Any, function: Callable[[Expr], Dim]) -> Any:
    if isinstance(item, Expr):
        return function(item)
    if isinstance(item, Op):
        changes = {name: new for name, old in vars(item).items() if (new := _map_dims(old, function)) is not old}
        return dataclasses.replace(item, **changes) if changes else item
    if isinstance(item, tuple):
        parts = [_map_dims(part, function) for part in item]
        if all(new is old for new, old in zip(parts, item, strict=True)):
            return item
        return tuple(parts) if type(item) is tuple else type(item)(*parts)
    return item


def _format(attribute: object) -> str:
    return dims.format_shape(map(_format, attribute)) if type(attribute) is tuple else str(attribute)
