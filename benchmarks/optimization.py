"""What `optimize` gains within a budget, measured on samples that it never saw, and beside other tools."""

import argparse
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import positive
from quantization import CALIBRATION_PHOTOS, OTHER_PHOTOS, crops, error, manual, ours, sentences, theirs

import tensorglass as tg
from tensorglass.bench.race import race
from tensorglass.cli.terminal import show
from tensorglass.cli.text import markdown_table, milliseconds
from tensorglass.compare.pinned_model import PinnedModel
from tensorglass.compare.timing import time_calls

SMOLLM2 = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"


def latencies(runs, samples):
    def turn(run):
        return lambda: min(time_calls(lambda: [run(feeds) for feeds in samples], 0.05, least=2)) / len(samples)

    return np.median(race(list(map(turn, runs)), 7), axis=1)


def photos(name, known, unseen):
    return ([{name: x["x"]} for x in crops(*side)] for side in ((CALIBRATION_PHOTOS, known), (OTHER_PHOTOS, unseen)))


def samples_in(source, path):
    return [sample.feeds for sample in PinnedModel(source).samples(path, {}, None, False)]


def within_error(arguments, source, known, unseen, budget):
    path, began = arguments.folder / "m.onnx", time.perf_counter()
    result = tg.optimize(source, path, known, max_error=budget, threads=arguments.threads)
    search, runs = time.perf_counter() - began, [ours(model, arguments.threads) for model in (source, path)]
    expected, (before, after) = list(map(runs[0], unseen)), latencies(runs, unseen[:1])
    errors = [error(run, unseen, expected) for run in (runs[1], theirs(path, arguments.threads))]
    size = result.after.file_bytes / result.before.file_bytes
    header = [">Error", ">In ONNX Runtime", ">Unseen samples", ">Speed-up", ">Size", ">Search (s)"]
    row = [*(f"{x:.3f}" for x in errors), len(unseen), f"{before / after:.2f}", f"{size:.2f}", f"{search:.0f}"]
    show(markdown_table(header, [row]))
    return max(errors) <= budget


def dinov2(arguments):
    """DINOv2-small within an error of 0.05."""
    return within_error(arguments, "hf:facebook/dinov2-small", *photos("pixel_values", 64, 40), 0.05)


