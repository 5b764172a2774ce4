"""Every check that needs a GPU, as one table, and then its times. It needs a clone, and the extras `all` and `dev`."""

import argparse
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from zoo import ZOO

import tensorglass as tg
from tensorglass.compare.metrics import worst_difference

TESTS = Path(__file__).parents[1] / "tests"
PYTEST = [sys.executable, "-m", "pytest", "-q", "-m", "slow or not slow"]
AGREEMENT = 1e-4


def tests(arguments):
    def passes(command):
        variables = os.environ | {"TENSORGLASS_TEST_GPU": arguments.device, "PYTHONPATH": str(TESTS)}
        done = subprocess.run(command, cwd=TESTS, env=variables, capture_output=True, text=True)
        if done.returncode:
            print(done.stdout, done.stderr, file=sys.stderr)
        return done.stdout.strip().rpartition("\n")[2], done.returncode == 0

    shared = [*PYTEST, "-n", "auto", "--dist", "worksteal"]
    commands = {
        "Kernels, random graphs and the runtime": [*shared, "gpu"],
        "Scalar functions": [*shared, "cpu/test_scalars.py", "-k", arguments.device],
        "ONNX's node tests": [*shared, "conformance/test_node_tests.py", "-k", "gpu"],
    }
    if sanitizer := shutil.which("compute-sanitizer"):
        sample = sys.executable, "-m", "pytest", "-q", "gpu/test_gpu_kernels.py"
        commands["Kernels under compute-sanitizer"] = [sanitizer, "--error-exitcode", "1", *sample]
    else:
        yield "Kernels under compute-sanitizer", "it is not installed", False
    with ThreadPoolExecutor() as pool:
        for check, outcome in zip(commands, pool.map(passes, commands.values()), strict=True):
            yield check, *outcome


def models(arguments):
    def agreement(model, feeds, expected):
        got = model.run(dict(np.load(feeds)))
        error = worst_difference([got[name] for name in expected], list(expected.values())).relative_l2
        return f"relative L2 error {error:.1e}", error <= AGREEMENT

    for name, *others in (["resnet18"], ["resnet50"], ["bert"], ["minilm", "minilm_short"]):
        on_cpu, on_gpu = (tg.compile(ZOO / f"{name}.onnx", device=device) for device in ("cpu", arguments.device))
        for feeds in (ZOO / f"{inputs}.npz" for inputs in (name, *others)):
            yield f"{feeds.stem} against the CPU", *agreement(on_gpu, feeds, on_cpu.run(dict(np.load(feeds))))
    for folder in arguments.folders:
        model = tg.compile(folder / "model.onnx", device=arguments.device)
        yield folder.name, *agreement(model, folder / "inputs.npz", dict(np.load(folder / "expected.npz")))
    decoders = [tg.TextModel(ZOO / "smollm2.d", device=device) for device in ("cpu", arguments.device)]
    for way, options in {"greedy": {}, "sampled": {"top_k": 40, "top_p": 0.9, "seed": 0}}.items():
        texts = ["".join(x.generate("The capital of France is", raw=True, max_tokens=8, **options)) for x in decoders]
        yield f"Eight {way} tokens of smollm2", repr(texts[1]), texts[0] == texts[1]


def speed(arguments):
    done = subprocess.run([sys.executable, Path(__file__).with_name("gpu_speed.py")], stdout=subprocess.PIPE, text=True)
    yield "Times against torch.compile", "see below", done.returncode == 0
    print(f"\n{done.stdout}")


def main():
    parts = {part.__name__: part for part in (tests, models, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="more models: model.onnx, inputs.npz and expected.npz")
    parser.add_argument("--only", choices=parts, action="append", help="run this part; it may be repeated")
    parser.add_argument("--device", default="cuda")
    arguments, verdicts = parser.parse_args(), []
    print("| Check | Result | |\n| --- | --- | --- |")
    for part in arguments.only or parts:
        try:
            for check, result, passed in parts[part](arguments):
                print(f"| {check} | {result} | {'ok' if passed else 'FAILED'} |", flush=True)
                verdicts.append(passed)
        except tg.Error as error:
            print(f"| {part} | {error} | FAILED |", flush=True)
            verdicts.append(False)
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
