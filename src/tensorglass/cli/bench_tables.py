"""A benchmark's results as text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tensorglass.cli.text import figure, listing, markdown_table, milliseconds, printable, seeded_note, table

if TYPE_CHECKING:
    from tensorglass.bench import LayerTime, ModelResult, Profile, Report, Verdict

_ROOFLINE = (">ms", ">share", ">GFLOP/s", ">GB/s", ">of limit", "bound")


def notes(report: Report) -> Iterator[str]:
    """What a reader of the figures must know, for standard error."""
    from tensorglass.compare.tolerances import FLOAT32

    for result in report.models:
        if result.error:
            yield f"error: {result.error}" if result.model in result.error else f"error: {result.model}: {result.error}"
        if result.inputs_file:
            yield f"note: {result.model}: the inputs are from {result.inputs_file}"
        if result.seeded_inputs:
            yield f"note: {result.model}: {seeded_note((name, result.shapes[name]) for name in result.seeded_inputs)}"
        if result.engines and result.engines[0].device == "emulated-gpu":
            yield f"warning: {result.model}: the emulated GPU's times say nothing of a real one's"
        if result.calibration and not result.calibration.settled:
            gap = abs(result.calibration.ratio - 1)
            yield f"warning: {result.model}: the machine is noisy: two copies of one engine differ by {gap:.0%}"
        if result.profile and result.profile.disturbance:
            yield f"warning: {result.model}: the profile was disturbed: {result.profile.disturbance}"
        for engine in result.engines:
            if engine.error:
                yield f"warning: {result.model}: {engine.error}"
            elif not engine.agrees:
                yield f"warning: {result.model}: the outputs of {result.engines[0].engine} and {engine.engine} differ"
    for verdict in report.verdicts or ():
        if verdict.passed and verdict.reason:
            yield f"warning: {verdict.model} was not checked: {verdict.reason}"
        if verdict.passed and verdict.drift is not None and verdict.drift > FLOAT32.bad:
            yield f"warning: {verdict.model} passed, but its outputs moved by {verdict.drift:.2g}; see --max-error"


def model_blocks(result: ModelResult) -> list[str]:
    if result.error:
        return [f"{printable(result.model)}: failed"]
    assert result.calibration is not None
    title = (
        f"{printable(result.model)}: batch {result.batch}, {len(result.engines[0].times)} rounds, "
        f"{result.engines[0].engine} against itself {result.calibration.ratio:.3f}"
    )
    return [f"{title}\n{_engine_table(result)}", *(_profile_blocks(result.profile) if result.profile else ())]


def _engine_table(result: ModelResult) -> str:
    rows, is_on_gpu = [], any(engine.device != "cpu" for engine in result.engines)
    for engine in result.engines:
        if engine.error:
            rows.append((engine.engine, "", "", "", "", "", engine.error))
            continue
        speedup = outputs = ""
        if error := engine.difference:
            speedup = f"{result.speedup(engine):.2f}x"
            outputs = (
                f"{'agree' if engine.agrees else 'DIFFER'}: relative L2 {error.relative_l2:.1e}, "
                f"largest {error.max_absolute:.1e}, cosine {error.cosine:.6f}"
            )
        timing = milliseconds(engine.seconds), f"{engine.noise:.1%}"
        where = engine.device if is_on_gpu else str(engine.threads)
        rows.append((engine.engine, str(engine.version), where, *timing, speedup, outputs))
    header = ["engine", "version", "device" if is_on_gpu else ">threads", ">ms", ">noise", ">speed-up", "outputs"]
    width = len(header) if len(rows) > 1 else -2
    return table(header[:width], [row[:width] for row in rows])


def _profile_blocks(profile: Profile) -> list[str]:
    total = profile.total

    def roofline(row: LayerTime) -> tuple[str, ...]:
        share = row.seconds / total.seconds if total.seconds else 0.0
        rates = f"{row.flops_per_second / 1e9:.1f}", f"{row.bytes_per_second / 1e9:.1f}"
        return f"{row.seconds * 1e3:.3f}", f"{share:.1%}", *rates, f"{row.share_of_limit:.0%}", row.bound

    layers = [
        (*roofline(row), listing(row.kernels, 2), listing([name for name, _ in row.layers], 3))
        for row in profile.layers
    ]
    kinds = [(*roofline(row), row.calls, listing(row.op_types) or "none") for row in profile.kinds]
    return [
        table([*_ROOFLINE, "kernel", "layers"], layers),
        table([*_ROOFLINE, ">calls", "op types"], [*kinds, (*roofline(total), total.calls, "all")]),
        f"{profile.basis} limits: {figure(profile.flops_per_second / 1e9)} GFLOP/s, "
        f"{figure(profile.bytes_per_second / 1e9)} GB/s"
        + "".join(f", {figure(rate / 1e9)} GFLOP/s in {name}" for name, rate in profile.tensor_core_rates.items()),
    ]


def gate_table(report: Report) -> str:
    rows = [
        (
            result.model,
            "" if result.error else result.batch,
            "" if result.error else figure(result.rate),
            "" if verdict.old_rate is None else figure(verdict.old_rate),
            "" if verdict.change is None else f"{verdict.change:+.1%} (noise {verdict.margin:.0%})",
            (verdict.outcome if verdict.passed else verdict.outcome.upper())
            + (f": {verdict.reason}" if verdict.reason else ""),
            _accuracy(result, verdict),
        )
        for result, verdict in zip(report.models, report.verdicts or (), strict=True)
    ]
    header = ["Model", ">Batch", ">New rate (/s)", ">Old rate (/s)", ">Difference", "Verdict", "Accuracy (relative L2)"]
    return markdown_table(header, rows)


def _accuracy(result: ModelResult, verdict: Verdict) -> str:
    errors = {"baseline": verdict.drift} | {p.engine: p.difference.relative_l2 for p in result.peers if p.difference}
    return ", ".join(f"{error:.1e} from {name}" for name, error in errors.items() if error is not None)