def whisper(arguments):
    """whisper-tiny's encoder within 0.1, on synthesised speech. It needs espeak-ng."""
    source, text = "hf:openai/whisper-tiny#encoder", manual()
    for number in range(32):
        voice = ["en-us", "en-gb+f3", "en-us+f2", "en-gb-scotland"][number // 2 % 4]
        words = text[900 * number :][: 100 + 10 * number]
        subprocess.run(["espeak-ng", "-v", voice, "-w", arguments.folder / f"{number}.wav", "--", words], check=True)
    samples = samples_in(source, arguments.folder)
    return within_error(arguments, source, samples[:24], samples[24:], 0.1)


def classifier(arguments):
    """An ONNX classifier at 98% top-1 agreement, beside ONNX Runtime's quantizer and NNCF with accuracy control."""
    import nncf
    import openvino
    from onnxruntime import quantization as q
    from quantization import quantize_with_onnxruntime

    source, threads, folder = str(arguments.model), arguments.threads, arguments.folder
    first, reference = PinnedModel(source).pinned.inputs[0], ours(source, threads)
    texts = arguments.text and samples_in(source, arguments.text)
    known, unseen = (texts[::2], texts[1::2]) if texts else photos(first.name, 128, 150)
    assert reference(known[0]).ndim == 2, "the first output must have a score for each class"
    labels = {id(feeds): reference(feeds).argmax() for feeds in (*known, *unseen)}

    def agreement(run, samples=unseen):
        return np.mean([run(feeds).argmax() == labels[id(feeds)] for feeds in samples])

    def in_openvino(compiled):
        return lambda feeds: compiled(feeds)[0]

    result = tg.optimize(source, folder / "ours.onnx", known, metric="agreement", max_drop=0.02, threads=threads)
    show(*(f"{step.name}: {milliseconds(step.seconds)} ms, drop {step.score.drop:.1%}" for step in result.steps))
    q.quantize_dynamic(
        source, folder / "dynamic.onnx", op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
    )
    quantize_with_onnxruntime(source, folder / "static.onnx", known[:20], "MinMax")
    data, core = nncf.Dataset(known[::2]), openvino.Core()
    control = {
        "validation_dataset": data,
        "validation_fn": lambda compiled, samples: float(agreement(in_openvino(compiled), samples)),
        "max_drop": 0.02,
        "advanced_accuracy_restorer_parameters": nncf.AdvancedAccuracyRestorerParameters(ranking_subset_size=4),
    }
    by_nncf = nncf.quantize if arguments.uncontrolled else partial(nncf.quantize_with_accuracy_control, **control)
    quantized = by_nncf(core.read_model(source), data, model_type=nncf.ModelType.TRANSFORMER)
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    runs = {
        "tensorglass, float32": reference,
        "tensorglass, optimize": ours(folder / "ours.onnx", threads),
        "The same file in ONNX Runtime": theirs(folder / "ours.onnx", threads),
        "ONNX Runtime, dynamic": theirs(folder / "dynamic.onnx", threads),
        "ONNX Runtime, static": theirs(folder / "static.onnx", threads, exact=True),
        "OpenVINO, float32": in_openvino(core.compile_model(source, "CPU", settings)),
        "NNCF on OpenVINO": in_openvino(core.compile_model(quantized, "CPU", settings)),
    }
    times, shares = latencies(runs.values(), unseen[: 8 if texts else 1]), list(map(agreement, runs.values()))
    rows = [[name, f"{share:.1%}", milliseconds(t)] for name, share, t in zip(runs, shares, times, strict=True)]
    show(markdown_table(["Tool", f">Agreement on {len(unseen)}", ">Time (ms)"], rows))
    return shares[1] >= 0.98 and all(
        t > times[1] or share < 0.98 for t, share in zip(times[3:], shares[3:], strict=True)
    )


def smollm2(arguments):
    """SmolLM2-135M within 10% in perplexity, beside llama.cpp's files."""
    path, known, text = arguments.folder / "m.onnx", arguments.folder / "known.txt", manual()
    known.write_text(text[:100_000])
    (unseen := arguments.folder / "unseen.txt").write_text(text[-25_000:])
    tg.optimize(SMOLLM2, arguments.keep or path, known, metric="perplexity", max_drop=0.1, threads=arguments.threads)
    path, texts = arguments.keep or path, [unseen, *arguments.text]

    def perplexity(run, file):
        """Of the second half of each whole window, as llama.cpp has it."""
        logs = []
        for feeds in (x for x in samples_in(SMOLLM2, file) if x["input_ids"].size == 512):
            logits = run(feeds)[0, 256:-1]
            logits = logits - logits.max(1, keepdims=True)
            logs += list(logits[np.arange(255), feeds["input_ids"][0, 257:]] - np.log(np.exp(logits).sum(1)))
        return math.exp(-np.mean(logs))

    def in_llama_cpp(model, file):
        command = [arguments.llama_perplexity, "-m", model, "-f", file, "-c", "512", "-t", str(arguments.threads)]
        printed = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
        return float(re.search(r"PPL = ([\d.]+)", printed)[1])

    runs = {"float32": ours(SMOLLM2, arguments.threads), "optimize": ours(path, arguments.threads)}
    runs["The same file in ONNX Runtime"] = theirs(path, arguments.threads)
    found = {name: [perplexity(run, file) for file in texts] for name, run in runs.items()}
    found |= {model.name: [in_llama_cpp(model, file) for file in texts] for model in arguments.gguf}
    sizes = {"optimize": path} | {model.name: model for model in arguments.gguf}
    rows = [
        [
            name,
            f"{sizes[name].stat().st_size / 1e6:.0f}" if name in sizes else "",
            *(f"{x:.2f} ({x / base - 1:+.1%})" for x, base in zip(own, found["float32"], strict=True)),
        ]
        for name, own in found.items()
    ]
    show(markdown_table(["Model", ">MB", *(f">{file.name}" for file in texts)], rows))
    return found["optimize"][0] <= 1.1 * found["float32"][0] and path.stat().st_size <= 100e6


def splits(arguments):
    """How often MiniLM's budget holds on unseen sentences, over 20 seeded splits."""
    source, pool, path = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx", sentences(), arguments.folder / "m.onnx"
    reference, errors, gains = ours(source, arguments.threads), [], []
    for seed in range(20):
        shuffled = [pool[position] for position in np.random.default_rng(seed).permutation(len(pool))]
        known, unseen = shuffled[:48], shuffled[48:96]
        result = tg.optimize(source, path, known, max_error=arguments.budget, threads=arguments.threads)
        errors.append(error(ours(path, arguments.threads), unseen, map(reference, unseen)))
        gains.append(result.before.seconds / result.after.seconds)
        show(f"seed {seed}: error {errors[-1]:.4f}, speed-up {gains[-1]:.2f}")
    held = sum(found <= arguments.budget for found in errors)
    show(f"the budget held in {held} of 20")
    return held >= 18


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands, added = parser.add_subparsers(required=True), {}
    for run in (dinov2, whisper, classifier, smollm2, splits):
        added[run] = command = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        command.add_argument("--threads", type=positive, default=2, metavar="N", help="the default is 2")
        command.set_defaults(run=run)
    added[classifier].add_argument("model", type=Path, help="it takes one image, or else tokens")
    added[classifier].add_argument("--text", type=Path, metavar="F.txt", help="a sentence on each line")
    added[classifier].add_argument("--uncontrolled", action="store_true", help="leave out NNCF's slow accuracy control")
    added[smollm2].add_argument("--text", type=Path, nargs="*", default=[], help="more texts to measure on")
    added[smollm2].add_argument("--gguf", type=Path, nargs="*", default=[], help="the same model for llama.cpp")
    added[smollm2].add_argument("--llama-perplexity", default="llama-perplexity", help="the path of that program")
    added[smollm2].add_argument("--keep", type=Path, metavar="F.onnx", help="where to keep the result")
    added[splits].add_argument("--budget", type=float, default=0.02, help="the default is 0.02")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        arguments.folder = Path(folder)
        return 0 if arguments.run(arguments) else 1


if __name__ == "__main__":
    sys.exit(main())
