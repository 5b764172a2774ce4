"""Sizes that only a run can tell, such as a detector's number of boxes: what decides them, and how large they get."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensorglass.ir import dims
from tensorglass.ir.build import Builder
from tensorglass.ir.dependencies import dependencies
from tensorglass.ir.dims import Atom, Dim
from tensorglass.ir.graph import Graph, Value
from tensorglass.ir.size_limits import SizeLimits

MOST_PADDED_ROWS = 2000
"""Detectors keep up to this many proposals. A higher bound is the size of what they choose from, and seldom met."""
HEAVY_OPERATORS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "MatMulNBits", "Einsum"})
"""Those whose work is worth the padding."""
_MOST_PINNED_ELEMENTS = 8


class DataSizes:
    """It answers by the names of the user's tensors, and knows nothing of one that the graph does not hold."""

    def __init__(self, graph: Graph | None = None, needed: Sequence[str] = ()) -> None:
        """`needed` are the inputs for lack of whose values there is no graph."""
        self._graph, self._needed = graph or Graph(), () if graph else tuple(needed)
        self.values = self._graph.named_values()
        self._given = dims.symbols(*(size for x in self._graph.inputs for size in x.shape))
        self._deciders: dict[Value | Atom, tuple[str, ...]] = {}

    def of(self, name: str) -> set[Atom]:
        """The symbols in a tensor's shape that depend on data."""
        return dims.symbols(*self.values[name].shape) - self._given if name in self.values else set()

    def rows(self, name: str) -> tuple[int, Dim] | None:
        """The axis and the size that depend on data, if all of the tensor's other sizes are numbers."""
        shape = self.values[name].shape if self.of(name) else ()
        varying = [(axis, size) for axis, size in enumerate(shape) if not isinstance(size, int)]
        return varying[0] if len(varying) == 1 else None

    @functools.cached_property
    def limits(self) -> SizeLimits:
        return SizeLimits(self._graph)

    def inputs_behind_shape(self, name: str) -> tuple[str, ...]:
        """The inputs to pin for a tensor's sizes to stop depending on data. Empty if no pin would do."""
        if name not in self.values:
            return self._needed
        each = [self._inputs_behind(symbol) for symbol in sorted(self.of(name))]
        return tuple(dict.fromkeys(name for names in each for name in names)) if all(each) else ()

    def inputs_behind_contents(self, name: str) -> tuple[str, ...]:
        """The inputs to pin for a tensor to become a constant. Empty if no pin would do."""
        return self._inputs_behind(self.values[name]) if name in self.values else self._needed

    def _inputs_behind(self, root: Value | Atom) -> tuple[str, ...]:
        """Only a few numbers can be a setting, and a model needs an input that is left."""
        if root not in self._deciders:
            with Builder(self._graph):
                found = dependencies(root.dim if isinstance(root, Atom) else root)
            are_few = all(dims.bounds(x.size)[1] <= _MOST_PINNED_ELEMENTS for x in found.contents.values())
            can_pin = found.is_foldable and are_few and len(found.contents) < len(self._graph.inputs)
            self._deciders[root] = tuple(sorted(found.contents)) if can_pin else ()
        return self._deciders[root]
