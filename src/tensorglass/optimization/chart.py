"""One HTML page that draws each candidate's time against its loss of accuracy."""

from __future__ import annotations

import html
import math
from pathlib import Path

from tensorglass.files import atomic_write
from tensorglass.optimization.results import Optimization
from tensorglass.sources.output_paths import naming_output

_LEFT, _TOP, _WIDTH, _HEIGHT = 70, 15, 600, 340
_DECADES = 4
_STYLE = """
:root { color-scheme: light dark; font: 14px system-ui, sans-serif } body { max-width: 720px; margin: 2em auto }
svg { width: 100% } text { fill: currentColor; font-size: 12px } .grid { stroke: #8884 }
.budget { stroke: #d55e00; stroke-dasharray: 5 }
circle { fill: #888 } .within { fill: #0072b2 } .chosen { stroke: currentColor; stroke-width: 3 }
.reach { stroke: #888 }
td, th { padding: 2px 8px; text-align: right } td:nth-child(2), th:nth-child(2) { text-align: left }
"""


def save_chart(result: Optimization, model: str, path: Path) -> None:
    name, budget = html.escape(result.score.metric), result.max_drop or 0
    loss, time = "error" if name == "error" else f"drop in {name}", f"{'estimated ' * result.is_estimate}time (ms)"
    drops = [x for step in result.steps for x in (step.score.drop, step.score.interval[1]) if math.isfinite(x)]
    top, slowest = math.ceil(math.log10(max(*drops, budget, 1e-9))), 1.1e3 * max(step.seconds for step in result.steps)

    def x(milliseconds: float) -> str:
        return f"{_LEFT + _WIDTH * milliseconds / slowest:.1f}"

    def y(drop: float) -> float:
        """On a logarithmic scale. Anything beyond its ends is drawn at them."""
        return round(_TOP + _HEIGHT * min(max(top - math.log10(max(drop, 1e-300)), 0) / _DECADES, 1), 1)

    def line(kind: str, x1: str, y1: float, x2: str, y2: float) -> str:
        return f'<line class="{kind}" x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>'

    def text(at: str | int, height: float, words: object, anchor: str = "middle") -> str:
        return f'<text x="{at}" y="{height}" text-anchor="{anchor}">{words}</text>'

    marks, rows, bottom = [text(x(slowest / 2), _TOP + _HEIGHT + 40, time)], [], _TOP + _HEIGHT
    for level in (10.0 ** (top - decade) for decade in range(_DECADES + 1)):
        marks += line("grid", x(0), y(level), x(slowest), y(level)), text(_LEFT - 8, y(level) + 4, f"{level:g}", "end")
    marks += [text(x(slowest * part / 4), bottom + 20, f"{slowest * part / 4:.3g}") for part in range(5)]
    if budget:
        marks += line("budget", x(0), y(budget), x(slowest), y(budget)), text(x(0), y(budget) - 5, "budget", "start")
    for number, step in enumerate(result.steps, 1):
        at, (low, high) = x(1e3 * step.seconds), step.score.interval
        kind = "within" * step.within_budget + " chosen" * step.chosen
        marks += (
            line("reach", at, y(low), at, y(high)),
            f'<circle class="{kind}" cx="{at}" cy="{y(step.score.drop)}" r="6"/>',
        )
        marks.append(text(at, y(step.score.drop) - 10, number))
        cells = (
            number,
            step.name + " (chosen)" * step.chosen,
            f"{1e3 * step.seconds:.3g}",
            f"{step.weight_bytes / 1e6:.3g}",
            f"{step.score.drop:.3g}",
            f"{low:.3g} to {high:.3g}",
        )
        rows.append(f"<tr>{''.join(f'<td>{cell}' for cell in cells)}")
    page = f"""<!doctype html><meta charset="utf-8"><title>{html.escape(model)}</title><style>{_STYLE}</style>
<h1>{html.escape(model)}</h1>
<p>Each candidate's {loss} on the {result.samples["search"]} samples of the search, with its 95% interval,
against its time for the target {result.target}. Blue ones are within the budget by a margin that other samples
should keep to, and the ringed one was chosen. A loss below the scale is drawn on its lowest line.
<svg viewBox="0 0 {_LEFT + _WIDTH + 30} {bottom + 50}" role="img" aria-label="{loss} against {time}">
{"".join(marks)}</svg>
<table><tr><th><th>candidate<th>{time}<th>weights (MB)<th>{loss}<th>interval{"".join(rows)}</table>
"""
    with naming_output(path), atomic_write(path) as file:
        file.write(page.encode(errors="backslashreplace"))
