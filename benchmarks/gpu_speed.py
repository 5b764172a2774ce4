"""Times on an NVIDIA GPU: six models against torch.compile, one token of a decoder, and a warm start.

Each case is compiled in a process of its own, side by side with the others. When all are ready, each is timed alone.
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from pathlib import Path

import gpu_models
import numpy as np

import tensorglass as tg
from tensorglass.bench.race import race
from tensorglass.cli.text import markdown_table
from tensorglass.compare.metrics import worst_difference
from tensorglass.compare.timing import time_calls

BATCHES, PROMPTS, NEW_TOKENS = (1, 32), (100, 2000), 128
PEER_MODE = "max-autotune-no-cudagraphs"
OUR_START = (
    "import numpy, tensorglass as tg; tg.compile('m.pt2', device='cuda', math='fp16').run({'x': numpy.load('x.npy')})"
)
PEER_START = f"""import numpy, torch
torch.set_grad_enabled(False)
module = torch.export.load('m.pt2').module().cuda()
torch.compile(module, mode={PEER_MODE!r})(torch.from_numpy(numpy.load('x.npy')).cuda()).cpu()"""


class Turns:
    """Lets no process time anything until all have compiled, and then one at a time."""

    def __init__(self, manager, count):
        self._barrier, self._lock = manager.Barrier(count), manager.Lock()

    def __enter__(self):
        self._barrier.wait()
        self._lock.acquire()

    def __exit__(self, *_):
        self._lock.release()

    def play(self, case, *arguments):
        try:
            return case(self, *arguments)
        except BaseException:
            self._barrier.abort()
            raise


def median_seconds(*calls):
    turns = [lambda call=call: statistics.median(time_calls(call, 0.03, least=5)) for call in calls]
    return [statistics.median(times[1:]) for times in race(turns, rounds=6)]


def use_peer_cache(case):
    """Inductor's table of timings is one file, which processes would overwrite."""
    folder = Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", Path(tempfile.gettempdir(), "inductor")), case)
    os.environ.update(
        TORCHINDUCTOR_CACHE_DIR=str(folder), TORCHINDUCTOR_FREEZING="1", TORCHINDUCTOR_COMPILE_THREADS="3"
    )


def replayed_peer(module, x):
    """A call copies its input to the graph's own, and waits for the result."""
    import torch

    torch.backends.cudnn.benchmark = True
    compiled, own, graph = torch.compile(module, mode=PEER_MODE), x.clone(), torch.cuda.CUDAGraph()
    for _ in range(3):
        compiled(own)
    with torch.cuda.graph(graph):
        y = compiled(own)

    def call():
        own.copy_(x)
        graph.replay()
        torch.cuda.synchronize()
        return y

    return call


def encoder(turns, name, batch):
    """The seconds of the peer, of our untuned kernels and of our tuned ones, and the errors of the first and last."""
    use_peer_cache(f"{name}-{batch}")
    import torch

    torch.set_grad_enabled(False)
    module, x = gpu_models.encoder(name, batch)
    compile = functools.partial(tg.compile, torch.export.export(module, (x,)), device="cuda", math="fp16")
    untuned, x = compile(), x.cuda()
    peer = replayed_peer(deepcopy(module).cuda().to(memory_format=torch.channels_last), x)
    exact = deepcopy(module).cuda().double()(x[:2].double() if x.is_floating_point() else x[:2])

    def alone_while_tuning(phase, done, total):
        if (phase, done) == ("tuning", 0):
            turns.__enter__()
        elif (phase, done) == ("tuning", total):
            turns.__exit__()

    tuned = compile(tune=True, cache=False, progress=alone_while_tuning)
    with turns:
        seconds = median_seconds(peer, lambda: untuned.run({"x": x}), lambda: tuned.run({"x": x}))
    results = peer().cpu().numpy(), *(next(iter(m.run({"x": x}).values())).numpy() for m in (untuned, tuned))
    errors = [worst_difference([y[:2].astype(float)], [exact.cpu().numpy()]).relative_l2 for y in results]
    return *seconds, errors[0], max(errors[1:])


