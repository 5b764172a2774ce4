"""Builds a block of unnamed MIL operations. Dead ones are dropped before Core ML's limits are checked."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorglass.errors import UnsupportedError
from tensorglass.ir import dims
from tensorglass.ir.dims import Shape
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Provenance
from tensorglass.ir.types import common_shape

MAX_RANK = 5
ELEMENT_NAMES = {DType.F16: "fp16", DType.F32: "fp32"} | {
    dtype: dtype.label for dtype in (DType.BOOL, DType.I8, DType.U8, DType.I16, DType.U16, DType.I32)
}
"""The types that a variable may have."""
COMPRESSED_WEIGHT = "constexpr_blockwise_shift_scale"
"""The only operation that takes 4-bit constants."""
_PREDICATES = ("equal", "not_equal", "less", "less_equal")
_FOLDED_ELEMENTS = 1024


@dataclass(eq=False)
class MilValue:
    dtype: DType
    shape: Shape
    data: Array | None = None
    """The contents of a constant."""
    name: str | None = None
    """The name that it has in the user's model, if any."""
    exceeds_half: bool = False
    """It may hold numbers that float16 can't, so what reads it works in float32."""
    reshaped_from: MilValue | None = None
    is_state: bool = False


@dataclass(eq=False)
class PendingOperation:
    op_type: str
    arguments: dict[str, MilValue | list[MilValue] | str]
    outputs: Sequence[MilValue]
    provenance: Provenance
    blocks: Sequence[BlockBuilder] = ()

    @property
    def inputs(self) -> list[MilValue]:
        groups = (x if isinstance(x, list) else [x] for x in self.arguments.values() if not isinstance(x, str))
        return list(itertools.chain(*groups))


def refusal(provenance: Provenance, reason: object) -> UnsupportedError:
    layer = next(iter(provenance), None)
    subject = f"layer {layer.name!r} ({layer.op_type})" if layer else "the model"
    return UnsupportedError(f"{subject} can't be written as Core ML: {reason}")


class InexpressibleError(Exception):
    """Why the node at hand can't be written. The scope adds which node that is."""


def compute_type(dtype: DType) -> DType:
    """The type in which Core ML computes what the IR computes in `dtype`, at full precision."""
    if dtype in (DType.U32, DType.U64):
        raise InexpressibleError(f"it works on {dtype}, and Core ML's widest integer is int32")
    return DType.F32 if dtype.is_float else DType.I32 if dtype.is_integer else dtype


def fits_half(data: Array) -> bool:
    """Whether nothing overflows, and the largest element keeps all the digits that float16 has."""
    if data.dtype == np.float16:
        return True
    largest = float(np.abs(data).max(initial=0, where=np.isfinite(data)))
    return largest == 0 or 2.0**-14 <= largest <= DType.F16.finite_range[1]


