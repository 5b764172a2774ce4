"""Lays a schedule's constants out in blocks of bytes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorglass.ir.dtypes import Array
from tensorglass.runtime import memory
from tensorglass.runtime.abi import ALIGNMENT, Register
from tensorglass.runtime.blocks import Pieces
from tensorglass.runtime.cache import Cache
from tensorglass.schedule.steps import Schedule
from tensorglass.schedule.tensors import Buffer

_WEIGHT_BYTES = 16 << 10
"""A smaller constant is stored with its program. Small ones often depend on sizes, and shared weights must not."""


class Constants(NamedTuple):
    weights: Array
    data: Array
    places: dict[Buffer, tuple[Register, int]]
    weights_key: str | None = None
    """Set if the weights are in the cache."""

    @staticmethod
    def of(plan: Schedule, cache: Cache | None = None) -> Constants:
        """With a cache, the weights are packed straight into it, and mapped from there."""
        constants = plan.constants()
        weights, large = arrange({b: data for b, data in constants.items() if data.nbytes >= _WEIGHT_BYTES})
        data, small = arrange({b: data for b, data in constants.items() if data.nbytes < _WEIGHT_BYTES})
        places = {b: (Register.WEIGHTS, at) for b, at in large.items()}
        places |= {b: (Register.DATA, at) for b, at in small.items()}
        memory.require_memory(weights.nbytes)
        key, packed = (cache and cache.store_weights(weights)) or (None, weights.joined())
        return Constants(packed, data.joined(), places, key)


def lay_out(constants: dict[Buffer, Array]) -> tuple[Array, dict[Buffer, int]]:
    pieces, offsets = arrange(constants)
    return pieces.joined(), offsets


def arrange(constants: dict[Buffer, Array]) -> tuple[Pieces, dict[Buffer, int]]:
    """Constants with the same bytes share a place."""
    offsets: dict[Buffer, int] = {}
    alike: dict[object, list[Buffer]] = {}
    parts: list[Array] = []
    starts, factors, end = [], {}, 0
    for buffer, data in constants.items():
        candidates = alike.setdefault((data.shape, data.dtype, data.flat[:: data.size // 16 + 1].tobytes()), [])
        twin = next((other for other in candidates[-4:] if _are_equal(other, buffer)), None)
        offsets[buffer] = end if twin is None else offsets[twin]
        if twin is None:
            candidates.append(buffer)
            factors[len(parts)] = buffer.factors
            for part in _parts(buffer):
                parts.append(part)
                starts.append(end)
                end += part.nbytes
            end += -end % ALIGNMENT
    return Pieces(parts, starts, end, factors), offsets


def _parts(constant: Buffer) -> list[Array]:
    return [part for part in (constant.data, constant.tail) if part is not None]


def _are_equal(a: Buffer, b: Buffer) -> bool:
    """Bit for bit, and without a copy of either."""
    first, second = ([part.view(f"u{part.itemsize}") for part in (*_parts(c), *c.factors)] for c in (a, b))
    return len(first) == len(second) and all(map(np.array_equal, first, second))
