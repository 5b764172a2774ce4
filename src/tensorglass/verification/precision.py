"""What a model would do in float16, as on an accelerator that rounds after every op."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Literal

import numpy as np

from tensorglass.compare.layers import LayerComparison
from tensorglass.compare.traces import InterpretedTrace
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Graph, Layer, Node
from tensorglass.ir.interpreter import Interpreter, Sizes
from tensorglass.verification.against import ranked_checks
from tensorglass.verification.cases import Case
from tensorglass.verification.results import Culprit, LayerCheck, RangeProblem
from tensorglass.verification.runners import Outcome, judge
from tensorglass.verification.tolerance import Tolerance

_LARGEST, _LEAST_NORMAL = 65504.0, 2.0**-14
_OVERFLOWS = 65520.0
"""The least magnitude that rounds to infinity."""

_Role = Literal["input", "constant", "result"]


class Float16Ranges:
    """Runs cases in both precisions. Magnitudes come from the original one, where no overflow hides another."""

    def __init__(self) -> None:
        self._peaks: dict[tuple[Layer, _Role, int, int], float] = {}
        """Nodes are known by their numbers, since a later case may read the graph again."""
        self._broken: dict[Layer, float] = {}
        self._sources: dict[Layer, dict[Layer, None]] = {}
        """The layers whose results each one reads."""

    def attempt(self, case: Case, tolerance: Tolerance) -> Outcome:
        return judge(case, tolerance, lambda: self.include(case.graph, case.feeds))

    def include(self, graph: Graph, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Gives the outputs in float16."""
        wide, half = _Measuring(), _Half()
        wide.run(graph, feeds)
        outputs = half.run(graph, feeds)
        numbers = {node: number for number, node in enumerate(graph.walk())}
        for (node, role, position), peak in wide.peaks.items():
            for layer in list(node.provenance)[:1]:
                key = layer, role, numbers[node], position
                self._peaks[key] = max(self._peaks.get(key, 0), peak)
                makers = (next(iter(x.producer.provenance), layer) for x in node.inputs if x.producer)
                self._sources.setdefault(layer, {}).update(dict.fromkeys(maker for maker in makers if maker != layer))
                if role == "result" and node in half.broken and node not in wide.broken:
                    self._broken.setdefault(layer, peak)
        return outputs

    def problems(self, headroom: float = 1) -> tuple[RangeProblem, ...]:
        """Each layer's worst problem of each kind, in the model's order. `headroom` multiplies large magnitudes."""
        found: dict[tuple[Layer, str], RangeProblem] = {}
        for (layer, role, _, _), peak in self._peaks.items():
            if peak * headroom >= _OVERFLOWS or 0 < peak < _LEAST_NORMAL:
                kind: Literal["overflow", "underflow"] = "overflow" if peak > 1 else "underflow"
                known = found.get((layer, kind))
                if known is None or abs(math.log(peak)) > abs(math.log(known.magnitude)):
                    found[layer, kind] = RangeProblem(*layer[:2], kind, role, peak, _remedy(role, peak))
        for (layer, key), problem in found.items():
            earlier = (found[source, key] for source in self._sources[layer] if (source, key) in found)
            if problem.tensor == "result" and (cause := next(earlier, None)):
                found[layer, key] = dataclasses.replace(problem, origin=cause.origin or cause.name)
        for layer, peak in self._broken.items():
            if (layer, "overflow") not in found:
                remedy = "keep it and the layers that feed it in float32: rounding takes an operand out of its domain"
                found[layer, "not finite"] = RangeProblem(*layer[:2], "not finite", "result", peak, remedy)
        return tuple(found.values())

    def blame(self, layers: tuple[LayerCheck, ...]) -> Culprit:
        problems = self.problems()
        # A huge constant is usually a mask, which works as well when it is infinite.
        harmful = [p for p in problems if p.kind == "overflow" and p.tensor != "constant"]
        added = {name: layer.added for layer in layers for name in layer.nodes}
        if first := next(iter(harmful), None) or max(problems, key=lambda p: added.get(p.name, 0), default=None):
            what = "is not finite" if first.kind == "not finite" else f"{first.kind}s at {first.magnitude:.3g}"
            explanation = f"the {first.tensor} of {first.op_type} {first.name!r} {what}; {first.remedy}"
            return Culprit("precision", explanation, (first.name,), first.name)
        if not layers:
            return Culprit("precision", "float16 has too few digits for these inputs")
        worst = layers[0]
        explanation = f"nothing leaves float16's range, but {worst.op_type} {worst.name!r} loses the most digits"
        return Culprit("precision", f"{explanation}; keep it in float32", worst.nodes, worst.name)


