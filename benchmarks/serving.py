"""tensorglass in a server: many threads, many processes, many models. Every output is checked against NumPy.

Each command prints its figures, and fails if they miss its goal. It reads /proc, so it needs Linux.
"""

import argparse
import gc
import multiprocessing
import os
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx.parser
from common import positive

import tensorglass as tg

MEGABYTE = 1 << 20
WIDTH, CHANNELS = 256, 32
HEADER = '<ir_version: 10, opset_import: ["": 21]>'


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def build(text, **weights):
    model = onnx.parser.parse_model(HEADER + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model.SerializeToString()


class Dense:
    """Layers that treat each row alone, so that any run of rows has a known answer."""

    def __init__(self, width=WIDTH, layers=8, rows=512, seed=0):
        weights = {f"w{i}": floats(width, width, seed=seed + i) * (2 / width) ** 0.5 for i in range(layers)}
        steps = " ".join(f"p{i} = MatMul(h{i}, w{i}) h{i + 1} = Relu(p{i})" for i in range(layers))
        text = f"g (float[n, {width}] x) => (float[n, {width}] y) {{ h0 = Identity(x) {steps} y = Tanh(h{layers}) }}"
        self.source, self.x = build(text, **weights), floats(rows, width)
        y = self.x.astype(np.float64)
        for w in weights.values():
            y = np.maximum(y @ w, 0)
        self.y = np.tanh(y).astype(np.float32)

    def sample(self, random):
        first, last = sorted(random.choice(len(self.x) + 1, 2, replace=False))
        return self.x[first:last], self.y[first:last]


class Convolutional:
    """Layers without padding, so that any crop of the image has a known answer."""

    def __init__(self, layers=3, side=96):
        weights = {f"w{i}": floats(CHANNELS, CHANNELS, 3, 3, seed=i) / (4.5 * CHANNELS) ** 0.5 for i in range(layers)}
        steps = " ".join(f"p{i} = Conv(h{i}, w{i}) h{i + 1} = Relu(p{i})" for i in range(layers))
        ports = f"(float[1, {CHANNELS}, h, w] x) => (float[1, {CHANNELS}, a, b] y)"
        self.source = build(f"g {ports} {{ h0 = Identity(x) {steps} y = Tanh(h{layers}) }}", **weights)
        self.x, self.border = floats(1, CHANNELS, side, side), 2 * layers
        y = self.x[0].astype(np.float64)
        for w in weights.values():
            windows = np.lib.stride_tricks.sliding_window_view(y, (3, 3), (1, 2))
            y = np.maximum(np.tensordot(w, windows, ((1, 2, 3), (0, 3, 4))), 0)
        self.y = np.tanh(y[None]).astype(np.float32)

    def sample(self, random):
        (top, bottom), (left, right) = (sorted(random.choice(self.y.shape[-1] + 1, 2, replace=False)) for _ in "hw")
        return self.x[..., top : bottom + self.border, left : right + self.border], self.y[..., top:bottom, left:right]


def call(model, x, y):
    got = model.run({"x": x})["y"]
    if got.shape != y.shape or not np.abs(got - y).max() < 1e-3:
        raise AssertionError(f"a wrong answer for an input of the shape {x.shape}")


def usage():
    return {
        "resident MB": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / MEGABYTE,
        "threads": len(os.listdir("/proc/self/task")),
        "mappings": len(Path("/proc/self/maps").read_text().splitlines()),
        "descriptors": len(os.listdir("/proc/self/fd")),
    }


def show(label, figures):
    print(f"{label:>22}:", ", ".join(f"{value:,.5g} {name}" for name, value in figures.items()), flush=True)
    return figures


def soak(options):
    """Eight threads call two models with changing sizes. Memory must be flat after the first third."""
    served = [(tg.compile(case.source, threads=options.threads), case) for case in (Dense(), Convolutional())]
    stop, calls = threading.Event(), [0] * 8

    def client(number):
        random = np.random.default_rng(number)
        try:
            while not stop.is_set():
                model, case = served[random.integers(2)]
                call(model, *case.sample(random))
                calls[number] += 1
        finally:
            stop.set()

    resident, steps = [], 15
    with ThreadPoolExecutor(len(calls)) as threads:
        clients = [threads.submit(client, number) for number in range(len(calls))]
        try:
            while len(resident) < steps and not stop.wait(options.seconds / steps):
                label = f"{(len(resident) + 1) * options.seconds / steps:.0f} s"
                resident.append(show(label, {"right answers": sum(calls), **usage()})["resident MB"])
        finally:
            stop.set()
        for finished in clients:
            finished.result()
    early, late = max(resident[steps // 3 : 2 * steps // 3]), statistics.median(resident[2 * steps // 3 :])
    print(f"the last third is {late - early:+.1f} MB from the peak of the middle third")
    return late < 1.05 * early


def idle(options):
    """A model that has just run must use under a thousandth of a core."""
    case = Dense()
    model = tg.compile(case.source, threads=options.threads)
    time.sleep(1)  # NumPy's own threads spin too
    call(model, case.x, case.y)
    spent = []
    for seconds in (0.1, options.seconds):
        before = time.process_time()
        time.sleep(seconds)
        spent.append(time.process_time() - before)
    show("processor time", {"ms in the first 0.1 s": 1e3 * spent[0], f"ms in {options.seconds} s more": 1e3 * spent[1]})
    call(model, case.x, case.y)
    return spent[1] < options.seconds / 1000


def serve(source, feeds, threads, seconds, start, results):
    """Each output must have the bits of the first, which the parent checks."""
    model = tg.compile(source, threads=threads)
    first = model.run(feeds)
    start.wait()
    calls, began, spent = 0, time.perf_counter(), time.process_time()
    while time.perf_counter() - began < seconds:
        calls += 1
        if not all(map(np.array_equal, model.run(feeds).values(), first.values())):
            raise AssertionError("an answer changed")
    results.put((calls / (time.perf_counter() - began), (time.process_time() - spent) / calls, first))


def workload(options):
    """A source, its feeds and its outputs. Those of a zoo model are the ones that it gives on one thread."""
    if options.model is None:
        case = Dense(rows=128)
        return case.source, {"x": case.x}, {"y": case.y}
    feeds = dict(np.load(options.model.with_suffix(".npz")))
    return options.model, feeds, tg.compile(options.model, threads=1).run(feeds)


def throughput(work, processes, threads, seconds):
    source, feeds, expected = work
    tg.compile(source, threads=threads)
    context = multiprocessing.get_context("spawn")
    start, results = context.Barrier(processes), context.Queue()
    arguments = (source, feeds, threads, seconds, start, results)
    servers = [context.Process(target=serve, args=arguments, daemon=True) for _ in range(processes)]
    for server in servers:
        server.start()
    rates, costs, answers = zip(*(results.get(timeout=seconds + 120) for _ in servers), strict=True)
    for server, outputs in zip(servers, answers, strict=True):
        server.join()
        for name, y in expected.items():
            np.testing.assert_allclose(outputs[name], y, atol=1e-3 * np.abs(y).max())
    figures = {"calls a second": sum(rates), "processor ms a call": 1e3 * statistics.fmean(costs)}
    return show(f"{processes} x {threads} threads", figures)["calls a second"]


def keeps_up(options, crowds):
    """On two cores, each crowd of (processes, threads) against one process of two threads, before and after."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    work = workload(options)
    before, *rates, after = (throughput(work, *crowd, options.seconds) for crowd in [(1, 2), *crowds, (1, 2)])
    shares = [rate / max(before, after) for rate in rates]
    print("of one process's throughput:", ", ".join(f"{share:.0%}" for share in shares))
    return min(shares) >= 0.7


def processes(options):
    """Four processes of two threads on two cores must keep 70% of the throughput of one."""
    return keeps_up(options, [(4, 2)])


def oversubscribed(options):
    """So must one process with 4, 16 or 64 threads."""
    return keeps_up(options, [(1, 4), (1, 16), (1, 64)])


def churn(options):
    """Compiles, runs and drops distinct models. After the first fifth, each may leave 20 KB and nothing else."""
    marks = []
    with tempfile.TemporaryDirectory() as os.environ["TENSORGLASS_CACHE"]:
        for number in range(1, options.models + 1):
            # Each has kernels and weights of its own. They shrink, so that growth is a leak and not a larger model.
            case = Dense(width=64 + options.models - number, layers=2, rows=64, seed=number)
            call(tg.compile(case.source, threads=options.threads), case.x, case.y)
            if number % max(options.models // 5, 1) == 0:
                gc.collect()
                marks.append(show(f"{number} models", usage()))
    growth = show("growth", {name: marks[-1][name] - marks[0][name] for name in marks[0]})
    is_flat = growth["resident MB"] * MEGABYTE < 20_000 * options.models + 4 * MEGABYTE and growth["mappings"] < 16
    return is_flat and growth["threads"] <= 0 and growth["descriptors"] <= 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for command, seconds in {soak: 300, idle: 5, processes: 10, oversubscribed: 10, churn: None}.items():
        options = commands.add_parser(command.__name__, help=command.__doc__.replace("%", "%%"))
        options.set_defaults(command=command)
        if seconds:
            options.add_argument("--seconds", type=positive, default=seconds, help=f"the default is {seconds}")
        else:
            options.add_argument("--models", type=positive, default=500, help="the default is 500")
        if command in (processes, oversubscribed):
            options.add_argument("--model", type=Path, help="NAME.onnx beside NAME.npz; the default is a small one")
        else:
            options.add_argument("--threads", type=positive, default=2, help="each model's; the default is 2")
    options = parser.parse_args()
    passed = options.command(options)
    print("passed" if passed else "FAILED")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
