"""A model with one sample, and the reference's outputs for it."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from tensorglass.compare.metrics import difference
from tensorglass.compare.pinned_model import PinnedModel
from tensorglass.engine.variants import conflicting_sizes
from tensorglass.errors import RunError
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Graph, Value
from tensorglass.ir.interpreter import Interpreter
from tensorglass.ir.signature import NeedsInputShapesError, NeedsInputValuesError, TensorSpec
from tensorglass.sources.locating import locate
from tensorglass.sources.pins import Variant

_ROUNDING = {DType.F16: 2**-11, DType.BF16: 2**-8, DType.F32: 2**-20, DType.F64: 2**-49}
"""The relative difference between two correct kernels. A 16-bit result is rounded once, a wider sum many times."""


class CheckedModel(PinnedModel):
    """A model whose graph is read once for all samples, unless the graph's structure depends on them."""

    _last: tuple[object, Graph] | None = None

    @property
    def onnx_file(self) -> Path | None:
        return locate(self.source.label) if self.source.label and self.source.format == "onnx" else None

    def specs(self, names: Collection[str]) -> list[TensorSpec]:
        return [*self.pinned.inputs, *(spec for spec in self.signature.optional_inputs if spec.name in names)]

    def read(self, feeds: Mapping[str, Array]) -> tuple[Variant, Graph]:
        """As in `compile`, sizes and values are built into the graph only where it needs them."""
        specs = self.specs(feeds)
        shapes = {name: x.shape for name, x in feeds.items()}
        is_static = any(spec.shape is None for spec in specs) or bool(conflicting_sizes(specs, shapes))
        built_in: dict[str, Array] = {}
        while True:
            free = [s._replace(shape=feeds[s.name].shape) if is_static else s for s in specs if s.name not in built_in]
            variant = Variant(tuple(free), {**self.pinned.values, **built_in})
            try:
                if self._last is None or self._last[0] != variant.key():
                    self._last = variant.key(), self.source.read(variant)
                if is_static or not _needs_static_shapes(self._last[1], feeds):
                    return variant, self._last[1]
                is_static = True
            except NeedsInputValuesError as needed:
                if built_in.keys() >= set(needed.names):
                    raise
                built_in |= {name: feeds[name] for name in needed.names}
            except NeedsInputShapesError:
                if is_static:
                    raise
                is_static = True


def _needs_static_shapes(graph: Graph, feeds: Mapping[str, Array]) -> bool:
    inputs = zip(graph.input_names, graph.inputs, strict=True)
    pairs = (pair for name, value in inputs for pair in zip(value.shape, feeds[name].shape, strict=True))
    sizes = {symbol: size for dim, size in pairs if (symbol := dims.as_symbol(dim))}
    checks = (node.op for node in graph.walk() if isinstance(node.op, ops.Check) and node.op.kind == "shapes")
    return any(dims.substitute(check.condition, sizes) == 0 for check in checks)


class Case:
    def __init__(self, model: CheckedModel, feeds: Mapping[str, Array], name: str | None = None) -> None:
        self.model, self.feeds, self.name = model, dict(feeds), name
        self.variant, self.graph = model.read(feeds)

    @functools.cached_property
    def expected(self) -> dict[str, Array]:
        return Interpreter().run(self.graph, self.feeds)

    @functools.cached_property
    def sensitivity(self) -> dict[str, float]:
        """How far each output moves when every tensor is disturbed by as much as rounding would, in relative L2.

        The two runs have opposite disturbances, so that one of them pushes a value near a tie across it.
        """
        try:
            runs = [self._disturbed(sign) for sign in (1, -1)]
        except RunError:
            return {}
        moves = {name: max(difference(run[name], y).relative_l2 for run in runs) for name, y in self.expected.items()}
        return {name: move for name, move in moves.items() if np.isfinite(move)}

    def _disturbed(self, sign: int) -> dict[str, Array]:
        generator = np.random.default_rng(0)

        def disturb(value: Value, array: Array) -> Array:
            if value.dtype in _ROUNDING:
                noise = (generator.random(array.shape, np.float32) * 2 - 1) * (sign * _ROUNDING[value.dtype])
                with np.errstate(all="ignore"):
                    # A whole number is usually exact, and may be about to become an index.
                    np.add(array, array * noise, out=array, where=array != np.rint(array), casting="unsafe")
            return array

        graph = self.graph
        inputs = zip(graph.input_names, graph.inputs, strict=True)
        feeds = {name: disturb(value, self.feeds[name].astype(value.dtype.wide.numpy)) for name, value in inputs}
        results, wanted = {}, set(graph.outputs)
        for value, array in Interpreter().trace(graph, feeds):
            if value.producer and not value.producer.op.moves_data:
                disturb(value, array)
            if value in wanted:
                results[value] = array
        outputs = zip(graph.output_names, graph.outputs, strict=True)
        return {name: results.get(value, self.expected[name]) for name, value in outputs}
