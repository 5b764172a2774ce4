"""How a graph gives an output whose rank varies: as one output that holds the rank, and one for each rank."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import TensorSpec

RANK_GUESS = "the rank of the result depends on which sizes of {} are 1"
"""The message of the check that a reader leaves where it takes a symbolic size not to be 1."""
_MARK = "\0rank "


def part_name(output: str, rank: int | None = None) -> str:
    """Without a rank, the name of the part that holds it."""
    return f"{output}{_MARK}{'' if rank is None else rank}"


def has_parts(names: Iterable[str]) -> bool:
    return any(_MARK in name for name in names)


def whole_specs(specs: Iterable[TensorSpec]) -> tuple[TensorSpec, ...]:
    whole = {}
    for spec in specs:  # a tensor follows its rank, and so has the last word on the element type
        name, is_part, _ = spec.name.partition(_MARK)
        whole[name] = TensorSpec(name, spec.element, None) if is_part else spec
    return tuple(whole.values())


def whole_outputs(parts: dict[str, Array]) -> dict[str, Array]:
    if not has_parts(parts):
        return parts
    names = dict.fromkeys(name.partition(_MARK)[0] for name in parts)
    return {name: parts[name if name in parts else part_name(name, _read(parts[part_name(name)]))] for name in names}


def _read(rank: Any) -> int:
    """It may be on a device."""
    return int(rank if isinstance(rank, np.ndarray) else rank.numpy())
