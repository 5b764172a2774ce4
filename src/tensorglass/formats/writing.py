"""What the writers of all formats share: the table of ways to write a node, and unique names."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from tensorglass.errors import UnsupportedError
from tensorglass.ir import ops
from tensorglass.ir.graph import Node

TensorT = TypeVar("TensorT")
FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


class Phrasebook(Generic[TensorT]):
    def __init__(self) -> None:
        self._spellings: dict[type[ops.Op], Callable[..., TensorT | list[TensorT]]] = {}
        self._idioms: dict[str, list[Callable[..., TensorT | None]]] = defaultdict(list)

    def spelling(self, kind: type[ops.Op]) -> Callable[[FunctionT], FunctionT]:
        """Registers `function(scope, op, *inputs)`, which writes any node of this kind."""

        def register(function: FunctionT) -> FunctionT:
            self._spellings[kind] = function
            return function

        return register

    def idiom(self, *op_names: str) -> Callable[[FunctionT], FunctionT]:
        """Registers `function(scope, result, *inputs)`, which writes a node and some before it, or gives None."""

        def register(function: FunctionT) -> FunctionT:
            for name in op_names:
                self._idioms[name].append(function)
            return function

        return register

    def write(self, scope: object, node: Node) -> list[TensorT]:
        """By the first idiom that fits the node, or else by its op's plain spelling."""
        is_fused = isinstance(node.op, ops.Pointwise) and not node.op.region.function
        if is_fused or type(node.op) not in self._spellings or getattr(node.op, "widens", False):
            raise UnsupportedError(f"{node.op} has no spelling; write the graph before it is fused")
        attempts = (attempt(scope, node.output, *node.inputs) for attempt in self._idioms.get(node.op.name, ()))
        results = next(filter(None, attempts), None) or self._spellings[type(node.op)](scope, node.op, *node.inputs)
        return results if isinstance(results, list) else [results]


class Names:
    def __init__(self) -> None:
        self.taken: set[str] = set()
        self._repeats: Counter[str] = Counter()

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self.taken.add(name)
        return name
