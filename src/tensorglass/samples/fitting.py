"""Checks the user's names, shapes and values against a model's inputs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorglass.errors import InputError
from tensorglass.ir.dims import format_shape
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import TensorSpec
from tensorglass.ir.structures import MARK
from tensorglass.runtime import memory
from tensorglass.runtime.device import Device, Resident, is_on_a_device


def fit_value(spec: TensorSpec, value: Any) -> Array:
    """Plain numbers, as `--value` gives them, in an input's type and shape."""
    misfit = InputError(f"the value of {spec.name!r} does not fit its type, {spec.describe()}")
    try:
        given = np.asarray(value)
    except ValueError:  # rows of unequal lengths
        raise misfit from None
    if given.dtype.kind not in "biuf" and given.dtype != spec.dtype:
        raise misfit
    with np.errstate(all="ignore"):
        array = memory.copied(given, spec.dtype)
    if not spec.element.is_float and not np.array_equal(array, given):
        raise misfit
    if spec.shape is None or array.ndim == len(spec.shape):
        return array
    try:
        return array.reshape([size if isinstance(size, int) else -1 for size in spec.shape])
    except ValueError:
        raise misfit from None


def bind_sizes(specs: Iterable[TensorSpec], shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """The symbolic sizes that the shapes of some inputs settle. A misfit is left for the model to report."""
    return {
        symbol: size
        for spec in specs
        for symbol, size in zip(spec.shape or (), shapes.get(spec.name, ()), strict=False)
        if isinstance(symbol, str)
    }


def require_dicts(**arguments: object) -> None:
    for name, given in arguments.items():
        if given is not None and not isinstance(given, Mapping):
            raise InputError(f"the {name} must be a dict whose keys are names, not {type(given).__name__}")


def require_known(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        valid = f"it has {list_names(known)}" if known else "it has none"
        raise InputError(f"the model has no {kind} named {list_names(unknown)}; {valid}")


def list_names(names: Collection[str], most: int = 12) -> str:
    names = [name for name in names if MARK not in str(name)]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def fits_shape(spec: TensorSpec, shape: Sequence[int | str]) -> bool:
    """A symbolic size fits any other, and an input that declares no shape takes any."""
    if spec.shape is None:
        return True
    pairs = zip(spec.shape, shape, strict=False)
    return len(shape) == len(spec.shape) and all(a == b or isinstance(a, str) or isinstance(b, str) for a, b in pairs)


def require_shape(spec: TensorSpec, shape: tuple[int, ...]) -> None:
    if spec.shape is not None and not fits_shape(spec, shape):
        raise InputError(
            f"input {spec.name!r} must have the shape {format_shape(spec.shape)}, not {format_shape(shape)}"
        )


def read_array(spec: TensorSpec, value: Any) -> Array:
    """Unlike `as_array`, this leaves an array's type unchecked, since a file holds bfloat16 in a wider type."""
    if type(value) in (list, tuple, bool, int, float):
        return fit_value(spec, value)
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"input {spec.name!r} can't be read as an array: {error}") from None


def as_array(spec: TensorSpec, value: Any, device: Device | None = None) -> Resident:
    """Plain Python numbers take the input's type. Anything that has a type of its own must have the right one."""
    if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
        return np.asarray(fit_value(spec, value), order="C")
    try:
        array = device.adopt(value) if device and is_on_a_device(value) else np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"input {spec.name!r} can't be read as an array: {error}") from None
    if array.dtype.name != spec.element.label:
        raise InputError(f"input {spec.name!r} must be {spec.element}, not {array.dtype.name}; convert it with astype")
    return memory.row_major(array, spec.dtype) if isinstance(array, np.ndarray) else array
