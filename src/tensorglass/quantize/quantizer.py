"""From a float model's file to a quantized one: the three stages, the budget, and the measurements."""

from __future__ import annotations

import functools
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tensorglass.bench.race import quick_race
from tensorglass.compare.pinned_model import PinnedModel
from tensorglass.compare.rows import counted_axes
from tensorglass.engine.devices import open_device
from tensorglass.engine.model import compile
from tensorglass.errors import InputError
from tensorglass.formats.onnx.writer import save_model, write_model
from tensorglass.progress import Progress, silent
from tensorglass.quantize import budget
from tensorglass.quantize.annotate import Annotation, WeightLayer, annotate
from tensorglass.quantize.calibrate import CalibrationResult
from tensorglass.quantize.convert import convert
from tensorglass.quantize.measures import FloatModel, accuracy, outputs_of
from tensorglass.quantize.preparation import Refinements, prepare, require_layers, simplified
from tensorglass.quantize.results import Figures, LayerChoice, Quantization, Score, TensorRange, doubts
from tensorglass.quantize.schemes import METHODS, SCHEMES, TARGETS
from tensorglass.quantize.scoring import Judge, UserMetric, chosen_budget, metric_for
from tensorglass.quantize.simulation import Simulation
from tensorglass.samples.datasets import Source as Data
from tensorglass.samples.datasets import refuse_sample_options
from tensorglass.samples.images import ImageOptions
from tensorglass.sources.model_source import Source
from tensorglass.sources.output_paths import check_model_destination


def quantize_model(
    source: Source,
    output: str | os.PathLike[str],
    data: Data | None = None,
    *,
    scheme: str = "int8",
    method: str = METHODS[0],
    target: str = "cpu",
    max_error: float | None = None,
    bias_correction: bool = True,
    labels: bool = False,
    images: ImageOptions | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    metric: str | UserMetric | None = None,
    max_drop: float | None = None,
    equalize: bool = True,
    gptq: bool = True,
) -> Quantization:
    """Quantize a float model, and write it to `output` in standard ONNX operators.

    `data` is a folder of samples, or a list of feeds. One sample in four is held out to measure the error on. With
    `max_error`, or a `metric` and its `max_drop`, the layers that add the most error stay in float; if no choice of
    them keeps within it, `budget_met` is false and nothing is written. The pins and `progress` are as in `compile`.
    """
    allowed = chosen_budget(metric, max_error, max_drop)
    check_choices(scheme, method, target, allowed, data is not None)
    if data is None:
        refuse_sample_options(images, labels or metric == "top-1")
    check_model_destination(output, "the quantized model", source)
    device, progress = open_device("cpu", threads), progress or silent
    threads = device.platform.threads
    model = PinnedModel(source, shapes, dims, values)
    samples = model.samples(data, {}, images, labels or metric == "top-1")
    if allowed is not None and len(samples) < 2:
        raise InputError("an error budget needs at least two samples, so that one can be held out; dozens are better")
    known, held_out = samples.split()

    graph = simplified(model)
    with model.source.naming_errors():
        require_layers(annotate(graph, SCHEMES[scheme], target))
    original = FloatModel(compile(source, shapes, dims, values, threads, progress=progress), counted_axes(graph))
    refinements = Refinements(method, *(wish and data is not None for wish in (bias_correction, equalize, gptq)))
    annotation, calibration = prepare(graph, [SCHEMES[scheme]], target, known, refinements, device, progress)
    metrics = [metric_for(name, original) for name in dict.fromkeys(["error", metric or "error"])]
    judges = [Judge(each, held_out, progress) for each in metrics]
    ranking: dict[WeightLayer, float] = {}
    chosen = list(annotation.layers)
    if allowed is not None:
        simulation = Simulation(annotation, calibration, device, progress)
        ranking = budget.rank(annotation.layers, simulation, metrics[-1], known, progress)
        chosen = budget.choose(list(ranking), simulation, judges[-1], allowed)
    is_hopeless = not chosen
    chosen = chosen or list(ranking)[-1:]  # the figures then show how near the best choice came

    # The file that will be written is measured, and not a simulation of it.
    written = write_model(convert(annotation, calibration, chosen), model.signature)
    quantized = compile(written, threads=threads, progress=progress)
    scores = tuple(judge(functools.partial(outputs_of, quantized))[0] for judge in judges)
    has_labels = held_out[0].label is not None
    top1 = [accuracy(side, held_out, progress) if has_labels else (None, None) for side in (original.model, quantized)]
    feeds = held_out[0].feeds
    seconds = quick_race(lambda: original.model.run(feeds), lambda: quantized.run(feeds))
    budget_met = None if allowed is None else not is_hopeless and scores[-1].drop <= allowed
    files = [] if budget_met is False else save_model(written, output)

    kept = set(annotation.layers) - set(chosen)
    return Quantization(
        output=os.fspath(output) if files else None,
        scheme=scheme,
        error=scores[0].value,
        max_error=max_error,
        budget_met=budget_met,
        layers=tuple(LayerChoice(x.name, x not in kept, ranking.get(x)) for x in ranking or annotation.layers),
        tensors=_tensor_ranges(annotation, calibration, chosen),
        before=Figures(model.source.stored_bytes(), seconds[0], *top1[0]),
        after=Figures(sum(file.stat().st_size for file in files) or None, seconds[1], *top1[1]),
        calibration_samples=0 if data is None else len(known),
        held_out_samples=len(held_out) if len(samples) > 1 else 0,
        threads=threads,
        warnings=_warnings(
            0 if data is None else len(samples), scores[-1], allowed, seconds[1] / seconds[0], budget_met
        ),
        scores=scores,
    )


