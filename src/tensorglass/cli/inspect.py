"""tensorglass inspect"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from tensorglass.cli import options
from tensorglass.cli.terminal import progress_bar, show, show_json
from tensorglass.cli.text import listing, quantity, table

if TYPE_CHECKING:
    from tensorglass.engine.inspection import Inspection


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("--stage", metavar="NAME", help="Print one stage: imported, simplified, fused, scheduled or kernels.")
@options.pins
@options.device
@click.option("--arch", metavar="NAME", help="A GPU's architecture. The default is this machine's, or else sm_90.")
@options.as_json
def inspect(source: str, as_json: bool, **settings: Any) -> None:
    """Show what a model holds, and what each pass made of it."""
    from tensorglass.engine import inspection

    with progress_bar() as progress:
        result = inspection.inspect(source, progress=progress, **settings)
    if as_json:
        show_json({"model": source, **result.to_json()})
    elif result.stage_text is not None:
        show(result.stage_text)
    else:
        show(
            table(["input", "type"], [(spec.name, spec.describe()) for spec in result.inputs]),
            table(["output", "type"], [(spec.name, spec.describe()) for spec in result.outputs]),
            table(["op", ">count"], [*result.ops.items(), ("total", f"{sum(result.ops.values()):,}")]),
            *([result.incomplete] if result.incomplete else [_passes(result), _totals(result)]),
        )


def _passes(result: Inspection) -> str:
    rows = []
    for summary in result.passes:
        rows.append((summary.name, f"{summary.nodes_before} -> {summary.nodes_after}", "", ""))
        rows += [("", "", str(count), rule) for rule, count in summary.fired.items()]
        rows += [("", "", str(count), f"declined {why}") for why, count in summary.declined.items()]
    return table(["pass", ">nodes", ">times", "rule"], rows)


def _totals(result: Inspection) -> str:
    rows = [
        ("parameters", f"{result.parameters:,} ({quantity(result.parameter_bytes, 'B')})"),
        ("arithmetic", quantity(result.flops, "FLOP")),
        ("arena", quantity(result.arena_bytes, "B")),
        ("kernels", str(result.kernels)),
        ("NumPy steps", listing(result.numpy_steps, most=len(result.numpy_steps)) or "none"),
    ]
    if result.device != "cpu":
        rows.append(("read by the host", listing(result.host_reads, most=len(result.host_reads)) or "none"))
    rows += [("device", f"{result.device} ({result.processor})"), ("math", result.math_note)]
    return table(["total", ""], rows)
