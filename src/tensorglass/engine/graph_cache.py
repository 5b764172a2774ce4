"""The compile cache, for a graph that has no file to be known by. Its key is a hash of the graph itself."""

from __future__ import annotations

import hashlib
import weakref
from typing import Any

import numpy as np

from tensorglass.collector import collector_paused, free_graphs
from tensorglass.engine import compiler
from tensorglass.engine.graphs import CompiledGraph
from tensorglass.ir.copying import GraphCopy
from tensorglass.ir.dims import Atom, Expr
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph, Value
from tensorglass.ir.ops.base import Op
from tensorglass.ir.scalar import Region
from tensorglass.runtime.cache import Cache, compiler_identity, key_of
from tensorglass.runtime.program import Program

_mapped: weakref.WeakValueDictionary[str, Array] = weakref.WeakValueDictionary()
"""Graphs that differ only in their sizes have the same packed weights, and share one mapping of them."""


class CachedGraph(CompiledGraph):
    """It can only be run, since the cache keeps no taps and no schedule."""

    def _compile(self, speculative: bool) -> None:
        cache = Cache()
        key = key_of(compiler_identity(), digest_of(self._graph), self.device.platform, speculative)
        self._executable = self.device.load(*(_stored(cache, key) or self._build(cache, key, speculative)))
        self._is_speculative = speculative

    def _build(self, cache: Cache, key: str, speculative: bool) -> tuple[Program, Array]:
        backend = compiler.backend_for(self.device.platform, speculative, shares_weights=True)
        with collector_paused():
            program, weights = compiler.build(GraphCopy(self._graph).whole(), backend, cache, self._progress)[:2]
        if weights_key := cache.store_weights(weights):
            cache.write("programs", key, weights_key.encode() + b"\n" + program.to_bytes())
        found = _stored(cache, key)
        cache.trim()
        free_graphs(len(weights))
        return found or (program, weights)


def _stored(cache: Cache, key: str) -> tuple[Program, Array] | None:
    header, _, program = (cache.read("programs", key) or b"").partition(b"\n")
    weights = cache.map_weights(header.decode()) if program else None
    return None if weights is None else (Program.from_bytes(program), _mapped.setdefault(header.decode(), weights))


def digest_of(graph: Graph) -> str:
    """Of all that a program depends on, down to the names of layers in its error messages."""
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
    """Hashed in the order in which they lie, so that a transposed or broadcast constant is not copied."""
    distinct = data[(..., *(slice(None if stride else 1) for stride in data.strides))]
    order = sorted(range(data.ndim), key=lambda axis: -data.strides[axis])
    flat = np.ascontiguousarray(distinct.transpose(order)).reshape(-1)
    return distinct.shape, order, hashlib.sha256(flat.view(np.uint8).data).hexdigest()
