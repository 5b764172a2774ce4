"""Compares a repaired model with the original, on our own engine."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tensorglass.compare.metrics import difference
from tensorglass.compare.tolerances import QUANTIZED_REWRITE, rewrite_bounds
from tensorglass.engine.devices import open_device
from tensorglass.engine.graphs import CompiledGraph
from tensorglass.errors import InputError, ModelError, RunError
from tensorglass.formats.onnx.editing.folding import read
from tensorglass.ir import dims
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Graph
from tensorglass.ir.interpreter import Interpreter
from tensorglass.samples.fitting import as_array, require_known, require_shape
from tensorglass.samples.seeded import complete_inputs
from tensorglass.targets.repair.candidate import Candidate
from tensorglass.targets.source import OnnxSource

_MOST_INTERPRETED_FLOPS = 2e10
"""Up to here, NumPy has finished before native code would have been compiled."""


def check(source: OnnxSource, candidate: Candidate, inputs: Mapping[str, Array]) -> str:
    """A line that says how close the two are. Raises `ModelError` if they differ."""
    feeds, original = _feeds(source, inputs), source.graph()
    bounds, kind = rewrite_bounds(original), "the given inputs" if inputs else "seeded inputs"
    try:
        expected = _run(original, feeds)
    except RunError as error:
        raise InputError(
            f"the repair can't be verified, as the model fails on {kind}: {error}. Pass inputs that it runs on"
        ) from None
    try:
        got = _run(
            read(candidate.graph), {x.name: feeds[x.name].astype(x.element.numpy) for x in candidate.graph.inputs}
        )
    except RunError as error:
        raise ModelError(f"the repaired model fails on {kind}, so nothing was written: {error}") from None
    worst = 0.0
    for name, reference in expected.items():
        error_of_output = difference(got[name], reference).relative_l2
        is_float = DType.of(reference.dtype).is_float
        is_rounded = is_float or (DType.of(reference.dtype).bits <= 16 and bounds == QUANTIZED_REWRITE)
        if not (error_of_output <= bounds.good if is_rounded else np.array_equal(got[name], reference)):
            losses = "".join(
                f"\n  {change.sentence}: {change.gives_up}" for change in candidate.changes if change.gives_up
            )
            raise ModelError(
                f"the repaired model's output {name!r} differs from the original's on {kind}, by {error_of_output:.2g} "
                f"of its norm, so nothing was written{'; these repairs are not exact:' * bool(losses)}{losses}"
            )
        worst = max(worst, error_of_output)
    outcome = f"differ from the original's by at most {worst:.2g} of their norm" if worst else "equal the original's"
    if empty := next((name for name, reference in expected.items() if not reference.size), None):
        outcome += f"; but {empty!r} is empty, so verify on --inputs that give it elements"
    return f"on {kind}, the outputs {outcome}"


def _feeds(source: OnnxSource, inputs: Mapping[str, Array]) -> dict[str, Array]:
    specs = {spec.name: spec for spec in source.signature.inputs}
    require_known("input", inputs, specs)
    feeds = {name: as_array(specs[name], x) for name, x in complete_inputs(source.signature.inputs, inputs).items()}
    for name, array in feeds.items():
        require_shape(specs[name], array.shape)
    # Seeded indices are 0 and 1, which would try only the first piece of a table that was split.
    for name, rows in _table_rows(source).items():
        if name in feeds and name not in inputs and "mask" not in name.lower() and "position" not in name.lower():
            spread = np.linspace(rows - 1, 0, feeds[name].size).round()
            feeds[name] = spread.astype(feeds[name].dtype).reshape(feeds[name].shape)
    return feeds


def _table_rows(source: OnnxSource) -> dict[str, int]:
    """For each input that only indexes stored tables, the length of the shortest."""
    rows, stored, other_uses = dict[str, int](), source.model.block.stored, set[str]()
    for step in source.model.block.steps:
        node = step.proto
        if node.op_type == "Gather" and node.input[0] in stored:
            length = stored[node.input[0]].dims[next((a.i for a in node.attribute if a.name == "axis"), 0)]
            rows[node.input[1]] = min(length, rows.get(node.input[1], length))
        elif node.op_type != "Shape":
            other_uses.update(step.reads)
    return {name: length for name, length in rows.items() if name not in other_uses}


def _run(graph: Graph, feeds: Mapping[str, Array]) -> dict[str, Array]:
    nodes = [node for node in graph.walk() if node.outputs]
    flops = sum(dims.estimate(node.op.flops([x.type for x in node.inputs], node.outputs[0].type)) for node in nodes)
    if flops <= _MOST_INTERPRETED_FLOPS:
        return Interpreter().run(graph, feeds)
    results = CompiledGraph(graph, open_device()).run(feeds)
    return dict(zip(graph.output_names, results, strict=True))
