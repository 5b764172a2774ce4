"""How near each stage's outputs are to the reference's, and to the labels."""

from __future__ import annotations

from tensorglass.compare.metrics import Deviation, Hits
from tensorglass.compare.rows import line_up
from tensorglass.errors import RunError
from tensorglass.reporting.lens import Lens, Notebook, StageView

RELATIVE_ERROR, TOP1, MASKED = "relative error", "top-1", "masked-token accuracy"
_METRICS = ((RELATIVE_ERROR, ""), ("PSNR", "dB"), ("cosine", ""), ("MSE", ""), ("largest error", ""))
FROM_REFERENCE = frozenset(name for name, _ in _METRICS)


class Accuracy(Lens):
    name = "accuracy"

    def look(self, stage: StageView, found: Notebook) -> None:
        if stage.outputs is None:
            return
        deviations: list[Deviation] = []
        hits, reference_hits, expected = Hits(), Hits(), iter(stage.expected)
        ran = compared = 0
        for outputs in stage.outputs:
            if (reference := next(expected, None)) is not None:
                if len(outputs) != len(reference):
                    raise RunError(f"it has {len(outputs)} outputs, and the reference has {len(reference)}")
                deviations = deviations or [Deviation() for _ in outputs]
                counted = stage.counted_axes or [[] for _ in outputs]
                for deviation, got, wanted, axes in zip(deviations, outputs, reference, counted, strict=True):
                    deviation.include(*line_up(got, wanted, axes))
                compared += 1
            if outputs and ran < len(stage.samples) and (label := stage.samples[ran].label) is not None:
                hits.include(outputs[0], label)
                if reference is not None:
                    reference_hits.include(reference[0], label)
            ran += 1

        if deviations:
            _write_deviations(deviations, stage, found)
        if hits.count:
            names = (MASKED, "masked-token top-5") if hits.is_per_token else (TOP1, "top-5")
            for name, share, theirs in zip(
                names, (hits.top1, hits.top5), (reference_hits.top1, reference_hits.top5), strict=True
            ):
                beside = f"; the reference has {theirs:.1%}" if reference_hits.count == hits.count else ""
                found.fact(name, share, "share", f"labels: {hits.count}{beside}")
        found.fact("samples", compared or ran)
        for name, text in (("measured on", stage.method), ("reference", stage.reference if compared else "")):
            if text:
                found.fact(name, text)


def _write_deviations(deviations: list[Deviation], stage: StageView, found: Notebook) -> None:
    rows = [(d.relative_l2, d.psnr, d.cosine, d.mse, d.max_absolute) for d in deviations]
    for (name, unit), worst, values in zip(_METRICS, (max, min, min, max, max), zip(*rows, strict=True), strict=True):
        found.fact(name, worst(values), unit, "of the worst output" if len(rows) > 1 else "")
    if len(rows) > 1:
        names = [node.label for node in stage.nodes if node.kind == "output"]
        names = names if len(names) == len(rows) else [f"output {place}" for place in range(len(rows))]
        found.table("outputs", ["output", *_METRICS], [(name, *row) for name, row in zip(names, rows, strict=True)])