def rank_layers(case: Case) -> tuple[LayerCheck, ...]:
    comparison = LayerComparison(InterpretedTrace(case.graph), InterpretedTrace(case.graph, _Half))
    comparison.include(case.feeds)
    return ranked_checks((error, error) for error in comparison.errors)


def _remedy(role: _Role, peak: float) -> str:
    if peak > 1:
        factor = 2.0 ** math.ceil(math.log2(peak / _LARGEST))
        if role == "constant":
            return f"if it is a mask, use -1e4; otherwise keep the layer in float32, or divide it by {factor:g}"
        return f"keep the layer and its readers in float32, or scale the {role} down by {factor:g} or more"
    if role == "constant":
        return f"if it is an epsilon, raise it to {_LEAST_NORMAL:.1e}; otherwise keep the layer in float32"
    factor = 2.0 ** min(math.ceil(math.log2(_LEAST_NORMAL) - math.log2(peak)), 1023)
    return f"keep the layer and its readers in float32, or scale the {role} up by {factor:g} or more"


def _is_float(array: Array) -> bool:
    return DType.of(array.dtype).is_float


def _breaks(inputs: list[Array], results: list[Array]) -> bool:
    def are_finite(arrays: list[Array]) -> bool:
        return all(np.isfinite(array).all() for array in arrays if _is_float(array))

    return not are_finite(results) and are_finite(inputs)


class _Measuring(Interpreter):
    def __init__(self) -> None:
        super().__init__()
        self.peaks: dict[tuple[Node, _Role, int], float] = {}
        self.broken: set[Node] = set()

    def _step(self, node: Node, inputs: list[Array], sizes: Sizes) -> list[Array]:
        for position, (value, array) in enumerate(zip(node.inputs, inputs, strict=True)):
            if value.is_constant or (value.producer is None and value.graph and value.graph.input_names):
                self._note(node, "constant" if value.is_constant else "input", position, array)
        results = super()._step(node, inputs, sizes)
        for position, array in enumerate(results):
            self._note(node, "result", position, array)
        if _breaks(inputs, results):
            self.broken.add(node)
        return results

    def _note(self, node: Node, role: _Role, position: int, array: Array) -> None:
        if _is_float(array):
            magnitudes = np.abs(array.astype(DType.of(array.dtype).wide.numpy, copy=False))
            peak = float(np.max(magnitudes, initial=0, where=np.isfinite(magnitudes)))
            self.peaks[node, role, position] = max(self.peaks.get((node, role, position), 0), peak)


class _Half(Interpreter):
    def __init__(self) -> None:
        super().__init__(round_each_op=True)
        self.broken: set[Node] = set()
        """The nodes whose inputs are finite and whose results are not."""

    def _step(self, node: Node, inputs: list[Array], sizes: Sizes) -> list[Array]:
        inputs = list(map(_halved, inputs))
        results = list(map(_halved, super()._step(node, inputs, sizes)))
        if _breaks(inputs, results):
            self.broken.add(node)
        return results


def _halved(array: Array) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(np.float16).astype(array.dtype) if _is_float(array) else array
