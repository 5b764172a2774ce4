"""Packs the weights of a weight-only quantized matmul into words, which kernels take apart in registers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorglass.ir.dtypes import Array, DType
from tensorglass.schedule.tensors import Tensor

GROUP = 4
"""The words of one 16-byte load. Code j of word i is number 4j + i of its group, so that the activations for code j
of all four words lie side by side."""


class PackedWeights(NamedTuple):
    """Each tensor has a row for each column of the matmul, and runs along the depth."""

    words: Tensor
    scales: Tensor
    zeros: Tensor
    bits: int
    block: int
    """How many weights share a scale."""

    @property
    def per_word(self) -> int:
        return 32 // self.bits


def pack(codes: Array, scales: Array, zeros: Array) -> PackedWeights | None:
    """The operands are those of `ops.WeightOnlyMatMul`. None if a group of words would span two blocks."""
    dtype, (depth, columns) = DType.of(codes.dtype), codes.shape
    bits, block, lowest = max(dtype.bits, 4), depth // len(scales), int(dtype.finite_range[0])
    if block % (GROUP * 32 // bits):
        return None
    unsigned = (codes.T.view(np.uint8) + np.uint8(-lowest)) & np.uint8((1 << dtype.bits) - 1)
    grouped = unsigned.reshape(columns, -1, 32 // bits, GROUP)
    in_bytes = grouped if bits == 8 else grouped[:, :, ::2] | grouped[:, :, 1::2] << 4
    words = np.ascontiguousarray(in_bytes.swapaxes(2, 3)).view(np.int32).reshape(columns, -1)
    with np.errstate(over="ignore"):
        halves = scales.astype(np.float16)
    stored_scales = Tensor.constant(halves.T if np.array_equal(halves, scales) else scales.T)
    shifted = (zeros.T.astype(np.int16) - lowest).astype(np.uint8)
    stored_zeros = Tensor.constant(shifted[:1, :1] if np.ptp(shifted) == 0 else shifted).broadcast(shifted.shape)
    return PackedWeights(Tensor.constant(words), stored_scales, stored_zeros, bits, block)
