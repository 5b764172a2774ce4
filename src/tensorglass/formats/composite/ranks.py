"""A tensor whose rank is known only at run time."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass

from tensorglass.errors import ShapeError
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.build.builder import MAX_RANK
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value

RANK_GUESS = "the rank of the result depends on which sizes of {} are 1"
"""The message of the check that a reader leaves where it takes a symbolic size not to be 1."""


@dataclass(frozen=True)
class AnyRank:
    """A tagged union: one tensor for each rank that it may have, of which `rank` names the real one."""

    rank: Value
    tensors: Mapping[int, Value]
    """By increasing rank."""

    @staticmethod
    def of(tensor: Value | AnyRank) -> AnyRank:
        if isinstance(tensor, AnyRank):
            return tensor
        return AnyRank(tb.constant(tensor.rank, DType.I64), {tensor.rank: tensor})

    def simplest(self) -> Value | AnyRank:
        return self if len(self.tensors) > 1 else next(iter(self.tensors.values()))

    def settled(self) -> Value:
        """The real tensor. Raises `BranchRankError` unless the enclosing branches have decided which that is."""
        *others, last = self.tensors.values()
        for tensor in others:
            if tb.decided(self._has(tensor.rank), "its rank varies"):
                return tensor
        return last

    def restricted(self, ranks: Container[int], message: str) -> Value | AnyRank:
        """Any other rank becomes an error at run time."""
        kept = {rank: tensor for rank, tensor in self.tensors.items() if rank in ranks}
        if not kept:
            raise ShapeError(message)
        if len(kept) < len(self.tensors):
            tb.require(sum(map(self._has, kept)), message)
        return AnyRank(self.rank, kept).simplest()

    def only_element(self) -> Value:
        result, *others = (tb.reshape(tensor, ()) for tensor in self.tensors.values())
        for rank, element in zip(list(self.tensors)[1:], others, strict=True):
            result = tb.where(tb.equal(self.rank, rank), element, result)
        return result

    def _has(self, rank: int) -> Dim:
        return dims.equal(tb.dims_of(self.rank, 0, MAX_RANK)[0], rank)
