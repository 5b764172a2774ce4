"""`verify`, from the user's options to a verdict."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from tensorglass.compare.engines import ONLY_TFLITE, package_of
from tensorglass.compare.tolerances import computed_types
from tensorglass.engine.devices import open_device
from tensorglass.errors import InputError
from tensorglass.extras import require_extra
from tensorglass.files import FilePath, scratch_folder
from tensorglass.ir.dtypes import DType
from tensorglass.progress import Progress, silent
from tensorglass.samples import datasets
from tensorglass.samples.fitting import as_array, list_names, require_dicts
from tensorglass.samples.images import ImageOptions
from tensorglass.sources.model_source import Source
from tensorglass.targets import real_runtime
from tensorglass.verification import against as two_models
from tensorglass.verification import files
from tensorglass.verification import precision as float16
from tensorglass.verification.cases import Case, CheckedModel
from tensorglass.verification.diagnosis import diagnose
from tensorglass.verification.results import Verification
from tensorglass.verification.runners import OURS, EngineRunner, Outcome
from tensorglass.verification.tolerance import Tolerance, is_amount, worst

ENGINES = (OURS, "onnxruntime", "openvino", "tract", "litert")
_INTERPRETER = "the unoptimised reference"
_ROUNDS_TO = {"tf32": {DType.F16}, "fp16": {DType.F16}, "bf16": {DType.BF16}}
"""TF32 has as many significant bits as float16."""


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
    the seconds after which an engine is taken to hang. `device` and `math` are `compile`'s; narrow math is
    allowed the rounding of its type.
    """
    _check_options(engine, against, precision, rtol, atol, timeout)
    if (device != "cpu" or math is not None) and (engine != OURS or against is not None or precision is not None):
        raise InputError("--device and --math apply to tensorglass's own kernels, which this check does not run")
    model = CheckedModel(source, shapes, dims, values)
    if engine == "litert" and model.source.format != "tflite":
        raise InputError(ONLY_TFLITE)
    chosen, progress = open_device(device, threads, model.source.math if math is None else math), progress or silent
    path = files.destination(minimal, model)
    samples, seeded, unused = _samples(model, inputs, data, images)
    first = Case(model, samples[0].feeds, samples[0].name)
    other = None if against is None else CheckedModel(against)
    if other:
        types = computed_types(two_models.counterpart(first, other).graph)
    else:
        types = {DType.F16} if precision else _ROUNDS_TO.get(chosen.platform.math, set())
    tolerance = Tolerance.choose(types | computed_types(first.graph), rtol, atol, argmax)
    notes = (f"the model has no input named {list_names(unused)}, so that is left out",) if unused else ()
    checker = _SampleChecker(first, samples, seeded, notes, tolerance, progress)
    if other:
        return _verify_against(other, checker)
    if precision:
        return _verify_float16(checker)

    with (
        scratch_folder() as folder,
        closing(EngineRunner(engine, chosen, timeout, folder)) as runner,
    ):
        result, case, outcome = checker.run(runner.attempt, engine, _INTERPRETER)
        subject = f"{engine} {runner.version}".strip() if device == "cpu" else f"{engine} on the {chosen.description}"
        result = dataclasses.replace(result, subject=subject)
        if result.passed:
            return result
        culprit, excerpt = diagnose(case, outcome, runner, tolerance, progress)
    result = dataclasses.replace(result, culprit=culprit)
    try:
        return dataclasses.replace(result, minimal=files.save(excerpt, path)) if excerpt and path else result
    except InputError as error:  # the finding is worth more than the file
        return dataclasses.replace(result, notes=(*result.notes, str(error)))


class _SampleChecker(NamedTuple):
    first: Case
    samples: Sequence[datasets.Sample]
    seeded: dict[str, tuple[int, ...]]
    notes: tuple[str, ...]
    tolerance: Tolerance
    progress: Progress

    def run(
        self, attempt: Callable[[Case, Tolerance], Outcome], subject: str, reference: str
    ) -> tuple[Verification, Case, Outcome]:
        """The result over all samples, with the first case that fails, or else the last one."""
        checks, failure = [], None
        for done, sample in enumerate(self.samples):
            self.progress("verifying", done, len(self.samples))
            case = Case(self.first.model, sample.feeds, sample.name) if done else self.first
            outcome = attempt(case, self.tolerance)
            checks += outcome.checks
            if outcome.symptom and not failure:
                failure = case, outcome
            if outcome.error:
                break
        case, outcome = failure or (case, outcome)
        allowed = self.tolerance.rtol, self.tolerance.atol, self.tolerance.argmax
        fault = outcome.symptom, outcome.error, case.name if failure and case.name else None
        result = Verification(subject, reference, *allowed, done + 1, self.seeded, worst(checks), *fault)
        return dataclasses.replace(result, notes=self.notes), case, outcome


def _verify_against(other: CheckedModel, checker: _SampleChecker) -> Verification:
    notes: dict[str, None] = {}

    def attempt(case: Case, tolerance: Tolerance) -> Outcome:
        expected, lacking = two_models.paired_outputs(case, two_models.counterpart(case, other))
        for name in [*lacking, *(name for name in case.expected if name not in expected)]:
            notes[f"only one of the models has the output {name!r}, so it is not compared"] = None
        return Outcome.of(tolerance.check_all(case.expected, expected))

    subject = checker.first.model.source.label or "the model"
    result, case, _ = checker.run(attempt, subject, other.source.label or "the other model")
    layers = two_models.rank_layers(case, two_models.counterpart(case, other))
    culprit = None if result.passed else two_models.blame(layers)
    return dataclasses.replace(result, layers=layers, culprit=culprit, notes=(*result.notes, *notes))


def _verify_float16(checker: _SampleChecker) -> Verification:
    ranges = float16.Float16Ranges()
    result, case, outcome = checker.run(ranges.attempt, "float16", _INTERPRETER)
    layers = () if result.passed or outcome.error else float16.rank_layers(case)
    culprit = None if result.passed else ranges.blame(layers)
    return dataclasses.replace(result, ranges=ranges.problems(), layers=layers, culprit=culprit)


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
    if engine == "onnxruntime":
        real_runtime.require(engine, f"--engine {engine}")
    elif engine != OURS:
        require_extra(engine, package_of(engine), f"--engine {engine}")


def _samples(
    model: CheckedModel, feeds: Mapping[str, Any] | None, data: datasets.Source | None, images: ImageOptions | None
) -> tuple[Sequence[datasets.Sample], dict[str, tuple[int, ...]], list[str]]:
    """The samples, the shapes of the inputs that had to be seeded, and the names of the arrays that are no inputs."""
    require_dicts(inputs=feeds)
    if data is not None:
        if feeds:
            raise InputError("give either inputs or --data, not both")
        return model.samples(data, {}, images, labels=False), {}, []
    datasets.refuse_sample_options(images)
    given = feeds or {}
    specs = model.specs(given.keys() - model.values.keys())
    # A sample file may hold a label too. While an input is missing, another name is more likely a misspelling of it.
    is_sample = all(spec.name in given for spec in specs)
    unused = [name for name in given if is_sample and name not in (*model.values, *(spec.name for spec in specs))]
    complete = model.feeds({name: x for name, x in given.items() if name not in unused}, specs)
    complete = {spec.name: datasets.batched(spec, as_array(spec, complete[spec.name])) for spec in specs}
    seeded = {name: x.shape for name, x in complete.items() if name not in given}
    return [datasets.Sample("", complete, None)], seeded, unused
