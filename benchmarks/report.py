"""The time and the size of a model's full quantization report, from a cold cache in a fresh process.

python benchmarks/report.py [MODEL...] [--samples N] [--threads N] [--json F.json]
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import make_parser, positive, sources, write

from tensorglass.runtime.cache import Cache
from tensorglass.samples.arrays import save_arrays
from tensorglass.samples.seeded import complete_inputs
from tensorglass.sources.model_source import ModelSource


def measure(source, samples, threads):
    inputs = ModelSource(source, Cache(enabled=False)).signature().inputs
    with tempfile.TemporaryDirectory() as folder:
        data, page = Path(folder, "data"), Path(folder, "report.html")
        data.mkdir()
        for seed in range(samples):
            save_arrays(data / f"{seed:04}.npz", complete_inputs(inputs, {}, seed=seed))
        command = [sys.executable, "-m", "tensorglass", "report", source, "--quantize", "--json"]
        command += ["--data", data, "-o", page, "--threads", str(threads)]
        environment = {**os.environ, "TENSORGLASS_CACHE": str(Path(folder, "cache"))}
        started, used = time.perf_counter(), processor_seconds()
        summary = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
        return {
            "seconds": time.perf_counter() - started,
            "processor_seconds": processor_seconds() - used,
            "page_bytes": page.stat().st_size,
            "verdict": summary["verdict"],
        }


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    parser = make_parser(__doc__, ["inception_v4"])
    parser.add_argument("--samples", type=positive, default=10, metavar="N", help="the default is 10")
    arguments = parser.parse_args()
    results = {}
    for name, source in sources(parser, arguments.models).items():
        results[name] = found = measure(source, arguments.samples, arguments.threads)
        print(f"{name}: {found['seconds']:.1f} s, {found['page_bytes'] / 1e6:.2f} MB. {found['verdict']}", flush=True)
    if arguments.json:
        write(arguments.json, json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