@dataclass(eq=False)
class BlockBuilder:
    inputs: list[MilValue] = field(default_factory=list)
    calls: list[PendingOperation] = field(default_factory=list)
    outputs: list[MilValue] = field(default_factory=list)
    provenance: Provenance = field(default_factory=Provenance)
    """Given to each new call."""
    in_half: bool = False
    """Whether the node at hand is to be computed in float16."""
    shared: dict[tuple[object, ...], MilValue] = field(default_factory=dict)
    """Small constants, and the results of casts."""

    def call_many(
        self, op_type: str, outputs: Sequence[MilValue], blocks: Sequence[BlockBuilder] = (), **arguments: Any
    ) -> list[MilValue]:
        """Python's integers, bools and sequences of them become constants. An argument that is None is left out."""
        stated = {name: self._argument(op_type, value) for name, value in arguments.items() if value is not None}
        self.calls.append(PendingOperation(op_type, stated, outputs, self.provenance, blocks))
        return list(outputs)

    def call(self, op_type: str, result: Shape, gives: DType | None = None, /, **arguments: Any) -> MilValue:
        """The result has the first argument's type, unless `gives` says otherwise."""
        (y,) = self.call_many(op_type, [MilValue(DType.BOOL, tuple(result))], **arguments)
        inputs = self.calls[-1].inputs
        y.dtype = gives or inputs[0].dtype
        y.exceeds_half = y.dtype is DType.F32 and any(x.exceeds_half for x in inputs)
        return y

    def _argument(self, op_type: str, value: Any) -> MilValue | list[MilValue] | str:
        if isinstance(value, MilValue):
            return (
                value
                if value.dtype in ELEMENT_NAMES or op_type == COMPRESSED_WEIGHT
                else self.cast(value, compute_type(value.dtype))
            )
        if isinstance(value, str) or (isinstance(value, list) and value and isinstance(value[0], MilValue)):
            return value
        return self.constant(value, DType.BOOL if np.asarray(value).dtype == bool else DType.I32)

    def constant(self, data: Any, dtype: DType | None = None) -> MilValue:
        array = np.asarray(data) if dtype is None else _converted(np.asarray(data), dtype)
        tensor = MilValue(DType.of(array.dtype), array.shape, array)
        tensor.exceeds_half = tensor.dtype.is_float and not fits_half(array)
        if array.size > _FOLDED_ELEMENTS:
            return tensor
        return self.shared.setdefault((array.dtype, array.shape, array.tobytes()), tensor)

    def cast(self, x: MilValue, to: DType) -> MilValue:
        if x.dtype is to:
            return x
        if (x, to) not in self.shared:
            is_narrow_weight = x.dtype in ELEMENT_NAMES and x.dtype.bits < to.bits
            if x.data is not None and not (is_narrow_weight and x.data.size > _FOLDED_ELEMENTS and x.dtype.is_integer):
                result = self.constant(x.data, to)
                result.name = result.name or x.name
            else:
                result = self.call("cast", x.shape, to, x=x, dtype=ELEMENT_NAMES[to])
            self.shared[x, to] = result
        return self.shared[x, to]

    def unify(self, *operands: MilValue | float) -> list[MilValue]:
        """The operands in the one type that an operation on them is to work in."""
        dtype = compute_type(next(x.dtype for x in operands if isinstance(x, MilValue)))
        tensors = [x if isinstance(x, MilValue) else self.constant(x, dtype) for x in operands]
        if dtype.is_float and self.in_half and not any(x.exceeds_half for x in tensors):
            dtype = DType.F16
        return [self.cast(x, dtype) for x in tensors]

    def apply(self, op_type: str, *operands: MilValue | float, **parameters: float | str) -> MilValue:
        """An elementwise operation. Numbers take the type of the tensors."""
        tensors = self.unify(*operands)
        dtype, shape = tensors[0].dtype, common_shape(*(x.shape for x in tensors))
        typed = {name: x if isinstance(x, str) else self.constant(x, dtype) for name, x in parameters.items()}
        named = dict(zip("xy", tensors, strict=False))
        return self.call(op_type, shape, DType.BOOL if op_type in _PREDICATES else dtype, **named, **typed)

    def select(self, condition: MilValue, if_true: MilValue | float, if_false: MilValue | float) -> MilValue:
        a, b = self.unify(if_true, if_false)
        return self.call("select", common_shape(condition.shape, a.shape, b.shape), a=a, b=b, cond=condition)

    def concat(self, parts: Sequence[MilValue], axis: int) -> MilValue:
        first, *rest = self.unify(*([part for part in parts if part.shape[axis] != 0] or parts[:1]))
        shape = (*first.shape[:axis], sum(x.shape[axis] for x in (first, *rest)), *first.shape[axis + 1 :])
        return self.call("concat", shape, values=[first, *rest], axis=axis, interleave=False) if rest else first

    def finish(self, outputs: Sequence[MilValue]) -> None:
        """Sets the outputs. MIL needs each to be a distinct result of this block, so others are copied."""
        own = {tensor for call in self.calls for tensor in call.outputs}
        self.provenance = Provenance()
        for tensor in outputs:
            self.outputs.append(tensor if tensor in own else self.call("identity", tensor.shape, x=tensor))
            own.discard(tensor)

    def prune(self) -> set[MilValue]:
        """Drops the calls that no output or state needs, and returns the tensors that are read."""
        needed, kept = set(self.outputs), []
        for call in reversed(self.calls):
            if needed.intersection(call.outputs) or call.op_type == "write_state":
                kept.append(call)
                needed.update(call.inputs, *(block.prune() for block in call.blocks))
        self.calls = kept[::-1]
        return needed

    def walk(self) -> Iterator[PendingOperation]:
        for call in self.calls:
            yield call
            for block in call.blocks:
                yield from block.walk()

    def check_limits(self) -> None:
        for call in self.walk():
            for tensor in (*call.inputs, *call.outputs):
                shape = dims.format_shape(tensor.shape)
                if len(tensor.shape) > MAX_RANK:
                    raise refusal(call.provenance, f"it needs a tensor of shape {shape}, and the highest rank is 5")
                if 0 in tensor.shape:
                    raise refusal(call.provenance, f"it needs an empty tensor, of shape {shape}")


def _converted(data: Array, to: DType) -> Array:
    if to in (DType.I32, DType.F32) and data.dtype.itemsize == 8:
        low, high = to.finite_range
        if (outside := data[np.isfinite(data) & ((data < low) | (data > high))]).size:
            raise InexpressibleError(f"its constant {outside.flat[0]} does not fit {to}, the widest type of its kind")
    with np.errstate(all="ignore"):
        return data.astype(to.numpy, copy=False)
