"""How a recorded stage is drawn, and the lenses that only such a stage has."""

from __future__ import annotations

from tensorglass.observe.lineage import Recorded
from tensorglass.observe.snapshot import SnapshotStep
from tensorglass.reporting import archive
from tensorglass.reporting.lens import Lens, Notebook, StageView
from tensorglass.reporting.lenses.metadata import Metadata

NOT_DELEGATED = "not delegated"


def drawn_steps(stage: Recorded) -> list[SnapshotStep]:
    """Weights are listed in the details of what reads them, or they would be most of the picture."""
    outputs = set(stage.snapshot.outputs)
    return [step for step in stage.snapshot.steps if step.role != "constant" or step in outputs]


def draw(stage: Recorded) -> list[archive.Node]:
    places = {step: place for place, step in enumerate(drawn_steps(stage))}
    nodes = []
    for step in places:
        details = step.details | {read.name: read.type for read in step.inputs if read not in places}
        details |= {"delegate": f"{step.backend}, partition {step.partition}"} if step.backend else {}
        inputs = [places[read] for read in dict.fromkeys(step.inputs) if read in places]
        nodes.append(node := archive.Node(step.op, step.name, step.type, inputs, stage.layers.get(step, []), details))
        if step.role == "input" or step.role == "constant":
            node.kind = step.role
    for number, step in enumerate(stage.snapshot.outputs):
        nodes.append(archive.Node("output", f"output {number}", step.type, [places[step]], kind="output"))
    return nodes


class FileMetadata(Metadata):
    def look(self, stage: StageView, found: Notebook) -> None:
        super().look(stage, found)
        if (size := stage.graph.snapshot.file_bytes) is not None:
            found.fact("file size", size, "B")


class Delegation(Lens):
    name = "delegation"

    def look(self, stage: StageView, found: Notebook) -> None:
        recorded: Recorded = stage.graph
        if not recorded.snapshot.is_partitioned:
            return
        drawn = drawn_steps(recorded)
        work = [step for step in drawn if step.role in ("op", "encoding")]
        taken = sum(bool(step.backend) for step in work)
        found.fact("delegated", taken / max(len(work), 1), "share", f"{taken} of {len(work)} nodes")
        found.fact("partitions", len({step.partition for step in work if step.backend}))

        homes: dict[int, dict[str, None]] = {}
        groups: dict[tuple[str, str], list[SnapshotStep]] = {}
        for step in work:
            home = step.backend or NOT_DELEGATED
            groups.setdefault((step.op, home), []).append(step)
            for layer in recorded.layers[step] if step in recorded.origin else ():
                homes.setdefault(layer, {})[home] = None
        found.column("runs on", {layer: " and ".join(names) for layer, names in homes.items()})
        by_node = {n: s.backend or NOT_DELEGATED for n, s in enumerate(drawn) if s.role not in ("input", "constant")}
        found.column("delegate", by_node, over="nodes")
        keys = sorted(groups, key=lambda key: (key[1] != NOT_DELEGATED, -len(groups[key])))
        layers = [sorted({layer for step in groups[key] for layer in recorded.layers.get(step, ())}) for key in keys]
        found.table("ops by back end", ["op", "runs on", "count"], [(*key, len(groups[key])) for key in keys], layers)
