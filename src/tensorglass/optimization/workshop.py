"""Builds the graph that a recipe describes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tensorglass.formats.writing import Names
from tensorglass.ir import dims
from tensorglass.ir.copying import GraphCopy
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Graph
from tensorglass.optimization.recipes import FLOAT, Recipe
from tensorglass.progress import Progress
from tensorglass.quantize.annotate import Annotation, WeightLayer, annotate
from tensorglass.quantize.calibrate import CalibrationResult
from tensorglass.quantize.convert import convert
from tensorglass.quantize.preparation import Refinements, prepare, require_layers
from tensorglass.quantize.schemes import SCHEMES
from tensorglass.quantize.simulation import Simulation
from tensorglass.runtime.device import Device
from tensorglass.samples.datasets import Feeds, Samples

Unit = tuple[str, ...]
"""The names of the layers that read one tensor. They share its conversion, and may be one kernel, and so a form."""


class _Prepared(NamedTuple):
    annotation: Annotation
    calibration: CalibrationResult
    layers: dict[str, WeightLayer]


class Workshop:
    def __init__(self, graph: Graph, target: str, samples: Samples, device: Device, progress: Progress) -> None:
        self._graph, self._samples, self._device, self._progress = graph, samples, device, progress
        self._target = "qnn" if target == "qnn" else "cpu"
        self.forms: Sequence[str] = ()
        """Those that the search will use, the likeliest first."""
        self.layers = _by_name(require_layers(annotate(graph, SCHEMES["int8"], self._target)))
        readers: dict[object, list[str]] = {}
        for name, layer in self.layers.items():
            readers.setdefault(layer if layer.is_table else layer.input, []).append(name)
        self.units = list(map(tuple, readers.values()))
        self._prepared: dict[object, _Prepared] = {}

    def size(self, dim: Dim, feeds: Feeds) -> int:
        """For these inputs. A size that depends on their values is guessed."""
        shapes = (feeds[name].shape for name in self._graph.input_names)
        pairs = (
            pair
            for x, shape in zip(self._graph.inputs, shapes, strict=True)
            for pair in zip(x.shape, shape, strict=True)
        )
        return dims.estimate(dims.substitute(dim, {symbol: n for size, n in pairs if (symbol := dims.as_symbol(size))}))

    def flops(self, layer: WeightLayer, feeds: Feeds) -> int:
        return self.size(layer.node.op.flops([x.type for x in layer.node.inputs], layer.node.output.type), feeds)

    def graph(self, recipe: Recipe) -> Graph:
        chosen = {name: form for name, form in recipe.layers.items() if form != FLOAT}
        if not any(SCHEMES[form].weights != "float16" for form in chosen.values()):
            annotation = annotate(self._graph, SCHEMES["weights8"], self._target)
            prepared = _Prepared(annotation, CalibrationResult(), _by_name(annotation))
        else:
            prepared = self._prepare(recipe.refined, list(dict.fromkeys(chosen.values())))
        schemes = {prepared.layers[name]: SCHEMES[form] for name, form in chosen.items()}
        return convert(replace(prepared.annotation, own_schemes=schemes), prepared.calibration, schemes)

    def simulation(self, form: str) -> tuple[Simulation, list[list[WeightLayer]]]:
        """One graph in which any units can be given this form, and the layers of each unit in it."""
        annotation, calibration, layers = self._prepare(True, [form])
        own = replace(annotation, own_schemes=dict.fromkeys(annotation.layers, SCHEMES[form]))
        return Simulation(own, calibration, self._device, self._progress), [
            [*map(layers.__getitem__, unit)] for unit in self.units
        ]

    def _prepare(self, refined: bool, needed: Sequence[str]) -> _Prepared:
        forms = self._forms_to_prepare(refined, needed)
        if (refined, forms) not in self._prepared:
            graph, schemes = GraphCopy(self._graph).whole(), [SCHEMES[form] for form in forms]
            refinements = Refinements(bias_correction=refined, equalize=refined, gptq=refined)
            annotation, calibration = prepare(
                graph, schemes, self._target, self._samples, refinements, self._device, self._progress
            )
            self._prepared[refined, forms] = _Prepared(annotation, calibration, _by_name(annotation))
        return self._prepared[refined, forms]

    def _forms_to_prepare(self, refined: bool, needed: Sequence[str]) -> tuple[str, ...]:
        """One slow pass serves all the forms, except on the HTP, where a form changes every tensor's type."""
        likely = self.forms if refined and self._target == "cpu" else ()
        if "int16" in needed:  # a pass calibrates for one type of activations
            likely = ["int16" if form == "int8" else form for form in likely]
        # The first form decides the refinements, and float16 would ask for none.
        return tuple(sorted(dict.fromkeys([*likely, *needed]), key=lambda form: SCHEMES[form].weights == "float16"))


def _by_name(annotation: Annotation) -> dict[str, WeightLayer]:
    names = Names()
    return {names.claim(layer.name): layer for layer in annotation.layers}
