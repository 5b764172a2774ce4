"""What a model's stages are measured on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorglass.errors import Error
from tensorglass.ir.signature import TensorSpec
from tensorglass.observe.lineage import Family
from tensorglass.observe.snapshot import Inputs
from tensorglass.samples.datasets import Sample, Source, open_samples
from tensorglass.samples.images import ImageOptions
from tensorglass.samples.seeded import complete_inputs


class Chosen(NamedTuple):
    samples: Sequence[Sample]
    origin: str
    warnings: list[str]


def choose_samples(family: Family, data: Source | None, images: ImageOptions | None, labels: bool, most: int) -> Chosen:
    """The user's data, or else the calibration inputs, the example of the export, or seeded values."""
    snapshots, warnings = [stage.snapshot for stage in family.stages], []
    specs = next((snapshot.inputs for snapshot in snapshots if snapshot.inputs is not None), None)
    names = [step.name for step in snapshots[0].steps if step.role == "input"]
    if data is not None and specs is not None:
        try:
            samples = open_samples(data, specs, images, labels)
            for _ in samples:  # a bad one must not stop the measuring halfway
                pass
            return Chosen(samples, "the given data", [])
        except Error as error:
            warnings.append(f"The data was not used for {family.stages[0].name!r}: {error}")
    elif data is not None:
        warnings.append(f"The data was not used for {family.stages[0].name!r}: its inputs have no types.")

    if family.calibration:
        origin = "the script's calibration inputs"
        found = [part for inputs in family.calibration for part in _in_batches(inputs, specs or ())][:most]
    elif example := next((snapshot.example for snapshot in snapshots if snapshot.example), None):
        origin, found = "the example inputs", [example]
    elif specs is not None:
        origin, found = "seeded inputs", [list(complete_inputs(specs, {}).values())]
    else:
        return Chosen([], "nothing", [*warnings, f"{family.stages[0].name!r} was not run; give `record` its inputs."])
    listed = [Sample(f"sample {n}", dict(zip(names, each, strict=False)), None) for n, each in enumerate(found)]
    return Chosen(listed, origin, warnings)


def _in_batches(inputs: Inputs, specs: Sequence[TensorSpec]) -> Iterator[Inputs]:
    """A script may calibrate on larger batches than it exported for, which its later stages would refuse."""
    ratios = {
        array.shape[0] / spec.shape[0]
        if array.ndim and spec.shape and isinstance(spec.shape[0], int) and spec.shape[0]
        else 1
        for array, spec in zip(inputs, specs, strict=False)
    }
    ratio = ratios.pop() if len(ratios) == 1 else 1
    if ratio <= 1 or ratio != int(ratio):
        yield inputs
        return
    for part in range(count := int(ratio)):
        yield [array.reshape(count, -1, *array.shape[1:])[part] for array in inputs]