def decoder(turns, bits):
    """The bytes that a token reads, the seconds of a token after each prompt, and the bytes a second of a copy."""
    import torch

    def seconds(words):
        generation = model.generate(" ".join(f"w{n}" for n in range(words)), raw=True, max_tokens=NEW_TOKENS)
        assert "".join(generation)
        return 1 / generation.tokens_per_second

    def copy():
        target.copy_(source)
        torch.cuda.synchronize()

    with tempfile.TemporaryDirectory() as folder:
        nbytes = gpu_models.write_decoder(Path(folder), bits, gpu_models.Llama())
        model = tg.TextModel(folder, device="cuda", math="fp16")
        seconds(1)
    source, target = torch.rand(2, 1 << 29, device="cuda")
    with turns:
        pass  # while the others tune
    with turns:
        times = [statistics.median(seconds(words) for _ in range(3)) for words in PROMPTS]
        return nbytes, times, 2 * source.nbytes / median_seconds(copy)[0]


def warm_start(turns):
    """The seconds from starting Python to BERT's first result, for the peer and for us."""
    use_peer_cache("warm start")
    import torch

    def seconds(code):
        began = time.time()
        ended = subprocess.check_output([sys.executable, "-c", f"{code}\nimport time; print(time.time())"], cwd=folder)
        return float(ended.split()[-1]) - began

    module, x = gpu_models.encoder("bert", 1)
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(torch.export.export(module, (x,)), Path(folder, "m.pt2"))
        np.save(Path(folder, "x.npy"), x.numpy())
        seconds(PEER_START), seconds(OUR_START)
        with turns:
            pass  # while the others tune
        with turns:
            return seconds(PEER_START), seconds(OUR_START)


def encoder_table(results):
    rows = []
    for batch in BATCHES:
        own = {name: result for (name, size), result in results.items() if size == batch}
        for name, (*seconds, peer_error, error) in own.items():
            ratios = (f"{seconds[0] / ours:.2f}" for ours in seconds[1:])
            rows.append(
                [name, batch, *(f"{s * 1e6:,.0f}" for s in seconds), *ratios, f"{peer_error:.0e}", f"{error:.0e}"]
            )
        means = (statistics.geometric_mean(result[0] / result[at] for result in own.values()) for at in (1, 2))
        rows.append(["Geometric mean", batch, "", "", "", *(f"{mean:.2f}" for mean in means), "", ""])
    times = ">torch.compile (µs)", ">Untuned (µs)", ">Tuned (µs)", ">Untuned speed-up", ">Tuned speed-up"
    return markdown_table(["Model", ">Batch", *times, ">Its error", ">Our error"], rows)


def decoder_table(results):
    rows = [
        [
            bits,
            f"{nbytes / 1e9:.2f}",
            words,
            f"{seconds * 1e6:,.0f}",
            f"{nbytes / seconds / rate:.0%} of {rate / 1e9:,.0f} GB/s",
        ]
        for bits, (nbytes, times, rate) in results.items()
        for words, seconds in zip(PROMPTS, times, strict=True)
    ]
    return markdown_table([">Bits", ">Weights (GB)", ">Prompt", ">One token (µs)", ">Bandwidth"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=gpu_models.ENCODERS, help="only this one; may be repeated")
    encoders = [(name, batch) for batch in BATCHES for name in parser.parse_args().model or gpu_models.ENCODERS]
    cases = [*((encoder, *case) for case in encoders), (decoder, 16), (decoder, 4), (warm_start,)]
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(len(cases), spawn) as pool:
        turns = Turns(manager, len(cases))
        futures = [pool.submit(turns.play, *case) for case in cases]
        for error in filter(None, [future.exception() for future in futures]):
            print(repr(error), error.__cause__, file=sys.stderr)
        *times, halves, nibbles, (theirs, ours) = (future.result() for future in futures)
    print(encoder_table(dict(zip(encoders, times, strict=True))), decoder_table({16: halves, 4: nibbles}), sep="\n\n")
    print(f"\nA warm start takes {ours:.2f} s, and torch.compile's {theirs:.1f} s: {theirs / ours:.1f} times as long.")


if __name__ == "__main__":
    main()
