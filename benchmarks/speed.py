"""Races tensorglass against its peers, and prints a Markdown table of its speed-up over the fastest of them."""

import statistics
import sys
from html import escape
from pathlib import Path

from common import make_parser, positive, sources, write

from tensorglass.bench import bench
from tensorglass.cli.bench_tables import notes
from tensorglass.cli.terminal import progress_bar, show, to_json, warn
from tensorglass.cli.text import markdown_table, milliseconds, printable
from tensorglass.errors import Error


def fastest_peer(result):
    return min(result.peers, key=lambda peer: peer.seconds)


def results_table(results, engines, speedups):
    rows = []
    for name, result in results.items():
        times = ["failed" if e.error else milliseconds(e.seconds) for e in result.engines] or ["failed"] * len(engines)
        scores = ["", "", ""]
        if name in speedups:
            error = max(peer.difference.relative_l2 for peer in result.peers)
            scores = [f"{speedups[name]:.2f}", f"{result.noise:.0%}", f"{error:.0e}"]
        rows.append([name, *times, *scores])
    if speedups:
        mean = statistics.geometric_mean(speedups.values())
        rows.append([f"geometric mean of {len(speedups)}", *[""] * len(engines), f"{mean:.2f}", "", ""])
    header = ["Model", *(f">{engine} (ms)" for engine in engines), ">Speed-up", ">Noise", ">Relative L2"]
    return markdown_table(header, rows)


def chart(speedups):
    """A bar for each model, and a line where the fastest peer is."""
    left, top, row, length = 20 + 8 * max(map(len, speedups)), 40, 26, 400
    scale = length / max(1, *speedups.values())
    width, bottom, parity = left + length + 70, top + row * len(speedups), left + scale
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 30}" role="img" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{left}" y="22" font-weight="bold">Speed-up over the fastest peer (longer is better)</text>',
    ]
    for index, (name, speedup) in enumerate(speedups.items()):
        y, bar = top + index * row, speedup * scale
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{escape(printable(name))}</text>',
            f'<rect x="{left}" y="{y}" width="{bar:.1f}" height="{row - 8}" fill="#3b7dd8"/>',
            f'<text x="{max(left + bar, parity) + 6:.1f}" y="{y + 14}">{speedup:.2f}×</text>',
        ]
    parts += [
        f'<path d="M{parity:.1f} {top - 6}V{bottom}" stroke="#222" stroke-dasharray="4 3"/>',
        f'<text x="{parity:.1f}" y="{bottom + 16}" text-anchor="middle">fastest peer</text>',
    ]
    return "\n".join([*parts, "</svg>"])


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--vs", default="onnxruntime,openvino", metavar="ENGINE,...", help="default: %(default)s")
    parser.add_argument("--engine", default="tensorglass", help="the engine under test")
    parser.add_argument("--rounds", type=positive, default=6, metavar="N", help="the least number of rounds")
    parser.add_argument("--svg", type=Path, metavar="F.svg", help="also draw a chart")
    arguments = parser.parse_args()
    models, peers = sources(parser, arguments.models), list(dict.fromkeys(arguments.vs.split(",")))
    settings = {name: getattr(arguments, name) for name in ("engine", "threads", "rounds")}
    try:
        with progress_bar() as progress:
            report = bench(models.values(), peers, progress=progress, **settings)
    except Error as error:
        parser.error(str(error))

    for note in notes(report):
        warn(note)
    results = dict(zip(models, report.models, strict=True))
    speedups = {name: result.speedup(fastest_peer(result)) for name, result in results.items() if result.peers}
    versions = {f"{e.engine} {e.version}": None for result in report.models for e in result.engines if not e.error}
    show(
        results_table(results, [arguments.engine, *peers], speedups),
        f"{report.machine}; threads: {report.threads}; {', '.join(versions)}",
    )
    if arguments.json:
        write(arguments.json, to_json(report.to_json()))
    if arguments.svg and speedups:
        write(arguments.svg, chart(speedups))
    return 0 if len(speedups) == len(results) else 1


if __name__ == "__main__":
    sys.exit(main())
