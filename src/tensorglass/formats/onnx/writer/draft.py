"""ONNX nodes before they have names or an opset. What no output needs is left out later, so drafting is free."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from tensorglass.formats.onnx.writer.promotion import promoted_type
from tensorglass.ir.dims import Shape
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Provenance

_SHARED_ELEMENTS = 16


@dataclass(eq=False)
class Tensor:
    dtype: DType
    shape: Shape | None = None
    data: Array | None = None
    """The contents of a constant."""
    name: str | None = None
    """The user's, if there is one."""
    reshaped_from: Tensor | None = None


@dataclass(eq=False)
class Call:
    op_type: str
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    attributes: dict[str, Any]
    provenance: Provenance

    @property
    def bodies(self) -> list[Draft]:
        return [value for value in self.attributes.values() if isinstance(value, Draft)]


@dataclass(eq=False)
class Draft:
    inputs: list[Tensor] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    provenance: Provenance = field(default_factory=Provenance)
    """Given to each new call."""
    small_constants: dict[tuple[object, ...], Tensor] = field(default_factory=dict)

    def call_many(
        self, op_type: str, inputs: Sequence[Tensor | None], results: Sequence[DType], **attributes: Any
    ) -> list[Tensor]:
        """An attribute that is None is left out."""
        outputs = [Tensor(dtype) for dtype in results]
        stated = {name: value for name, value in attributes.items() if value is not None}
        self.calls.append(Call(op_type, inputs, outputs, stated, self.provenance))
        return outputs

    def call(self, op_type: str, *inputs: Tensor | None, gives: DType | None = None, **attributes: Any) -> Tensor:
        """The result has the first input's type, unless `gives` says otherwise."""
        dtype = gives or next(x.dtype for x in inputs if x)
        return self.call_many(op_type, inputs, [dtype], **attributes)[0]

    def compute(
        self, op_type: str, *inputs: Tensor | None, gives: DType | None = None, like: int = 0, **attributes: Any
    ) -> Tensor:
        """As `call`, but in a wider type where runtimes lack the operator for that of input number `like`."""
        typical = inputs[like]
        assert typical
        dtype, wide = typical.dtype, promoted_type(op_type, typical.dtype)
        operands = [self.cast(x, wide) if x and x.dtype is dtype else x for x in inputs[like:]]
        result = self.call(op_type, *inputs[:like], *operands, gives=gives or wide, **attributes)
        return self.cast(result, gives or dtype)

    def cast(self, x: Tensor, to: DType) -> Tensor:
        if x.dtype is to:
            return x
        if x.data is not None and x.data.size <= _SHARED_ELEMENTS:
            return self.constant(x.data.astype(x.dtype.wide.numpy), to)
        saturate = 0 if to.is_float and to.bits == 8 else None
        return self.call("Cast", x, gives=to, to=code_of(to), saturate=saturate)

    def constant(self, data: Any, dtype: DType | None = None) -> Tensor:
        with np.errstate(all="ignore"):
            array = np.asarray(data) if dtype is None else np.asarray(data).astype(dtype.numpy)
        tensor = Tensor(DType.of(array.dtype), array.shape, array)
        if array.size > _SHARED_ELEMENTS:
            return tensor
        return self.small_constants.setdefault((array.dtype, array.shape, array.tobytes()), tensor)

    def integers(self, values: Sequence[int]) -> Tensor:
        return self.constant(np.array(values, np.int64))

    def finish(self, outputs: Sequence[Tensor]) -> None:
        """Each output of an ONNX graph must be a result of its own."""
        own = {tensor for call in self.calls for tensor in call.outputs}
        self.provenance = Provenance()
        for tensor in outputs:
            output = tensor if tensor in own else self.call("Identity", tensor)
            output.shape = tensor.shape
            own.discard(tensor)
            self.outputs.append(output)

    def prune(self) -> set[Tensor]:
        """Drops the calls that no output needs, and returns the tensors that are read."""
        needed, kept = set(self.outputs), []
        for call in reversed(self.calls):
            if needed.intersection(call.outputs):
                kept.append(call)
                needed.update(filter(None, call.inputs), *(body.prune() for body in call.bodies))
        self.calls = kept[::-1]
        return needed

    def walk(self) -> list[Call]:
        """Every call, those of nested graphs too."""
        return [c for call in self.calls for c in (call, *(inner for body in call.bodies for inner in body.walk()))]


def code_of(dtype: DType) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)
