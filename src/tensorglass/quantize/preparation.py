"""All that quantization learns from samples, in order: equalisation, ranges, and then the weights' codes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tensorglass.collector import collector_paused
from tensorglass.compare.pinned_model import PinnedModel
from tensorglass.errors import UnsupportedError
from tensorglass.ir.graph import Graph
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver
from tensorglass.progress import Progress
from tensorglass.quantize import layer_inputs
from tensorglass.quantize.annotate import Annotation, WeightLayer, annotate
from tensorglass.quantize.calibrate import CalibrationResult, calibrate
from tensorglass.quantize.equalize import equalize
from tensorglass.quantize.masks import fit_masks_to_scores
from tensorglass.quantize.schemes import METHODS, Scheme
from tensorglass.quantize.weights import Codes, round_weights
from tensorglass.runtime.device import Device
from tensorglass.samples.datasets import Samples


class Refinements(NamedTuple):
    method: str = METHODS[0]
    bias_correction: bool = True
    equalize: bool = True
    gptq: bool = True


def simplified(model: PinnedModel) -> Graph:
    with collector_paused(), model.source.naming_errors():
        graph = model.source.read(model.pinned)
        Driver().run(graph, pipeline.SIMPLIFY)
        return graph


def require_layers(annotation: Annotation) -> Annotation:
    if not annotation.layers:
        raise UnsupportedError(
            "there is nothing to quantize: no convolution or matrix product has constant float32 weights; "
            "if the model is quantized or 16-bit already, start from its float32 original"
        )
    return annotation


def prepare(
    graph: Graph,
    schemes: Sequence[Scheme],
    target: str,
    samples: Samples,
    refinements: Refinements,
    device: Device,
    progress: Progress,
) -> tuple[Annotation, CalibrationResult]:
    """For layers that may take any of the schemes. It rewrites `graph`, to suit the first of them best."""
    if target == "qnn":
        fit_masks_to_scores(graph, samples, device, progress)
    if refinements.equalize:
        equalize(annotate(graph, schemes[0], target), samples, device, progress)
    annotation = annotate(graph, next((scheme for scheme in schemes if scheme.activations), schemes[0]), target)
    calibration = calibrate(annotation, samples, refinements.method, refinements.bias_correction, device, progress)

    compensated = schemes if refinements.gptq else ()
    return annotation, with_codes(annotation, calibration, compensated, samples, device, progress)


def with_codes(
    annotation: Annotation,
    calibration: CalibrationResult,
    schemes: Sequence[Scheme],
    samples: Samples,
    device: Device,
    progress: Progress,
) -> CalibrationResult:
    """Rounds the weights by GPTQ, once for each kind of code that the schemes need."""
    kinds = {scheme.codes: scheme for scheme in schemes if scheme.weights != "float16"}
    codes: dict[tuple[WeightLayer, object], Codes] = {}
    for layer, moments in layer_inputs.moments(
        annotation.graph, annotation.layers if kinds else (), samples, device, progress
    ):
        hessian, encoding = moments.hessian(layer in calibration.input_means), calibration.encodings.get(layer.input)
        for kind, scheme in kinds.items():
            own = replace(annotation, scheme=scheme)
            codes[layer, kind] = round_weights(layer, own, encoding.scale if encoding else None, hessian)
    return replace(calibration, codes=codes)
