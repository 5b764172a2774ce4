"""Fixes sizes and values of a model's inputs. They are substituted, and the model is then compiled as usual."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tensorglass.errors import InputError
from tensorglass.ir import dims
from tensorglass.ir.dims import MAX_SIZE, format_shape
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import SAMPLING, NeedsInputShapesError, Signature, TensorSpec
from tensorglass.ir.types import TensorType
from tensorglass.runtime.cache import key_of
from tensorglass.samples.fitting import fit_value, require_dicts, require_known, require_shape


class Variant(NamedTuple):
    """What one compilation takes at run time, and what it has built in."""

    inputs: tuple[TensorSpec, ...]
    values: Mapping[str, Array]
    speculative: bool = True
    """Speculative code is for the usual case, and raises `AssumptionError` in any other."""
    stateful: bool = False
    """Its caches grow in place."""
    batched: bool = False
    """Several calls can run together."""
    last_rows: tuple[str, ...] = ()
    """The outputs of which the last row is enough."""

    @property
    def samples(self) -> bool:
        """Whether it chooses a token from the one output in `last_rows`."""
        return bool(self.last_rows) and any(spec.name == SAMPLING.name for spec in self.inputs)

    def key(self) -> tuple[object, ...]:
        values = tuple((name, str(x.dtype), x.shape, x.tobytes()) for name, x in self.values.items())
        return self.inputs, values, self.speculative, self.stateful, self.batched, self.last_rows


def pin(
    signature: Signature,
    shapes: Mapping[str, Sequence[int]] | None,
    dims: Mapping[str, int] | None,
    values: Mapping[str, Any] | None,
) -> Variant:
    require_dicts(shapes=shapes, dims=dims, values=values)
    specs = {spec.name: spec for spec in (*signature.inputs, *signature.optional_inputs)}
    symbols = dict.fromkeys(size for spec in signature.inputs for size in spec.shape or () if isinstance(size, str))
    require_known("input", [*(shapes or {}), *(values or {})], specs)
    require_known("symbolic size", dims or {}, symbols)
    for name, structure in signature.structures.items():
        if name in (values or {}) or (name in (shapes or {}) and (structure.is_sequence or structure.keys)):
            raise InputError(f"input {name!r} can't be pinned so, as it is not a tensor of numbers")
    fixed = {name: fit_value(specs[name], value).copy() for name, value in (values or {}).items()}
    exact = {name: checked_sizes(shape, f"the shape of {name!r}") for name, shape in (shapes or {}).items()}
    exact |= {name: array.shape for name, array in fixed.items()}

    sizes = {name: checked_sizes([size], repr(name))[0] for name, size in (dims or {}).items()}
    specs = {name: _substituted(spec, sizes) for name, spec in specs.items()}
    for name, shape in exact.items():
        require_shape(specs[name], shape)
        sizes |= {old: new for old, new in zip(specs[name].shape or (), shape, strict=False) if isinstance(old, str)}
    free = [specs[spec.name] for spec in signature.inputs if spec.name not in fixed]
    inputs = (
        spec._replace(shape=exact[spec.name]) if spec.name in exact else _substituted(spec, sizes) for spec in free
    )
    return Variant(tuple(inputs), fixed)


def _substituted(spec: TensorSpec, sizes: Mapping[str, int]) -> TensorSpec:
    return spec._replace(shape=spec.shape and tuple(sizes.get(d, d) if isinstance(d, str) else d for d in spec.shape))


def checked_sizes(shape: Sequence[int], what: str) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        raise InputError(f"{what} must be given in whole numbers, not as {shape!r}") from None
    if not all(0 <= size <= MAX_SIZE for size in sizes):
        raise InputError(f"{what} must be given in sizes from 0 to 2**48, not as {format_shape(sizes)}")
    return sizes


def variant_key(variant: Variant, pinned: Iterable[str] = ()) -> str:
    """A variant's key in an artefact. It leaves out the `pinned` values, which belong to the artefact's model."""
    return key_of(variant._replace(values={k: x for k, x in variant.values.items() if k not in pinned}).key())


def input_types(variant: Variant) -> dict[str, TensorType]:
    types = {}
    for name, element, shape in variant.inputs:
        if shape is None:
            raise NeedsInputShapesError(f"input {name!r} has no declared rank")
        types[name] = TensorType(element, tuple(dims.symbol(d) if isinstance(d, str) else d for d in shape))
    return types
