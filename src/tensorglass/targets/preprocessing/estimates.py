"""What the IR knows of a model that ONNX's own inference does not: every shape, and each layer's work."""

from __future__ import annotations

import math
from collections import Counter

from tensorglass.errors import Error, ModelError, UnsupportedError
from tensorglass.formats.stored import MissingWeightsError
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.graph import Graph
from tensorglass.ir.signature import NeedsInputValuesError
from tensorglass.samples.seeded import plausible_sizes
from tensorglass.targets.data_sizes import DataSizes
from tensorglass.targets.source import OnnxSource
from tensorglass.targets.view import Node

_NO_FAULT_OF_THE_GRAPH = (UnsupportedError, NeedsInputValuesError, MissingWeightsError)
_FREE = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Shape", "Size"})


class Estimates:
    """Empty for a valid model that the IR refuses."""

    def __init__(self, source: OnnxSource) -> None:
        self.nominal_sizes = plausible_sizes(source.signature.inputs)
        self.refusal: str | None = None
        self.is_symbolic = True
        """False if the graph could be read only with the nominal sizes in place."""
        self._flops: Counter[str] = Counter()
        self._numbers: dict[Dim, int] = {}
        self._needed: list[str] = []
        graph = self._read(source)
        self.data_sizes = DataSizes(graph, self._needed)
        self.values = self.data_sizes.values
        for node in graph.walk() if graph else ():
            if node.outputs and (layer := next(iter(node.provenance), None)):
                flops = node.op.flops([value.type for value in node.inputs], node.outputs[0].type)
                self._flops[layer.name] += self.number(flops)

    def _read(self, source: OnnxSource) -> Graph | None:
        for sizes in [{}, self.nominal_sizes] if self.nominal_sizes else [{}]:
            try:
                graph = source.graph(sizes)
            except Error as error:
                if not sizes and isinstance(error, ModelError) and not isinstance(error, _NO_FAULT_OF_THE_GRAPH):
                    raise
                self._needed = error.names if isinstance(error, NeedsInputValuesError) else self._needed
                self.refusal = self.refusal or str(error).removeprefix(f"{source.label}: ").partition("\n")[0]
            else:
                self.is_symbolic, self.refusal = not sizes, None
                return graph
        return None

    def number(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        if dim not in self._numbers:
            known = {s: self.nominal_sizes[s.name] for s in dims.symbols(dim) if s.name in self.nominal_sizes}
            rest = dims.substitute(dim, known)
            rest = rest if isinstance(rest, int) else self.data_sizes.limits.bounded(rest)
            self._numbers[dim] = max(dims.estimate(rest), 0)
        return self._numbers[dim]

    def flops(self, node: Node, layers: list[str]) -> int:
        """Moving an element counts as one operation, so that a model of gathers has work to share out too."""
        if node.op_type in _FREE or all(tensor.is_constant for tensor in node.reads):
            return 0
        written = sum(tensor.size for tensor in node.writes)
        if not self.values:
            return _rough_flops(node, written)
        return max(written, sum(self._flops[name] for name in layers))


def _rough_flops(node: Node, written: int) -> int:
    shapes = [tensor.estimated_shape for tensor in node.reads]
    if len(shapes) < 2 or not shapes[0]:
        return written
    if node.op_type == "ConvTranspose":
        return 2 * math.prod(shapes[0]) * math.prod(shapes[1][1:])
    if "Conv" in node.op_type:
        weights = shapes[3] if node.op_type == "QLinearConv" and len(shapes) > 3 else shapes[1]
        return 2 * written * math.prod(weights[1:])
    if "MatMul" in node.op_type or "Gemm" in node.op_type:
        return 2 * written * shapes[0][0 if node.attributes.get("transA") else -1]
    return written
