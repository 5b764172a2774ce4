"""Which layers an accelerator takes, and why it refuses the others."""

from __future__ import annotations

from tensorglass.reporting.archive import Archive, Fact
from tensorglass.reporting.lens import Lens, Notebook, StageView, examine
from tensorglass.targets.results import PlacedNode, Placement

_HOST, _FOLDED = "cpu", "folded away"


class Devices(Lens):
    name = "placement"

    def __init__(self, placement: Placement, device: str) -> None:
        self._placement, self._device = placement, device

    def add_to(self, archive: Archive) -> None:
        """The findings belong to no one stage: they colour every stage's graph through its layers."""
        placement = self._placement
        archive.findings += examine(StageView("", archive.layers, []), [self]).findings
        basis = "confirmed" if placement.confirmed else "predicted"
        archive.summary.facts.append(Fact(f"compute on {self._device}", placement.compute_share, "share", basis))
        if not placement.confirmed:
            archive.summary.notes.append(f"The placement is a prediction: {placement.unconfirmed}.")
        archive.summary.notes += filter(None, (placement.provider_error, *placement.notes))

    def look(self, stage: StageView, found: Notebook) -> None:
        placement, places = self._placement, {layer.name: place for place, layer in enumerate(stage.layers)}

        def place_of(name: str) -> int | None:
            """A layer that takes several ONNX nodes to write gives them names under its own."""
            return places.get(name, places.get(name.rpartition("/")[0]))

        nodes: dict[int, PlacedNode] = {}
        for node in placement.nodes:
            if (place := place_of(node.name)) is not None and (place not in nodes or nodes[place].accepted):
                nodes[place] = node
        devices = {places[name]: _FOLDED for name in placement.folded if name in places}
        devices |= {place: self._device if node.accepted else _HOST for place, node in nodes.items()}
        found.column("device", devices)
        found.column("refused because", {place: node.reason for place, node in nodes.items()})
        numbers = {place: str(node.partition + 1) for place, node in nodes.items() if node.partition is not None}
        found.column("partition", numbers)

        found.fact("target", placement.target)
        found.fact("basis", f"confirmed by {placement.provider}" if placement.confirmed else "a prediction")
        found.fact("partitions", placement.partitions)
        found.fact("nodes accepted", placement.node_share, "share")
        found.fact("compute accepted", placement.compute_share, "share")
        found.fact("crossing the boundaries", placement.boundary_bytes, "B")
        if causes := placement.causes:
            rows = [(cause.reason, cause.compute_share, len(cause.nodes), cause.remedy) for cause in causes]
            layers = [dict.fromkeys(p for p in map(place_of, cause.nodes) if p is not None) for cause in causes]
            headings = ("cause", ("compute blocked", "share"), "nodes", "remedy")
            found.table("causes", headings, rows, layers, "A node that has several causes counts towards each.")
