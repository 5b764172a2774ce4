"""Symbolic dimensions as integer tensors of a written model. Each is computed once, as a vector of one element."""

from __future__ import annotations

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, Literal, TypeVar

from tensorglass.ir import dims
from tensorglass.ir.dims import Atom, Dim, Shape

TensorT = TypeVar("TensorT")


class WrittenSizes(ABC, Generic[TensorT]):
    def __init__(self, outer: WrittenSizes[TensorT] | None) -> None:
        self._known: dict[Shape, TensorT] = dict(outer._known) if outer else {}

    def define(self, symbol: Dim, vector: TensorT) -> None:
        self._known[symbol,] = vector

    def vector(self, sizes: Sequence[Dim]) -> TensorT:
        key = tuple(sizes)
        if dims.is_static(key):
            return self._constant(dims.static(key))
        if key not in self._known:
            self._known[key] = self._polynomial(key[0]) if len(key) == 1 else self._joined(key)
        return self._known[key]

    def _one(self, size: Dim) -> TensorT:
        return self.vector([size])

    def _joined(self, sizes: Shape) -> TensorT:
        parts = []
        for is_static, group in itertools.groupby(sizes, lambda size: isinstance(size, int)):
            run = list(group)
            parts += [self.vector(run)] if is_static else [self._one(size) for size in run]
        return self._concat(parts)

    def _polynomial(self, size: Dim) -> TensorT:
        if atom := dims.as_atom(size):
            return self._function(atom)
        *rest, (monomial, coefficient) = dims.terms(size)
        factors: list[Dim] = [atom.dim for atom in monomial]
        if rest:
            last = dims.product(factors) * coefficient
            return self._arithmetic("add", self._one(size - last), self._one(last))
        factors += [coefficient] if coefficient != 1 else []
        return functools.reduce(functools.partial(self._arithmetic, "mul"), map(self._one, factors))

    @abstractmethod
    def _constant(self, sizes: Sequence[int]) -> TensorT: ...

    @abstractmethod
    def _concat(self, parts: list[TensorT]) -> TensorT: ...

    @abstractmethod
    def _arithmetic(self, function: Literal["add", "mul"], a: TensorT, b: TensorT) -> TensorT: ...

    @abstractmethod
    def _function(self, atom: Atom) -> TensorT: ...
