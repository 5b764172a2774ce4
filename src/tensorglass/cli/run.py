"""tensorglass run"""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import click

from tensorglass.cli import options
from tensorglass.cli.terminal import native_output_aside, progress_bar, show, show_json, warn
from tensorglass.cli.text import milliseconds, seeded_note, table

if TYPE_CHECKING:
    from tensorglass.engine.model import Partition
    from tensorglass.ir.dtypes import Array


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("-o", "--output", metavar="F.npz", help="Save the outputs.")
@options.inputs
@options.pins
@options.device
@options.tune
@options.threads
@click.option("--delegate", metavar="NAME", help="Run what it accepts on coreml, cuda, migraphx, qnn or webgpu.")
@options.assignments(
    "--delegate-option", "delegate_options", metavar="KEY=VALUE", parse=str, help="One of the provider's own options."
)
@click.option(
    "--on-recompile",
    type=click.Choice(["allow", "warn", "error"]),
    default="allow",
    help="What to do if the run, or an artefact, needs another compilation.",
)
@options.as_json
def run(source: str, output: str | None, inputs: dict[str, Array], as_json: bool, **settings: Any) -> None:
    """Compile a model and run it once."""
    from tensorglass.api.compiling import compile
    from tensorglass.engine.structures import as_arrays
    from tensorglass.runtime.cache import Cache
    from tensorglass.samples.arrays import save_arrays
    from tensorglass.samples.seeded import complete_inputs
    from tensorglass.sources.model_source import ModelSource
    from tensorglass.sources.pins import pin
    from tensorglass.sources.required_sizes import required_sizes

    shapes, dims, values, delegate = settings["shapes"], settings["dims"], settings["values"], settings["delegate"]
    given = {name: array for name, array in inputs.items() if name not in values}
    with native_output_aside() if delegate else nullcontext():
        started = time.perf_counter()
        with _plain_warnings(), progress_bar() as progress:
            model = compile(source, progress=progress, **settings)
        compile_seconds = time.perf_counter() - started

        model_source = ModelSource(source, Cache())
        required = required_sizes(model_source, pin(model_source.signature(in_parts=True), shapes, dims, values), given)
        feeds = complete_inputs(model.inputs, given, shapes, required | dims)
        if seeded := [name for name in feeds if name not in given]:
            warn(f"note: {seeded_note((name, feeds[name].shape) for name in seeded)}")
        started = time.perf_counter()
        with _plain_warnings():
            results = model.run(feeds)
        run_seconds = time.perf_counter() - started
    outputs = as_arrays(results)
    if output is not None:
        save_arrays(output, outputs)

    summaries = [_summary(name, array) for name, array in outputs.items()]
    if as_json:
        times = {"compile_seconds": compile_seconds, "run_seconds": run_seconds}
        setting = {"device": model.device, "math": model.math, "threads": model.threads}
        document = {"model": source, **setting, **times, "seeded_inputs": seeded, "outputs": summaries}
        show_json(document | ({"partitions": [part._asdict() for part in model.partitions]} if delegate else {}))
    else:
        rows = [
            (s["name"], f"{s['dtype']}{s['shape']}", *(_cell(s[key]) for key in ("min", "mean", "max")))
            for s in summaries
        ]
        where = f"threads: {model.threads}" if model.device == "cpu" else f"device: {model.device}"
        show(
            table(["output", "type", ">min", ">mean", ">max"], rows),
            _partition_table(model.partitions),
            f"ready in {compile_seconds:.2f} s; first run in {milliseconds(run_seconds)} ms; {where}",
        )


@contextmanager
def _plain_warnings() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        yield
    for warning in caught:
        warn(f"warning: {warning.message}")


def _partition_table(partitions: tuple[Partition, ...]) -> str:
    rows = [(part.device, str(len(part.layers)), part.layers[0], part.layers[-1]) for part in partitions]
    return table(["runs on", ">layers", "first", "last"], rows) if rows else ""


def _summary(name: str, array: Array) -> dict[str, Any]:
    import numpy as np

    is_text = array.dtype.kind in "OU"
    wide = np.zeros(0) if is_text else array.astype(float)
    with np.errstate(all="ignore"):
        statistics = {key: float(getattr(wide, key)()) if wide.size else None for key in ("min", "mean", "max")}
    return {"name": name, "dtype": "string" if is_text else array.dtype.name, "shape": list(array.shape), **statistics}


def _cell(value: float | None) -> str:
    return "" if value is None else f"{value:.5g}"
