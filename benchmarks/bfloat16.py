"""Races math="bf16" against OpenVINO with its defaults, and gives each one's error from ONNX Runtime in float32."""

import statistics
import sys
from dataclasses import replace

from common import make_parser, sources, write

from tensorglass.bench import bench
from tensorglass.bench.jobs import prepare
from tensorglass.cli.terminal import show, to_json
from tensorglass.cli.text import markdown_table, milliseconds
from tensorglass.compare.metrics import worst_difference
from tensorglass.compare.process import EngineProcess
from tensorglass.progress import silent


def outputs(engine, job):
    with EngineProcess(engine, job.threads, silent) as process:
        process.load(job)
        return process.run()


def main():
    parser = make_parser(__doc__)
    arguments = parser.parse_args()
    results = {}
    for name, source in sources(parser, arguments.models).items():
        (race,) = bench(source, "openvino", threads=arguments.threads, math="bf16").models
        if race.error or {engine.math for engine in race.engines} != {"bf16"}:
            parser.error(race.error or "both engines need a processor with bfloat16 units")
        job = replace(prepare(source, arguments.threads).job, math="bf16")
        reference = outputs("onnxruntime", job)
        results[name] = {
            "seconds": [engine.seconds for engine in race.engines],
            "speedup": race.speedup(race.peers[0]),
            "errors": [worst_difference(outputs(e.engine, job), reference).relative_l2 for e in race.engines],
        }
    rows = [
        [name, *map(milliseconds, r["seconds"]), f"{r['speedup']:.2f}", *(f"{error:.1e}" for error in r["errors"])]
        for name, r in results.items()
    ]
    mean = statistics.geometric_mean(r["speedup"] for r in results.values())
    header = ["Model", ">tensorglass (ms)", ">OpenVINO (ms)", ">Speed-up", ">Our error", ">OpenVINO's"]
    show(markdown_table(header, [*rows, ["Geometric mean", "", "", f"{mean:.2f}", "", ""]]))
    if arguments.json:
        write(arguments.json, to_json(results))


if __name__ == "__main__":
    sys.exit(main())
