"""Fold, rewrite, verify, write."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorglass.collector import collector_paused
from tensorglass.formats.onnx.schemas import opsets_of
from tensorglass.formats.onnx.writer import save_model
from tensorglass.ir.dtypes import Array
from tensorglass.json_data import to_json_data
from tensorglass.sources.output_paths import check_model_destination
from tensorglass.targets.remedies import REPAIRED_FOR
from tensorglass.targets.repair.candidate import Candidate
from tensorglass.targets.repair.checking import check
from tensorglass.targets.repair.opening import first_candidate, model_of
from tensorglass.targets.repair.ordering import ordered
from tensorglass.targets.repair.search import RepairSearch
from tensorglass.targets.repair.tidying import tidy
from tensorglass.targets.source import OnnxSource
from tensorglass.targets.target import Target


@dataclass(frozen=True)
class Repair:
    files: tuple[str, ...]
    """The model, then its weights if they are kept apart."""
    changes: Mapping[str, int]
    """Each kind of repair, and how many nodes had it."""
    needed_sizes: tuple[str, ...]
    """The inputs' sizes that are still symbolic, if the target would accept more with them pinned."""
    verification: str
    notes: tuple[str, ...]
    """Each way in which the model may differ from the original, other than by the rounding of floats."""

    def to_json(self) -> dict[str, Any]:
        return dict(to_json_data(self))


def repair(
    source: OnnxSource, target: Target, output: str | os.PathLike[str], inputs: Mapping[str, Array] | None = None
) -> Repair:
    """Nothing is written unless the result agrees with the original, on `inputs` or on seeded ones."""
    path = check_model_destination(output, "the repaired model", source.path)
    with collector_paused(), source.naming_errors():
        first = first_candidate(source)
        tidy(first.graph, {node.name for node in first.graph.nodes if node.op_type != "Identity"})
        best, verdict = RepairSearch(target, first.graph).improve(first)
        best = ordered(best) if verdict.is_misordered else best
        verification = check(source, best, inputs or {})
    model = model_of(best.graph)
    model.graph.metadata_props.add(key=REPAIRED_FOR, value=target.describe())
    files = save_model(model, path)
    changes: Counter[str] = Counter()
    for change, count in best.changes.items():
        changes[change.sentence] += count
    notes = _notes(source, best, files)
    return Repair(tuple(map(str, files)), dict(changes), verdict.sizes, verification, notes)


def _notes(source: OnnxSource, candidate: Candidate, files: list[Path]) -> tuple[str, ...]:
    notes = [f"{change.sentence}: {change.gives_up}" for change in candidate.changes if change.gives_up]
    opset = candidate.graph.opset_imports[""]
    if opset != (old := opsets_of(source.proto.opset_import).get("", opset)):
        notes.append(f"the opset is now {opset}, and was {old}")
    if len(files) > 1:
        notes.append(f"the weights are too large for one file, and are in {files[1].name}; keep the two together")
    return tuple(notes)
