"""`verify`, from the user's options to a verdict."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from tensorglass.compare.tolerances import computed_types
from tensorglass.engine.devices import open_device
from tensorglass.errors import InputError
from tensorglass.extras import require_extra
from tensorglass.files import FilePath
from tensorglass.ir.dtypes import Array, DType
from tensorglass.progress import Progress, silent
from tensorglass.samples import datasets
from tensorglass.samples.fitting import as_array, require_dicts, require_known, require_shape
from tensorglass.samples.images import ImageOptions
from tensorglass.samples.seeded import complete_inputs
from tensorglass.sources.model_source import Source
from tensorglass.sources.required_sizes import required_sizes
from tensorglass.verification import against as two_models
from tensorglass.verification import files
from tensorglass.verification import precision as float16
from tensorglass.verification.cases import Case, Opened
from tensorglass.verification.diagnosis import diagnose
from tensorglass.verification.results import Verification
from tensorglass.verification.runners import OURS, Outcome, Runner, judge
from tensorglass.verification.tolerance import Tolerance, is_amount, worst

ENGINES = (OURS, "onnxruntime", "openvino", "tract")
_INTERPRETER = "the unoptimised reference"
_ROUNDS_TO = {"tf32": {DType.F16}, "fp16": {DType.F16}, "bf16": {DType.BF16}}
"""TF32 has the digits of float16."""


def verify(
    source: Source,
    inputs: Mapping[str, Any] | None = None,
    *,
    engine: str = OURS,
    against: Source | None = None,
    precision: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    argmax: bool = False,
    minimal: FilePath | bool | None = None,
    data: datasets.Source | None = None,
    images: ImageOptions | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
    threads: int | None = None,
    timeout: float = 120,
    progress: Progress | None = None,
    device: str = "cpu",
    math: str | None = None,
) -> Verification:
    """Compare every output of a model with the unoptimised reference, and if one is wrong, find where and why.

    What is checked is the model in `engine`, the model beside the one that is given as `against`, or the model in
    `precision="fp16"`. Inputs that are not given are seeded; `data` gives many samples instead. If an engine fails, a
    small model that fails too is written to `minimal`, or with True to a new file in the current folder. `timeout` is
    the seconds after which a foreign engine is taken to hang. `device` and `math` are `compile`'s; narrow math is
    allowed the rounding of its type.
    """
    _check_options(engine, against, precision, rtol, atol, timeout)
    if (device != "cpu" or math is not None) and (engine != OURS or against is not None or precision is not None):
        raise InputError("--device and --math apply to tensorglass's own kernels, which this check does not run")
    model = Opened(source, shapes, dims, values)
    chosen, progress = open_device(device, threads, model.source.math if math is None else math), progress or silent
    path = files.destination(minimal, model)
    samples, seeded = _samples(model, inputs, data, images)
    first = Case(model, samples[0].feeds, samples[0].name)
    rest = (Case(model, sample.feeds, sample.name) for sample in samples[1:])

    def sweep(types: set[DType], attempt: Callable[[Case, Tolerance], Outcome]) -> _Sweep:
        tolerance = Tolerance.choose(types | computed_types(first.graph), rtol, atol, argmax)
        return _Sweep(itertools.chain([first], rest), len(samples), seeded, tolerance, attempt, progress)

    if against is not None:
        other = Opened(against)
        types = computed_types(two_models.counterpart(first, other).graph)
        return _verify_against(model, other, functools.partial(sweep, types))
    if precision is not None:
        return _verify_float16(functools.partial(sweep, {DType.F16}))
    with tempfile.TemporaryDirectory() as folder, closing(Runner(engine, chosen, timeout, Path(folder))) as runner:
        done = sweep(_ROUNDS_TO.get(chosen.platform.math, set()), runner.attempt)
        subject = f"{engine} {runner.version}".strip() if device == "cpu" else f"{engine} on the {chosen.description}"
        result = done.result(subject, _INTERPRETER)
        if done.failure is None:
            return result
        culprit, piece = diagnose(*done.failure, runner, done.tolerance, progress)
    result = dataclasses.replace(result, culprit=culprit)
    try:
        return dataclasses.replace(result, minimal=files.save(piece, path)) if piece and path else result
    except InputError as error:  # the finding is worth more than the file
        return dataclasses.replace(result, notes=(str(error),))


class _Sweep:
    """Attempts each case, and keeps the first that fails."""

    def __init__(
        self,
        cases: Iterator[Case],
        count: int,
        seeded: dict[str, tuple[int, ...]],
        tolerance: Tolerance,
        attempt: Callable[[Case, Tolerance], Outcome],
        progress: Progress,
    ) -> None:
        self.tolerance, self._seeded = tolerance, seeded
        self.failure: tuple[Case, Outcome] | None = None
        self._outcomes: list[Outcome] = []
        for case in cases:
            progress("verifying", len(self._outcomes), count)
            self.last = case
            self._outcomes.append(outcome := attempt(case, tolerance))
            if outcome.symptom and not self.failure:
                self.failure = case, outcome
            if outcome.error:
                break

    def result(self, subject: str, reference: str) -> Verification:
        rtol, atol, argmax = self.tolerance.rtol, self.tolerance.atol, self.tolerance.argmax
        outputs = worst(check for outcome in self._outcomes for check in outcome.checks)
        result = Verification(subject, reference, rtol, atol, argmax, len(self._outcomes), self._seeded, outputs)
        if self.failure is None:
            return result
        case, outcome = self.failure
        return dataclasses.replace(
            result, symptom=outcome.symptom, error=outcome.error, failed_sample=case.name or None
        )


_Sweeper = Callable[[Callable[[Case, Tolerance], Outcome]], _Sweep]


def _verify_against(model: Opened, other: Opened, sweep: _Sweeper) -> Verification:
    notes: dict[str, None] = {}

    def attempt(case: Case, tolerance: Tolerance) -> Outcome:
        expected, lacking = two_models.paired_outputs(case, two_models.counterpart(case, other))
        for name in [*lacking, *(name for name in case.expected if name not in expected)]:
            notes[f"only one of the models has the output {name!r}, so it is not compared"] = None
        checks = tolerance.check_all(case.expected, expected)
        return Outcome(None if all(check.passed for check in checks) else "mismatch", checks)

    done = sweep(attempt)
    case = done.failure[0] if done.failure else done.last
    layers = two_models.rank_layers(case, two_models.counterpart(case, other))
    result = done.result(model.source.label or "the model", other.source.label or "the other model")
    culprit = two_models.blame(layers) if done.failure else None
    return dataclasses.replace(result, layers=layers, culprit=culprit, notes=tuple(notes))


def _verify_float16(sweep: _Sweeper) -> Verification:
    ranges = float16.Ranges()
    done = sweep(lambda case, tolerance: judge(case, tolerance, functools.partial(ranges.run, case)))
    result = dataclasses.replace(done.result("float16", _INTERPRETER), ranges=ranges.problems())
    if done.failure is None:
        return result
    case, outcome = done.failure
    layers = () if outcome.error else float16.rank_layers(case)
    return dataclasses.replace(result, layers=layers, culprit=ranges.blame(layers))


def _check_options(
    engine: str, against: object, precision: str | None, rtol: float | None, atol: float | None, timeout: float
) -> None:
    if engine not in ENGINES:
        raise InputError(f"there is no engine {engine!r}; choose from {', '.join(ENGINES)}")
    if precision not in (None, "fp16", "float16"):
        raise InputError(f"the precision must be fp16, not {precision!r}")
    if (engine != OURS) + (against is not None) + (precision is not None) > 1:
        raise InputError("--engine, --against and --precision are separate checks; give one of them at a time")
    for name, number in {"rtol": rtol, "atol": atol}.items():
        if number is not None and not is_amount(number):
            raise InputError(f"{name} must be a finite number that is not negative, not {number!r}")
    if not (is_amount(timeout) and 0 < timeout <= 1e6):
        raise InputError(f"the timeout must be a number of seconds above 0 and up to 1e6, not {timeout!r}")
    if engine != OURS:
        require_extra(engine, engine, f"--engine {engine}")


def _samples(
    model: Opened, feeds: Mapping[str, Any] | None, data: datasets.Source | None, images: ImageOptions | None
) -> tuple[Sequence[datasets.Sample], dict[str, tuple[int, ...]]]:
    """With the shapes of the inputs that had to be seeded."""
    require_dicts(inputs=feeds)
    if data is not None:
        if feeds:
            raise InputError("give either inputs or --data, not both")
        return datasets.open_samples(data, model.pinned.inputs, images), {}
    datasets.refuse_sample_options(images)
    given = {name: value for name, value in (feeds or {}).items() if name not in model.pinned.values}
    specs = {spec.name: spec for spec in model.specs(given)}
    require_known("input", given, specs)
    # A typed array goes in first as it is, since a file holds bfloat16 and the like in a wider type.
    arrays: dict[str, Array] = {
        name: value if hasattr(value, "astype") else as_array(specs[name], value) for name, value in given.items()
    }
    sizes = required_sizes(model.source, model.pinned, arrays) | model.dims
    complete = complete_inputs(list(specs.values()), arrays, model.shapes, sizes)
    complete = {name: as_array(spec, complete[name]) for name, spec in specs.items()}
    for name, array in complete.items():
        require_shape(specs[name], array.shape)
    return [datasets.Sample("", complete, None)], {n: x.shape for n, x in complete.items() if n not in given}
