"""tensorglass verify"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from tensorglass.cli import options
from tensorglass.cli.data_options import data_options
from tensorglass.cli.terminal import CHECK_FAILED, progress_bar, show, show_json, warn
from tensorglass.cli.text import listing, printable, seeded_note, table

if TYPE_CHECKING:
    from tensorglass.verification.results import RangeCause, Verification

_SHOWN_ROWS = 10


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("--engine", default="tensorglass", metavar="E", help="Check onnxruntime, openvino, tract or litert.")
@click.option("--against", metavar="OTHER", help="Compare with another model, layer by layer.")
@click.option("--precision", metavar="fp16", help="Find the layers that overflow or underflow in float16.")
@click.option("--rtol", type=float, metavar="X", help="The default is 1e-3, and more for 16-bit types.")
@click.option("--atol", type=float, metavar="X", help="The default is 1e-3, and more for 16-bit types.")
@click.option("--argmax", is_flag=True, help="Ask only that the largest element of each row is the same one.")
@click.option("-o", "--output", metavar="F.onnx", help="Where a minimal failing model goes. The default is a new file.")
@click.option("--timeout", type=float, default=120, metavar="SECONDS", help="When an engine counts as hanging.")
@options.inputs
@data_options
@options.pins
@options.device
@options.threads
@options.as_json
def verify(source: str, output: str | None, as_json: bool, **settings: Any) -> None:
    """Check a model's results. If they are wrong, find the layer and the rewrite."""
    from tensorglass.verification import verifier

    with progress_bar() as progress:
        result = verifier.verify(source, minimal=output or True, progress=progress, **settings)
    for note in [seeded_note(result.seeded_inputs.items())] * bool(result.seeded_inputs) + list(result.notes):
        warn(f"note: {note}")
    if as_json:
        show_json({"model": source, **result.to_json()})
    else:
        show(_outputs(result), _layers(result), _ranges(result), _verdict(result), _culprit(result))
    if not result.passed:
        click.get_current_context().exit(CHECK_FAILED)


def _outputs(result: Verification) -> str:
    checks = list(result.outputs)
    if len(checks) > _SHOWN_ROWS:  # as with a decoder's caches
        checks.sort(key=lambda check: (check.passed, -check.relative_l2))
    rows = [
        (
            check.name,
            f"{check.max_absolute:.3g}",
            f"{check.relative_l2:.3g}",
            f"{check.mismatched} of {check.elements}",
            "ok" if check.passed else check.problem or "wrong",
        )
        for check in checks
    ]
    return _first_rows(["output", ">largest error", ">relative error", ">mismatched", ""], rows)


def _layers(result: Verification) -> str:
    rows = [(x.name, x.op_type, f"{x.added:.3g}", f"{x.accumulated:.3g}") for x in result.layers if x.added]
    return _first_rows(["layer", "op", ">error added", ">accumulated"], rows)


def _ranges(result: Verification) -> str:
    rows = [
        (p.name, p.op_type, f"{p.kind} ({p.tensor})", f"{p.magnitude:.3g}", _extent(cause), p.remedy)
        for cause in result.range_causes
        for p in [cause.worst]
    ]
    return _first_rows(["layer", "op", "in float16", ">magnitude", "also in", "remedy"], rows)


def _extent(cause: RangeCause) -> str:
    counts = {"like it": len(cause.layers) - 1, "downstream": len(cause.followers)}
    return ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)


def _first_rows(header: list[str], rows: Sequence[Sequence[str]]) -> str:
    rest = f"\nand {len(rows) - _SHOWN_ROWS} more, which --json lists" if len(rows) > _SHOWN_ROWS else ""
    return table(header, rows[:_SHOWN_ROWS]) + rest if rows else ""


def _verdict(result: Verification) -> str:
    if result.error:
        return printable(f"FAILED: {result.error}")
    measure = "argmax" if result.argmax else f"rtol {result.rtol:g}, atol {result.atol:g}"
    terms = measure + (f", {result.samples} samples" if result.samples > 1 else "")
    if result.passed:
        return printable(f"passed: {result.subject} agrees with {result.reference} ({terms})")
    return printable(f"FAILED: {result.subject} differs from {result.reference} ({terms})")


def _culprit(result: Verification) -> str:
    if (culprit := result.culprit) is None:
        return ""
    minimal = result.minimal
    facts = {
        "sample": result.failed_sample,
        "layer": culprit.layer,
        "nodes": listing(culprit.nodes),
        "rewrite": culprit.rewrite,
        "kernel": culprit.kernel,
        "why": culprit.explanation,
        "wrote": minimal and f"{minimal.model} (nodes: {minimal.nodes}) and its inputs, {minimal.inputs}",
    }
    return "\n".join(f"{label:<8} {printable(text)}" for label, text in facts.items() if text)