def check_choices(scheme: str, method: str, target: str, max_error: float | None, has_data: bool) -> None:
    for kind, choice, known in (
        ("scheme", scheme, tuple(SCHEMES)),
        ("method", method, METHODS),
        ("target", target, TARGETS),
    ):
        if choice not in known:
            raise InputError(f"there is no {kind} {choice!r}; choose from {', '.join(known)}")
    is_static = SCHEMES[scheme].activations is not None
    if target == "qnn" and not is_static:
        raise InputError(f"the target qnn needs the scheme int8 or int16, not {scheme}")
    if not has_data and (is_static or max_error is not None):
        needy = f"the scheme {scheme}" if is_static else "an error budget"
        raise InputError(f"{needy} needs samples of the model's inputs; give them with --data")


def _tensor_ranges(
    annotation: Annotation, calibration: CalibrationResult, layers: Collection[WeightLayer]
) -> tuple[TensorRange, ...]:
    read = {value for value, _ in annotation.reads(layers) if not value.is_constant}
    graph = annotation.graph
    names = {value: name for name, value in graph.named_values().items()}
    names |= dict(zip(graph.inputs, graph.input_names, strict=True))
    encodings = ((name, calibration.encodings[value]) for value, name in names.items() if value in read)
    return tuple(TensorRange(name, found.dtype.label, found.scale, found.zero) for name, found in encodings)


def _warnings(
    samples: int, score: Score, allowed: float | None, slowdown: float, budget_met: bool | None
) -> tuple[str, ...]:
    is_unlike = score.metric == "error" and not score.value < 0.5
    conditions = {
        "no data was given, so the error and the times are those on seeded inputs": samples == 0,
        "there is only one sample, so the error is measured on what was calibrated on": samples == 1,
        "the outputs are unlike the float model's; try --max-error, or a wider scheme": is_unlike,
        **dict.fromkeys(doubts(score, allowed), not is_unlike),
        f"the quantized model is slower on this machine: it takes {slowdown:.2f} times as long": slowdown > 1.01,
    }
    return tuple(text for text, holds in conditions.items() if holds and budget_met is not False)
