"""Batch inference on Ray Data."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorglass.engine.devices import thread_count
from tensorglass.engine.model import Model, compile
from tensorglass.errors import InputError, RunError
from tensorglass.extras import require_extra
from tensorglass.formats.artefact.index import Artefact
from tensorglass.ir.dtypes import Array
from tensorglass.runtime.cache import Cache
from tensorglass.samples.fitting import fit_value, list_names, require_known
from tensorglass.sources.model_source import open_artefact


def map_batches(
    dataset: Any,
    model: str | os.PathLike[str] | Model,
    *,
    columns: Mapping[str, str] | None = None,
    batch_size: int = 32,
    threads: int = 1,
    workers: int | None = None,
    **ray_options: Any,
) -> Any:
    """A lazy `ray.data.Dataset` with the model's outputs in place of the columns that it read.

    `model` is an artefact's path or a `Model`. It travels through Ray's object store, so only the driver needs the
    file. Each of the `workers` loads it once, and takes `threads` of the cluster's CPUs. `columns` maps an input's name
    to its column's, where they differ. `ray_options` go to `Dataset.map_batches`.
    """
    require_extra("ray", "ray", "map_batches")
    import ray
    import ray.data

    if not isinstance(dataset, ray.data.Dataset):
        raise InputError(f"the dataset must be a ray.data.Dataset, not {type(dataset).__name__}")
    for name, count in {"batch_size": batch_size, "workers": 1 if workers is None else workers}.items():
        if not isinstance(count, int) or count < 1:
            raise InputError(f"{name} must be a whole number from 1 up, not {count!r}")
    threads, columns = thread_count(threads), dict(columns or {})
    artefact = Artefact(model._to_bytes(), Cache()) if isinstance(model, Model) else open_artefact(model, Cache())
    signature = artefact.portable.signature.require_tensors()
    require_known("input", columns, [spec.name for spec in (*signature.inputs, *signature.optional_inputs)])

    # Ray would fetch a bare reference itself, and might copy what it holds for each worker.
    arguments = [ray.put(artefact.container.content)], columns, threads
    options = {"num_cpus": threads, "compute": ray.data.ActorPoolStrategy(size=workers), **ray_options}
    return dataset.map_batches(
        _RayActor, fn_constructor_args=arguments, batch_size=batch_size, batch_format="numpy", **options
    )


class Predictor:
    """Runs a model on a table whose rows lie along the first axis of each input and output."""

    def __init__(self, model: Model, columns: Mapping[str, str]) -> None:
        self._model = model
        self._required = {spec.name: columns.get(spec.name, spec.name) for spec in model.inputs}
        self._required |= columns
        self._specs = {spec.name: spec for spec in (*model.inputs, *model.optional_inputs)}
        fixed = (spec.shape[0] for spec in model.inputs if spec.shape and isinstance(spec.shape[0], int))
        self._fixed_rows = next(fixed, None)

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        if missing := [column for column in self._required.values() if column not in batch]:
            raise InputError(
                f"the dataset has no column {list_names(missing)}, only {list_names(batch)}; name it with columns="
            )
        kept = {column: values for column, values in batch.items() if column not in self._required.values()}
        if clashes := [spec.name for spec in self._model.outputs if spec.name in kept]:
            raise InputError(f"the model's output {list_names(clashes)} would replace a column; rename the column")
        feeds = {name: self._rows(name, batch[column]) for name, column in self._required.items()}
        rows = len(next(iter(batch.values())))
        if not any(isinstance(x, list) for x in feeds.values()):
            return kept | self._run_in_turns({name: np.asarray(x) for name, x in feeds.items()}, rows)
        # Padding could change the results, so only rows of equal shapes share a call.
        groups: dict[object, list[int]] = {}
        for row in range(rows):
            groups.setdefault(tuple(np.shape(x[row]) for x in feeds.values()), []).append(row)
        results: dict[str, dict[int, Array]] = {}
        for group in groups.values():
            stacked = {name: np.array([x[row] for row in group]) for name, x in feeds.items()}
            for name, output in self._run_in_turns(stacked, len(group)).items():
                results.setdefault(name, {}).update(zip(group, output, strict=True))
        return kept | {name: _column([found[row] for row in range(rows)]) for name, found in results.items()}

    def _rows(self, name: str, column: Array) -> Array | list[Array]:
        """In the input's type, since a table's numbers are seldom in it. A column of lists gives a list."""
        spec = self._specs[name]._replace(shape=None)
        try:
            if column.dtype == object and any(isinstance(row, list | np.ndarray) for row in column):
                return [fit_value(spec, _plain(row)) for row in column]
            return fit_value(spec, column) if column.dtype.kind in "biuf" and column.dtype != spec.dtype else column
        except InputError:
            raise InputError(
                f"the column {self._required[name]!r} does not fit the input {name!r}, {self._specs[name].describe()}: "
                "each row must be a whole array of such numbers, with none missing"
            ) from None

    def _run_in_turns(self, feeds: Mapping[str, Array], rows: int) -> dict[str, Array]:
        step = self._fixed_rows or rows
        if step == rows:
            return self._run(feeds, rows)
        # A model with a fixed batch takes the rows in turns, and the last row fills up the last turn.
        turns = np.minimum(np.arange(rows + -rows % step), rows - 1).reshape(-1, step)
        results = [self._run({name: x[turn] for name, x in feeds.items()}, step) for turn in turns]
        return {name: np.concatenate([result[name] for result in results])[:rows] for name in results[0]}

    def _run(self, feeds: Mapping[str, Array], rows: int) -> dict[str, Array]:
        outputs = self._model.run(feeds)
        for name, output in outputs.items():
            if output.shape[:1] != (rows,):
                raise RunError(f"output {name!r} has the shape {list(output.shape)}, so not one row for each of {rows}")
        return outputs


class _RayActor(Predictor):
    def __init__(self, references: Sequence[Any], columns: Mapping[str, str], threads: int) -> None:
        import ray

        super().__init__(compile(Artefact(ray.get(references[0]), Cache()), threads=threads), columns)


def _plain(row: Any) -> Any:
    """Arrow gives a list of lists as an array of arrays."""
    return [_plain(item) for item in row] if isinstance(row, np.ndarray) and row.dtype == object else row


def _column(rows: Sequence[Array]) -> Array:
    """Ray takes rows of unequal shapes as an array of objects."""
    return np.array(rows) if len({np.shape(row) for row in rows}) == 1 else np.fromiter(rows, object, len(rows))
