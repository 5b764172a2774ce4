"""Splits a caller's strings, lists, dicts and None into the tensors of `ir.structures`, and joins them again."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensorglass.errors import InputError
from tensorglass.ir import words
from tensorglass.ir.dtypes import Array, DType, Index
from tensorglass.ir.signature import StructureSpec, TensorSpec
from tensorglass.ir.structures import MARK, OutputLayout, Role, Structure, input_part, whole_outputs
from tensorglass.runtime import memory
from tensorglass.runtime.device import Resident
from tensorglass.samples.fitting import as_array

Assemble = Callable[[list[Array]], dict[str, Any]]
_Take = Callable[[Iterator[Array]], Any]


def input_specs(parts: Sequence[TensorSpec], structures: Mapping[str, Structure]) -> tuple[TensorSpec, ...]:
    return tuple(_whole(spec, structures.get(spec.name, Structure())) for spec in parts if MARK not in spec.name)


def output_specs(parts: Sequence[TensorSpec], declared: Mapping[str, Structure]) -> tuple[TensorSpec, ...]:
    specs = []
    for position, name, layout in whole_outputs(part.name for part in parts):
        _, element, shape = parts[position]
        has_one_rank = (layout[1] if layout[0] == "strings" else layout)[0] != "ranks"
        first = TensorSpec(name, element, shape if has_one_rank else None)
        specs.append(_whole(first, declared.get(name) or Structure.of(layout)))
    return tuple(specs)


def spec_to_json(spec: TensorSpec) -> dict[str, Any]:
    dtype = spec.type if isinstance(spec, StructureSpec) else spec.element.label
    return {"name": spec.name, "dtype": dtype, "shape": None if spec.shape is None else list(spec.shape)}


def _whole(first: TensorSpec, structure: Structure) -> TensorSpec:
    if structure == Structure():
        return first
    spec = StructureSpec(first.name, first.element, None if structure.is_sequence or structure.keys else first.shape)
    spec.structure = structure
    return spec


def split(
    feeds: Mapping[str, Any], specs: Mapping[str, TensorSpec], structures: Mapping[str, Structure]
) -> dict[str, Any]:
    """An optional that is left out is empty. An input that is split already is left as it is."""
    parts, done = dict(feeds), {name.partition(MARK)[0] for name in feeds if MARK in name}
    for name, structure in structures.items():
        if name not in done and (name in feeds or structure.is_optional):
            parts[name], others = _split(specs[name], structure, feeds.get(name))
            parts |= {input_part(name, role): part for role, part in others.items()}
    return parts


def _split(spec: TensorSpec, structure: Structure, value: Any) -> tuple[Array, dict[Role, Array]]:
    others: dict[Role, Array] = {}
    texts: list[str] = []

    def tensor(given: Any, like: TensorSpec) -> Array:
        return _codes(spec.name, given, texts) if structure.has_strings else as_array(like, given)

    if structure.is_optional:
        others["present"] = np.array(value is not None)
    if structure.is_sequence:
        items = [] if value is None and structure.is_optional else value
        if not isinstance(items, list | tuple):
            raise InputError(f"input {spec.name!r} is a sequence, so it must be a list, not {type(value).__name__}")
        first, others["sizes"] = _stacked(spec, [tensor(item, spec._replace(shape=None)) for item in items])
    elif structure.keys:
        entries = value[0] if isinstance(value, list) and len(value) == 1 else value  # as ONNX Runtime allows
        if not isinstance(entries, Mapping):
            raise InputError(f"input {spec.name!r} is a map, so it must be a dict, not {type(value).__name__}")
        keys = _sorted_keys(spec.name, entries, structure.keys)
        first = tensor([entries[key] for key in keys], spec)
        if structure.keys == "string":
            others["keys"], others["key words"] = np.arange(len(keys)), _packed(spec.name, keys)
        else:
            others["keys"] = as_array(spec._replace(element=DType.I64), keys)
    elif value is None and structure.is_optional:
        first = memory.empty([size if isinstance(size, int) else 1 for size in spec.shape or ()], spec.dtype)
        first[...] = 0
        texts.append("")
    else:
        first = tensor(value, spec)
    if structure.has_strings:
        others["words"] = _packed(spec.name, texts or [""])
    return first, others


def _sorted_keys(name: str, entries: Mapping[Any, Any], kind: str) -> list[Any]:
    for key in entries:
        if not isinstance(key, str if kind == "string" else int | np.integer):
            raise InputError(f"the keys of input {name!r} must be of type {kind}, not {type(key).__name__}")
    return sorted(entries)


def _codes(name: str, given: Any, texts: list[str]) -> Array:
    """Adds the distinct strings to `texts`."""
    try:
        array = np.asarray(given, object)
        distinct = dict.fromkeys(items := array.ravel().tolist())
        numbers = {item: number for number, item in enumerate(distinct, len(texts))}
        texts += [item.decode() if isinstance(item, bytes) else str.__str__(item) for item in distinct]
    except (TypeError, ValueError):
        raise InputError(f"input {name!r} must hold strings, as str or as UTF-8 bytes, in rows of one length") from None
    return np.array([numbers[item] for item in items], np.int64).reshape(array.shape)


def _packed(name: str, texts: list[str]) -> Array:
    try:
        return words.pack(texts)
    except UnicodeError as error:
        raise InputError(f"input {name!r} holds a string that is not valid Unicode: {error}") from None


def _stacked(spec: TensorSpec, items: list[Array]) -> tuple[Array, Array]:
    ranks = {item.ndim for item in items} | ({len(spec.shape) - 1} if spec.shape else set())
    if len(ranks) > 1:
        rank = len(spec.shape) - 1 if spec.shape else items[0].ndim
        raise InputError(f"the tensors of input {spec.name!r} must all have the rank {rank}")
    if not ranks:
        return np.zeros((), spec.dtype), np.zeros((0, 0), np.int64)
    sizes = np.array([item.shape for item in items], np.int64).reshape(len(items), ranks.pop())
    data = memory.empty((len(items), *sizes.max(0, initial=0).tolist()), spec.dtype)
    data[...] = 0
    for position, item in enumerate(items):
        data[position, ...][tuple(map(slice, item.shape))] = item
    return data, sizes


@functools.lru_cache(maxsize=64)
def assembler(names: tuple[str, ...]) -> Assemble:
    """From a program's results, which have these names, to the model's outputs."""
    takes = [(name, _whole_taker(layout)) for _, name, layout in whole_outputs(names)]

    def assemble(arrays: list[Array]) -> dict[str, Any]:
        supply, outputs = iter(arrays), {}
        for name, take in takes:  # quicker than a comprehension or a zip, which shows on a small model
            outputs[name] = take(supply)
        return outputs

    return assemble


def _whole_taker(layout: OutputLayout) -> _Take:
    """A tensor stays on its device, and all else comes to the host."""
    take = _taker(layout)
    return take if layout[0] in ("tensor", "ranks") else lambda supply: take(map(_on_host, supply))


def _on_host(part: Resident) -> Array:
    array: Array = part if isinstance(part, np.ndarray) else part.numpy()
    return array


def _taker(layout: OutputLayout) -> _Take:
    match layout:
        case ["ranks", ranks]:
            return lambda supply: {rank: next(supply) for rank in ranks}[int(_on_host(next(supply)))]
        case ["list", length]:
            return lambda supply: [next(supply) for _ in range(length or 1)][:length]
        case ["stack", axes]:
            return lambda supply: _unstacked(next(supply), {axis: next(supply) for axis in axes})
        case ["optional", element]:
            take = _taker(element)
            return lambda supply: (take(supply), None)[not next(supply)]
        case ["strings", codes, listed]:
            take, table = _taker(codes), None if listed is None else np.array(listed, object)
            return lambda supply: _decoded(take(supply), words.table(next(supply)) if table is None else table)
        case ["map", values, keys]:
            take, take_keys = _taker(values), _taker(keys)
            return lambda supply: {k: v for v, k in zip(take(supply).tolist(), take_keys(supply).tolist(), strict=True)}
        case ["records", keys]:
            return functools.partial(_records, dict.fromkeys(keys))
    return next


def _unstacked(data: Array, sizes: Mapping[int, Array]) -> list[Array]:
    def corner(item: int) -> Index:
        return item, *(slice(sizes[axis][item] if axis in sizes else None) for axis in range(data.ndim - 1))

    return [np.array(data[corner(item)]) for item in range(len(data))]


def _decoded(codes: Array | list[Array] | None, table: Array) -> Any:
    if isinstance(codes, np.ndarray):
        return table[codes] if codes.ndim else np.array(table[codes], object)
    return codes and [_decoded(item, table) for item in codes]


def _records(blank: dict[Any, Any], supply: Iterator[Array]) -> list[dict[Any, Any]]:
    """Filling a copy takes half as long as `dict(zip(keys, row))`."""
    records, values = [], iter((rows := next(supply)).ravel().tolist())
    for _ in range(len(rows)):
        records.append(record := blank.copy())
        for key in blank:
            record[key] = next(values)
    return records


def as_arrays(outputs: Mapping[str, Any]) -> dict[str, Array]:
    """For a file or a table: `y.0` for an item of a list, `y.key` for a key of a map or of every map, and no None."""
    arrays: dict[str, Array] = {}
    for name, value in outputs.items():
        if isinstance(value, list):
            is_records = bool(value) and isinstance(value[0], dict)
            value = {key: [row[key] for row in value] for key in value[0]} if is_records else dict(enumerate(value))
        if isinstance(value, dict):
            arrays |= {f"{name}.{key}": np.asarray(item) for key, item in value.items()}
        elif value is not None:
            arrays[name] = value
    return arrays
