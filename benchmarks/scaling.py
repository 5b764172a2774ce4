"""Prints an upper bound on each model's speed-up on many threads, and the kernels that lower it most.

It needs only one core. The model is compiled for many threads, and its kernels are timed on one. On N threads, a kernel
would take ceil(tiles / N) / tiles of that time if tiles were equal, and launches and memory cost nothing more.
"""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from common import positive, sources, write

import tensorglass as tg
from tensorglass.bench.jobs import prepare
from tensorglass.cli.terminal import show, to_json
from tensorglass.cli.text import markdown_table, milliseconds, printable
from tensorglass.runtime import cpu, pool
from tensorglass.runtime.abi import Opcode

MODELS = ["resnet50", "mobilenetv3", "minilm", "bert"]


class Kernel(NamedTuple):
    name: str
    layer: str
    seconds: float
    tiles: int
    """1 if it is not shared among threads."""

    def seconds_on(self, threads):
        return self.seconds * -(-self.tiles // threads) / self.tiles


def measure(source, threads, runs):
    job, tiles, time_launches = prepare(source, threads).job, [], cpu._CpuFrame._time_launches

    def noting_tiles(frame, *arguments):
        times = time_launches(frame, *arguments)
        code = frame._instructions.tolist()
        # A part of a chain is shared out as the launch that follows it is.
        launches = (next(words for words in code[at:] if words[0] == Opcode.LAUNCH) for at in sorted(times))
        tiles[:] = [max(frame.registers[count], 1) if frame.registers[shared] else 1 for *_, count, shared in launches]
        return times

    with (
        mock.patch.object(cpu, "shared_pool", lambda _, *code: pool.shared_pool(1, *code)),
        mock.patch.object(cpu._CpuFrame, "_time_launches", noting_tiles),
    ):
        values = {name: job.feeds[name] for name in job.pinned_values}
        profile = tg.compile(job.source, job.shapes, job.dims, values, threads=threads).profile(job.free_feeds, runs)
    return [
        Kernel(k.kernel, k.layers[0][0] if k.layers else "", k.seconds, 1 if is_numpy(k) else tiles.pop(0))
        for k in profile
    ]


def is_numpy(kernel):
    return kernel.kernel.startswith("numpy ")


def bound(kernels, threads):
    return sum(k.seconds for k in kernels) / sum(k.seconds_on(threads) for k in kernels)


def losses_table(kernels, threads, count):
    """A kernel's loss is its time beyond that of a perfect split, as a share of the whole time on so many threads."""
    whole = sum(k.seconds_on(threads) for k in kernels)
    losses = sorted(((k.seconds_on(threads) - k.seconds / threads, k) for k in kernels), reverse=True)[:count]
    rows = [[k.name, printable(k.layer), milliseconds(k.seconds), k.tiles, f"{loss / whole:.1%}"] for loss, k in losses]
    return markdown_table(["Kernel", "Layer", ">One thread (ms)", ">Tiles", f">Loss on {threads} threads"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=MODELS, help=f"the default is {' '.join(MODELS)}")
    parser.add_argument("--threads", type=positive, default=64, metavar="N", help="the default is 64")
    parser.add_argument("--json", type=Path, metavar="F.json", help="also write the results here")
    parser.add_argument("--runs", type=positive, default=20, metavar="N", help="the default is 20")
    parser.add_argument("--top", type=positive, default=10, metavar="N", help="kernels to list; the default is 10")
    arguments = parser.parse_args()
    most, results = arguments.threads, {}
    counts = [*(2**power for power in range(1, (most - 1).bit_length())), most]
    for name, source in sources(parser, arguments.models).items():
        try:
            results[name] = measure(source, most, arguments.runs)
        except tg.Error as error:
            parser.error(str(error))
        show(f"{printable(name)}\n\n{losses_table(results[name], most, arguments.top)}\n")
    bounds = {name: {count: bound(kernels, count) for count in counts} for name, kernels in results.items()}
    rows = [[printable(name), *(f"{value:.1f}" for value in row.values())] for name, row in bounds.items()]
    show(markdown_table(["Bound on the speed-up", *(f">{count} threads" for count in counts)], rows))
    if arguments.json:
        report = {name: {"bounds": bounds[name], "kernels": [k._asdict() for k in results[name]]} for name in results}
        write(arguments.json, to_json(report))


if __name__ == "__main__":
    sys.exit(main())
