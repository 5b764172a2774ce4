"""The compile cache, for a graph that has no file to be known by. Its key is a hash of the graph itself."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

from tensorglass.engine import compiler
from tensorglass.engine.graphs import CompiledGraph
from tensorglass.engine.loader import Compilation, cached_program
from tensorglass.ir.copying import GraphCopy
from tensorglass.ir.dims import Atom, Expr
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph, Value
from tensorglass.ir.ops.base import Op
from tensorglass.ir.scalar import Region
from tensorglass.runtime.cache import Cache, key_of
from tensorglass.runtime.executable import Executable


class CachedGraph(CompiledGraph):
    """A compiled graph whose program is cached. It can't be traced, since the cache keeps no taps and no schedule."""

    def _compile(self, speculative: bool) -> Executable:
        cache, platform = Cache(), self.device.platform

        def build() -> Compilation:
            backend = compiler.backend_for(platform, speculative, shares_weights=True)
            built = compiler.build(GraphCopy(self._graph).whole(), backend, cache, self._progress, stores_weights=True)
            return Compilation(built.program, built.weights, built.weights_key, {})

        return self.device.load(*cached_program(cache, (digest_of(self._graph), platform, speculative), build))


def digest_of(graph: Graph) -> str:
    """A hash of all that a program depends on, down to the names of layers in its error messages."""
    numbers: dict[Value, int] = {}

    def plain(item: Any) -> object:
        """A form whose `repr` leaves nothing out."""
        match item:
            case Graph():
                nodes = [(node.op, node.inputs, node.outputs, list(node.provenance)) for node in item.nodes]
                return plain((item.input_names, item.output_names, item.inputs, nodes, item.outputs))
            case Value() if item in numbers:
                return numbers[item]
            case Value():
                numbers[item] = len(numbers)
                return plain(item.type), _contents(item.data) if item.is_constant else None
            case Op() | Region():
                return type(item).__name__, plain(tuple(vars(item).items()))
            case Expr():
                return "polynomial", plain(item.terms)
            case Atom():
                return item.key
            case tuple() | list():
                return [plain(part) for part in item]
        return item

    return key_of(plain(graph))


def _contents(data: Array) -> object:
    """The elements are hashed in their order in memory, so that a transposed or broadcast constant is not copied."""
    distinct = data[(..., *(slice(None if stride else 1) for stride in data.strides))]
    order = sorted(range(data.ndim), key=lambda axis: -data.strides[axis])
    flat = np.ascontiguousarray(distinct.transpose(order)).reshape(-1)
    return distinct.shape, order, hashlib.sha256(flat.view(np.uint8).data).hexdigest()
