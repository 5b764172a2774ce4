"""The GPU back end's front door: code outside this package imports only this module."""

from __future__ import annotations

import functools
import importlib.metadata
import itertools
from collections.abc import Mapping, Sequence

from tensorglass.backends.gpu import toolchain
from tensorglass.backends.gpu.kernel import Kernel
from tensorglass.backends.gpu.kernels import elementwise
from tensorglass.backends.gpu.lowering import lowers
from tensorglass.backends.gpu.target import GpuTarget, Tuning
from tensorglass.extras import require_extra
from tensorglass.ir import build as tb
from tensorglass.ir import ops
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Node, Value
from tensorglass.passes import expansions, integers, pipeline, quantized, rotary, views, weight_only
from tensorglass.passes.patterns import operands_of
from tensorglass.passes.rule import Outcome, Pass, rule
from tensorglass.runtime.device import NARROW_TYPES, Gpu
from tensorglass.runtime.gpu.architectures import ARCHITECTURES
from tensorglass.schedule.backend import Linked, Toolchain
from tensorglass.schedule.steps import Step
from tensorglass.schedule.tensors import Tensor

__all__ = ["GpuBackend", "Tuning"]

_TEXT_PER_CHILD = 4000
"""Two or three kernels, which take longer than a child needs to import Triton."""
_MULTIPLIED_OPERANDS = {ops.MatMul: 2, ops.Conv: 2, ops.WeightOnlyMatMul: 1, ops.Attention: 3}
"""How many of each one's operands are multiplied."""


@rule(ops.Conv)
def dequantize_filters_once(node: Node, op: ops.Conv, x: Value, w: Value) -> Outcome:
    weights = tb.try_evaluate(w) if operands_of(w, "dequantize") else None
    return None if weights is None else tb.emit(op, x, tb.constant(weights, w.dtype))


class GpuBackend:
    def __init__(
        self, gpu: Gpu, math: str, speculative: bool, decodes: bool = False, tuning: Tuning | None = None
    ) -> None:
        self._gpu, self.lowerings = gpu, lowers
        self.target = GpuTarget(ARCHITECTURES[gpu.architecture], math, speculative, decodes, tuning)

    def passes(self) -> Sequence[Pass]:
        own = (
            weight_only.weight_only_matmuls(multiplies_bytes=False),
            dequantize_filters_once,
            expansions.reduce_in_two_stages,
            expansions.scatter_true_positions,
            views.extend_shorter_concat,
            rotary.rotate_by_flipping,
        )
        widening = integers.widening_matmuls(DType.I8, lambda filters, groups: filters[1] == 1 < groups)
        return [
            Pass("compute on integers", (*pipeline.CLEANUP, *quantized.RULES, *widening)),
            Pass("prepare for the GPU", (*pipeline.CLEANUP, *expansions.TRANSPOSED_CONVOLUTION, *own)),
            integers.FIT_WEIGHTS_INTO_BYTES,
        ]

    def storage_type(self, value: Value) -> DType:
        """With 16-bit math, what a matmul will round anyway is stored rounded. A sum is never stored narrow."""
        op = value.producer and ops.anchor_of(value.producer.op)
        if isinstance(op, ops.Reduce | ops.Cumulative) or (isinstance(op, ops.Scatter) and op.combine):
            return value.dtype.wide if value.dtype.is_float else value.dtype
        narrow = NARROW_TYPES.get(self.target.math)
        return narrow if narrow and value.dtype is DType.F32 and _is_multiplied(value) else value.dtype

    def copy(self, source: Tensor, destination: Tensor, name: str) -> Kernel:
        return elementwise.copy(self.target, source, destination, name)

    def chain(self, steps: list[Step]) -> list[Step]:
        return steps

    def toolchain(self) -> Toolchain:
        if self._gpu.is_emulated:
            return Toolchain("source", toolchain.keep_as_source, text_per_child=2**62)
        require_extra("gpu-compiler", "triton", "compiling for a GPU")
        compile = functools.partial(toolchain.compile_kernel, architecture=self._gpu.architecture)
        identity = importlib.metadata.version("triton"), self._gpu.architecture
        return Toolchain(identity, compile, _TEXT_PER_CHILD, is_isolated=True)

    def link(self, objects: Mapping[str, bytes]) -> Linked:
        ends = list(itertools.accumulate(map(len, objects.values())))
        symbols = {"kernel_ends": ends}
        return Linked(b"".join(objects.values()), symbols, {source: entry for entry, source in enumerate(objects)})


def _is_multiplied(value: Value) -> bool:
    """Whether a matmul reads its elements, wherever they are moved first."""
    waiting, seen = [value], {value}
    while waiting:
        moved = waiting.pop()
        for user in moved.uses:
            op = ops.anchor_of(user.op)
            if moved in user.inputs[: _MULTIPLIED_OPERANDS.get(type(op), 0)]:
                return True
            if (user.op.moves_data or isinstance(user.op, ops.Pool)) and user.output not in seen:
                waiting.append(user.output)
                seen.add(user.output)
    return False
