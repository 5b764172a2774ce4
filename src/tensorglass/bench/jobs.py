"""Turns a model's source and a user's options into a job that every engine can run."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tensorglass.compare.engines import Job
from tensorglass.errors import InputError
from tensorglass.runtime.cache import Cache
from tensorglass.samples.arrays import load_inputs
from tensorglass.samples.fitting import as_array, fit_value
from tensorglass.samples.seeded import complete_inputs
from tensorglass.sources.locating import locate, split_function
from tensorglass.sources.model_source import ModelSource
from tensorglass.sources.pins import Variant
from tensorglass.sources.required_sizes import required_sizes


class Prepared(NamedTuple):
    job: Job
    seeded_inputs: list[str]
    inputs_file: Path | None


def prepare(
    source: str | os.PathLike[str],
    threads: int,
    inputs: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
) -> Prepared:
    """With no inputs and no sizes given, NAME.npz beside NAME.onnx gives the inputs, if it holds only inputs."""
    file, function = split_function(source)
    path = locate(file)
    model_source = ModelSource(source, Cache(enabled=False))
    signature = model_source.signature(in_parts=True).require_tensors(outputs=False)
    specs = {spec.name: spec for spec in (*signature.inputs, *signature.optional_inputs)}
    given, shapes, dims, values = dict(inputs or {}), dict(shapes or {}), dict(dims or {}), values or {}
    if unknown := [name for name in (*given, *shapes, *values) if name not in specs]:
        names = ", ".join(repr(spec.name) for spec in signature.inputs)
        raise InputError(f"{path} has no input {unknown[0]!r}; its inputs are {names}")

    given = {name: x if hasattr(x, "astype") else as_array(specs[name], x) for name, x in given.items()}
    inputs_file = None
    if not (given or shapes or dims) and (beside := path.with_suffix(".npz")).is_file():
        arrays = load_inputs(beside)
        if arrays and arrays.keys() <= specs.keys():
            given, inputs_file = arrays, beside
    given |= {name: fit_value(specs[name], value) for name, value in values.items()}
    sizes = required_sizes(model_source, Variant(signature.inputs, {}), [*given, *shapes]) | dims
    feeds = complete_inputs(signature.inputs, given, shapes, sizes)
    job = Job(path, signature.inputs, feeds, threads, shapes, dims, tuple(values), function)
    return Prepared(job, [name for name in feeds if name not in given], inputs_file)
