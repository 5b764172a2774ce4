"""Seeded values for the inputs that the user left out."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorglass.errors import InputError
from tensorglass.ir.dims import format_shape
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.signature import StructureSpec, TensorSpec
from tensorglass.runtime import memory
from tensorglass.samples.arrays import stored_as
from tensorglass.samples.fitting import bind_sizes, fit_value

_TOKENS, _PIXELS, _SAMPLES, _SAMPLE_RATE = 16, 224, 512, 16_000
_SIZES_BY_NAME = {"batch": 1, "channel": 3, "height|width": _PIXELS, "seq|len|token": _TOKENS}
_LARGEST_SEEDED_INPUT = 2**30
_PRESENT, _PAST, _TOTAL = "sequence_length", "past_sequence_length", "total_sequence_length"
_SUM = re.compile(r"\w+( ?\+ ?\w+)+")


def complete_inputs(
    specs: Sequence[TensorSpec],
    given: Mapping[str, Array],
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
) -> dict[str, Array]:
    """`given`, with seeded values for the other inputs, in sizes that agree with `given`, `shapes` and `dims`."""
    known = {**(shapes or {}), **{name: array.shape for name, array in given.items()}}
    sizes = {**(dims or {}), **bind_sizes(specs, known)}
    _relate_decoder_lengths(sizes, {size for spec in specs for size in spec.shape or ()})
    feeds = {}
    for spec in specs:
        if isinstance(spec, StructureSpec) and (spec.structure.is_sequence or spec.structure.keys):
            if spec.name not in given and not spec.structure.is_optional:
                raise InputError(f"can't make up a {spec.type} for {spec.name!r}; run the model from Python")
        elif spec.name not in given:
            shape = tuple(known[spec.name]) if spec.name in known else _choose_shape(spec, sizes)
            feeds[spec.name] = _seeded(spec, shape, np.random.default_rng([seed, zlib.crc32(spec.name.encode())]))
        elif spec.element != stored_as(spec.element) and given[spec.name].dtype == spec.element.wide.numpy:
            feeds[spec.name] = fit_value(spec, given[spec.name])
        else:
            feeds[spec.name] = given[spec.name]
    return feeds | {name: array for name, array in given.items() if name not in feeds}


def plausible_sizes(specs: Sequence[TensorSpec]) -> dict[str, int]:
    """The value that seeded inputs give to each symbolic size."""
    sizes: dict[str, int] = {}
    _relate_decoder_lengths(sizes, {size for spec in specs for size in spec.shape or ()})
    return bind_sizes(specs, {spec.name: _choose_shape(spec, sizes) for spec in specs if spec.shape is not None})


def _relate_decoder_lengths(sizes: dict[str, int], symbols: set[int | str]) -> None:
    """Exporters of decoders use three symbols of which one is the sum of the others, and don't say so."""
    if {_PRESENT, _PAST, _TOTAL} <= symbols:
        if _TOTAL in sizes:
            sizes.setdefault(_PRESENT, max(sizes[_TOTAL] - sizes[_PAST], 0) if _PAST in sizes else 1)
            sizes.setdefault(_PAST, max(sizes[_TOTAL] - sizes[_PRESENT], 0))
        sizes.setdefault(_TOTAL, sizes.setdefault(_PRESENT, 1) + sizes.setdefault(_PAST, _TOKENS))


def _choose_shape(spec: TensorSpec, sizes: dict[str, int]) -> tuple[int, ...]:
    """Each choice is entered in `sizes`, so that later inputs agree with it."""
    if spec.shape is None:
        raise InputError(f"the model does not say what shape {spec.name!r} has; give it with --shape or -i")
    shape = spec.shape
    is_image = len(shape) in (3, 4) and any(size in (1, 3) for size in (shape[-3], shape[-1]))
    # A recurrent state has its layers first.
    batch_axis = 1 if len(shape) == 3 and not is_image and isinstance(shape[0], int) and shape[0] > 1 else 0
    is_signal = len(shape) <= 2 and spec.element.is_float
    usual = _PIXELS if is_image else _SAMPLES if is_signal else _TOKENS

    def choose(size: int | str, axis: int) -> int:
        if isinstance(size, int) or size.isdecimal():
            return int(size)
        if size not in sizes and _SUM.fullmatch(size):
            sizes[size] = sum(choose(term.strip(), axis) for term in size.split("+"))
        by_name = (number for words, number in _SIZES_BY_NAME.items() if re.search(words, size.lower()))
        return sizes.setdefault(size, next(by_name, 1 if axis == batch_axis else usual))

    return tuple(choose(size, axis) for axis, size in enumerate(shape))


def _seeded(spec: TensorSpec, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    if math.prod(max(size, 1) for size in shape) > _LARGEST_SEEDED_INPUT or min(shape, default=0) < 0:
        raise InputError(f"can't make up values for {spec.name!r} in the shape {format_shape(shape)}; give them")
    name, element = spec.name.lower(), spec.element
    drawn_bytes = 4 if element.is_float else 8
    memory.require_memory(math.prod(shape) * (drawn_bytes + element.itemsize))
    values: Any
    if spec.dtype.kind == "O":
        values = ""
    elif "mask" in name:
        values = 1
    elif name in ("sr", "sample_rate", "sampling_rate"):
        values = _SAMPLE_RATE
    elif element.is_float:
        values = random.standard_normal(shape, np.float32)
    elif element is DType.BOOL or "type" in name or "segment" in name:
        values = 0
    elif "position" in name and shape:
        values = np.arange(shape[-1])
    elif element.bits <= 8:  # pixels or quantized numbers, not indices
        low, high = element.finite_range
        values = random.integers(int(low), int(high), shape, endpoint=True)
    elif math.prod(shape) == 1:  # often a count or a divisor
        values = 1
    else:  # probably indices into a table of unknown size, which 0 and 1 are likely to fit
        values = random.integers(0, 2, shape)
    return np.broadcast_to(values, shape).astype(spec.dtype, order="C")
