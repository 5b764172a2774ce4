"""Which layers an accelerator takes, and why it refuses the others."""

from __future__ import annotations

from tensorglass.reporting.archive import Archive, Fact, Status
from tensorglass.reporting.lens import Lens, Notebook, StageView, examine
from tensorglass.reporting.summary import WORST_FIRST, format_cell
from tensorglass.targets.results import Cause, PlacedNode, Placement

DEVICE, TARGET, COMPUTE_ACCEPTED = "device", "target", "compute accepted"
_HOST, _FOLDED = "cpu", "folded away"
_GOOD_SHARE, _BAD_SHARE = 0.95, 0.5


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
        self._judge(archive)
        if not placement.confirmed:
            archive.summary.notes.append(f"The placement is a prediction: {placement.unconfirmed}.")
        archive.summary.notes += filter(None, (placement.provider_error, *placement.notes))

    def _judge(self, archive: Archive) -> None:
        """Whoever names a target asks first whether it takes the model, so that leads the verdict."""
        placement, summary, share = self._placement, archive.summary, self._placement.compute_share
        takes = f"{self._device} {'takes' if placement.confirmed else 'would take'}"
        amount = (
            f"{format_cell(share, 'share')} of the compute, in {placement.accepted_nodes:,}"
            if placement.accepted_nodes
            else "none"
        )
        summary.verdict = f"The target {takes} {amount} of the {len(placement.nodes):,} nodes. {summary.verdict}"
        status: Status = "good" if share >= _GOOD_SHARE else "warning" if share >= _BAD_SHARE else "bad"
        matters_most = WORST_FIRST.index(status) <= WORST_FIRST.index(summary.status)
        if matters_most and status != "good":
            summary.status = status
        if matters_most and placement.causes:
            cause = placement.causes[0]
            blocked = f"{format_cell(cause.compute_share, 'share')} of the compute stays on the CPU"
            remedy = self._remedy(cause)
            summary.advice = f"{blocked} because {cause.reason}." + (f" Remedy: {remedy}" if remedy else "")
            summary.advice_layers = next((table.layers[0] for table in archive.findings[-1].tables), [])

    def _remedy(self, cause: Cause) -> str:
        """`--fix` is no option of `report`, so the command that takes it must be named."""
        if "--fix" in cause.remedy and "tensorglass place" not in cause.remedy:
            return f"with `tensorglass place --target {self._device}`, {cause.remedy}"
        return cause.remedy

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
        found.column(DEVICE, devices)
        # A node's own reason names its tensors, which would give each node a colour of its own.
        reasons = {name: cause.reason for cause in reversed(placement.causes) for name in cause.nodes}
        refused = {place: node for place, node in nodes.items() if not node.accepted}
        found.column("refused because", {place: reasons.get(node.name, node.reason) for place, node in refused.items()})
        found.column("all grounds", {place: node.reason for place, node in refused.items()}, role="detail")
        numbers = {place: str(node.partition + 1) for place, node in nodes.items() if node.partition is not None}
        found.column("partition", numbers)

        found.fact(TARGET, placement.target)
        found.fact("basis", f"confirmed by {placement.provider}" if placement.confirmed else "a prediction")
        found.fact("partitions", placement.partitions)
        found.fact("nodes accepted", placement.node_share, "share")
        found.fact(COMPUTE_ACCEPTED, placement.compute_share, "share")
        found.fact("crossing the boundaries", placement.boundary_bytes, "B")
        if causes := placement.causes:
            rows = [(cause.reason, cause.compute_share, len(cause.nodes), self._remedy(cause)) for cause in causes]
            layers = [dict.fromkeys(p for p in map(place_of, cause.nodes) if p is not None) for cause in causes]
            headings = ("cause", ("compute blocked", "share"), "nodes", "remedy")
            found.table("causes", headings, rows, layers, "A node that has several causes counts towards each.")
