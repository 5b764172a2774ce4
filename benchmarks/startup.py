"""Measures starts in fresh processes, with their peak memory: cold, warm, from an artefact, and ONNX Runtime's.

An artefact starts with an empty cache each time, so all of it is checked.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import make_parser, positive, sources, write

from tensorglass.bench.jobs import prepare
from tensorglass.cli.terminal import show, to_json, warn
from tensorglass.cli.text import markdown_table
from tensorglass.engine.saving import compile_artefact
from tensorglass.errors import Error
from tensorglass.samples.arrays import save_arrays

ENGINES = ("tensorglass", "artefact", "onnxruntime")


def start(engine, job, scratch, is_cold=False):
    """Times count from the start of the process, so they include Python's own and the imports."""
    program = Path(__file__).with_name("first_result.py")
    model, cache = job.path, scratch / "cache"
    if engine == "artefact":
        model, cache = scratch / "model.tglass", scratch / "empty"
    if is_cold or engine == "artefact":
        shutil.rmtree(cache, ignore_errors=True)
    command = [sys.executable, program, engine, model, scratch / "inputs.npz", str(job.threads)]
    environment = os.environ | {"TENSORGLASS_CACHE": str(cache), "ORT_DISABLE_TELEMETRY": "1"}
    started = time.time()
    child = subprocess.run(command, env=environment, capture_output=True, text=True)
    if child.returncode:
        last_line = child.stderr.strip().rpartition("\n")[2]
        raise Error(f"{engine} failed with status {child.returncode}: {last_line}")
    loaded, finished, peak = map(float, child.stdout.split()[-3:])
    return {"load_seconds": loaded - started, "first_result_seconds": finished - started, "peak_bytes": peak}


def measure(source, threads, repeats):
    job = prepare(source, threads).job
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        save_arrays(scratch / "inputs.npz", job.feeds)
        starts = {"cold": [start("tensorglass", job, scratch, is_cold=True) for _ in range(repeats)]}
        compile_artefact(job.source, scratch / "model.tglass", threads=job.threads)
        for engine in ENGINES * repeats:
            starts.setdefault(engine, []).append(start(engine, job, scratch))
    return {
        kind: {key: statistics.median(run[key] for run in runs) for key in runs[0]} for kind, runs in starts.items()
    }


def cells(result):
    if "error" in result:
        return ["failed"] * (1 + 2 * len(ENGINES))
    return [
        f"{result['cold']['load_seconds']:.1f}",
        *(f"{result[engine]['first_result_seconds']:.2f}" for engine in ENGINES),
        *(f"{result[engine]['peak_bytes'] / 1e6:.0f}" for engine in ENGINES),
    ]


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--repeats", type=positive, default=5, metavar="N", help="starts to take the median of")
    arguments = parser.parse_args()
    results = {}
    for name, source in sources(parser, arguments.models).items():
        try:
            results[name] = measure(source, arguments.threads, arguments.repeats)
        except Error as error:
            warn(f"error: {name}: {error}")
            results[name] = {"error": str(error)}

    header = [
        "Model",
        ">Cold compile (s)",
        ">First result (s)",
        ">Artefact (s)",
        ">ONNX Runtime (s)",
        ">Peak (MB)",
        ">Artefact (MB)",
        ">ONNX Runtime (MB)",
    ]
    show(markdown_table(header, [[name, *cells(result)] for name, result in results.items()]))
    if arguments.json:
        write(arguments.json, to_json(results))
    return int(any("error" in result for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
