"""Which rules fired on the way to a stage, and which declined and why."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensorglass.ir.graph import Provenance
from tensorglass.passes.log import PassLog
from tensorglass.reporting.drawing import LayerTable
from tensorglass.reporting.lens import Lens, Notebook, StageView

_WHY_MERGED = {
    "fuse_pointwise": "Neighbouring elementwise operations share one pass over the data.",
    "fuse_epilogue": "Elementwise work on a result is done before that result leaves the registers.",
    "fuse_prologue": "Elementwise work before a pool or a reduction is done as its input is read.",
}


class Rewrites(Lens):
    name = "rewrites"

    def __init__(self, log: Sequence[PassLog], table: LayerTable) -> None:
        self._log, self._table = log, table

    def look(self, stage: StageView, found: Notebook) -> None:
        fired: dict[tuple[str, ...], list[Provenance]] = {}
        declined: dict[tuple[str, ...], list[Provenance]] = {}
        for each in self._log:
            for rule, provenance in each.firings:
                fired.setdefault((rule, each.name), []).append(provenance)
            for rule, provenance, reason in each.refusals:
                declined.setdefault((rule, reason), []).append(provenance)
        for name, heading, events in (("fired", "pass", fired), ("declined", "reason", declined)):
            found.fact(f"rewrites {name}", sum(map(len, events.values())))
            if not events:
                continue
            keys = sorted(events, key=lambda key: -len(events[key]))
            layers = [sorted(self._table.places(Provenance(*events[key]))) for key in keys]
            found.table(name, ["rule", heading, "times"], [(*key, len(events[key])) for key in keys], layers)
            texts: dict[int, dict[str, None]] = {}
            for key, places in zip(keys, layers, strict=True):
                for place in places:
                    texts.setdefault(place, {})[key[0] if events is fired else ": ".join(key)] = None
            found.column(f"rewrites {name}", {place: "; ".join(t) for place, t in texts.items()}, role="detail")
        self._write_merges(found)

    def _write_merges(self, found: Notebook) -> None:
        """For each layer, the rules that made one node of it and another layer."""
        merges: dict[str, list[Provenance]] = {}
        for rule, provenance in (firing for each in self._log for firing in each.firings):
            if len(list(itertools.islice(provenance, 2))) > 1:
                merges.setdefault(rule, []).append(provenance)
        reasons: dict[int, list[str]] = {}
        for rule, provenances in merges.items():
            for place in self._table.places(Provenance(*provenances)):
                reasons.setdefault(place, []).append(
                    _WHY_MERGED.get(rule, f"The rule `{rule}` made one op of several.")
                )
        if reasons:
            found.column("merged because", {place: " ".join(each) for place, each in reasons.items()}, role="detail")
