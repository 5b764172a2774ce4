"""Each unit's time and size in a form: measured where the target is at hand, and else estimated."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tensorglass.optimization.recipes import FLOAT
from tensorglass.optimization.workshop import Unit, Workshop
from tensorglass.quantize.annotate import WeightLayer
from tensorglass.quantize.schemes import SCHEMES
from tensorglass.runtime.executable import timing_kernels
from tensorglass.samples.datasets import Feeds

_RUNS = 5
_BITS = {"float16": 16, "int8": 8, "int4": 4, "uint4": 4}


class Roofline(NamedTuple):
    """Round figures for a kind of accelerator. Only their ratios decide anything."""

    flops_per_second: Mapping[str, float]
    """By form."""
    bytes_per_second: float

    def seconds(self, workshop: Workshop, name: str, form: str, feeds: Feeds) -> float:
        layer, width = workshop.layers[name], 1 if form == "int8" else 4 if form == FLOAT else 2
        moved = width * workshop.size(layer.input.size + layer.result.size, feeds)
        nbytes = moved + (0 if layer.is_table else weight_bytes(layer, form))
        return max(workshop.flops(layer, feeds) / self.flops_per_second[form], nbytes / self.bytes_per_second)


def weight_bytes(layer: WeightLayer, form: str) -> int:
    """With the scales of blocks."""
    if form == FLOAT:
        return layer.weights.data.nbytes
    scheme = SCHEMES[form]
    bits = 8 if layer.is_table and scheme.weights == "int4" else _BITS[scheme.weights]
    return int(
        layer.weights.data.size * (bits + ((20 if scheme.rounds else 32) / scheme.block if scheme.block else 0)) / 8
    )


def measured_shares(workshop: Workshop, run: Callable[[], object]) -> dict[Unit, float]:
    """Of the whole time. A kernel of no layer counts towards the next one, since it may be that layer's conversion."""
    runs = []
    for _ in range(_RUNS):
        with timing_kernels() as kernels:
            run()
        runs.append([kernel.seconds for kernel in kernels])
    owners = {
        source.name: unit
        for unit in workshop.units
        for name in unit
        for source in workshop.layers[name].node.provenance
    }
    seconds, waiting = dict.fromkeys(workshop.units, 0.0), 0.0
    least = np.min([times for times in runs if len(times) == len(kernels)], axis=0)
    for kernel, time in zip(kernels, least.tolist(), strict=True):
        waiting += time * ("attention" not in kernel.kernel)  # no form changes it, and its noise would hide the rest
        if unit := next((owners[name] for name, _ in kernel.layers if name in owners), None):
            seconds[unit], waiting = seconds[unit] + waiting, 0.0

    alike: dict[object, list[Unit]] = {}
    for unit in workshop.units:
        layers = map(workshop.layers.__getitem__, unit)
        alike.setdefault(tuple((x.node.op, x.input.type, x.weights.type) for x in layers), []).append(unit)
    total = least.sum() or 1
    return {
        unit: statistics.median(map(seconds.__getitem__, units)) / total for units in alike.values() for unit in units
    }
