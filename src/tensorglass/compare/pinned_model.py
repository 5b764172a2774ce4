"""A model that is opened to be measured, with the user's pins and the samples that the user's options give."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import TensorSpec
from tensorglass.processors.samples import reader_for
from tensorglass.runtime.cache import Cache
from tensorglass.samples import datasets
from tensorglass.samples.fitting import read_array, require_known
from tensorglass.samples.images import ImageOptions
from tensorglass.samples.seeded import complete_inputs
from tensorglass.sources.model_source import ModelSource, Source
from tensorglass.sources.pins import pin
from tensorglass.sources.required_sizes import required_sizes


class PinnedModel:
    def __init__(
        self,
        source: Source,
        shapes: Mapping[str, Sequence[int]] | None = None,
        dims: Mapping[str, int] | None = None,
        values: Mapping[str, Any] | None = None,
    ) -> None:
        self.given = source
        self.source = ModelSource(source, Cache(enabled=False))
        self.signature = self.source.signature()
        self.pinned = pin(self.signature, shapes, dims, values)
        self.shapes, self.dims, self.values = dict(shapes or {}), dict(dims or {}), dict(values or {})

    def feeds(self, inputs: Mapping[str, Any], specs: Sequence[TensorSpec]) -> dict[str, Array]:
        """`inputs` without those that are pinned, and with seeded values for the rest of `specs`."""
        given = {name: value for name, value in inputs.items() if name not in self.values}
        by_name = {spec.name: spec for spec in specs}
        require_known("input", given, by_name)
        arrays = {name: read_array(by_name[name], value) for name, value in given.items()}
        return complete_inputs(specs, arrays, self.shapes, required_sizes(self.source, self.pinned, given) | self.dims)

    def samples(
        self, data: datasets.Source | None, inputs: Mapping[str, Any], images: ImageOptions | None, labels: bool
    ) -> datasets.Samples:
        """The samples in `data`, or else one sample that is made from `inputs`."""
        if data is not None:
            own_reader = functools.partial(reader_for, self.source.label, self.pinned.inputs)
            return datasets.open_samples(data, self.pinned.inputs, images, labels, own_reader)
        datasets.refuse_sample_options(images, labels)
        return datasets.one_sample(self.feeds(inputs, self.pinned.inputs), self.pinned.inputs)
