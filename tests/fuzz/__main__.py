"""Judges the random graphs of a range of seeds. From the `tests` folder: `python -m fuzz 0 20000`."""

import argparse
import faulthandler
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import onnx
from support.random_graphs import generate

from fuzz.excuses import exceeded, usual_limits
from fuzz.judge import judge, target_of
from fuzz.shrink import failure, shrink

_HANG_SECONDS = 120


def _examine(seed, gpu):
    """The verdicts, or else a report."""
    faulthandler.enable()
    faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
    case, target = generate(seed), gpu or target_of(seed)
    try:
        return judge(case, target), None
    except Exception as first:
        small = shrink(case, target)
        error = "".join(traceback.format_exception(failure(small, target) or first, limit=-3, chain=False))
        return [], f"{error}{_text(small)}"


def _text(case):
    graph = case.model.graph
    small = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer} | case.runs[0]
    values = "".join(f"\n{name} = {x.tolist()}" for name, x in small.items() if x.size <= 8)
    return f"opset {case.model.opset_import[0].version} {onnx.helper.printable_graph(graph)}{values}"


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("end", type=int, nargs="?", help="one past the last seed")
    parser.add_argument("--gpu", metavar="DEVICE", help="run on emulated-gpu or cuda")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.end or arguments.first + 1)
    counts, failed, started = Counter(), [], time.monotonic()
    worker = ProcessPoolExecutor(1)  # so that a crash or a hang costs one seed
    for seed in seeds:
        try:
            verdicts, report = worker.submit(_examine, seed, arguments.gpu).result()
        except BrokenProcessPool:
            worker = ProcessPoolExecutor(1)
            verdicts, report = [], f"crashed or hung\n{_text(generate(seed))}"
        counts.update(verdicts)
        if report:
            failed.append(seed)
            print(f"=== seed {seed}\n{report}", flush=True)
    worker.shutdown()
    for verdict, count in counts.most_common():
        print(f"{count:7} runs: {verdict}")
    print(f"{len(failed)} of {len(seeds)} graphs failed, in {time.monotonic() - started:.0f} s", *failed)
    excesses = exceeded(list(counts.elements()), usual_limits(counts.total()))
    for excess in excesses:
        print(f"too many excuses: {excess}")
    return int(bool(failed or excesses))


if __name__ == "__main__":
    sys.exit(main())
