"""Checks and times text generation on the zoo's decoders, and prints Markdown tables."""

import argparse
import json
import operator
import os
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
from common import positive, sources
from zoo import ZOO

import tensorglass as tg
from tensorglass.cli.terminal import show
from tensorglass.cli.text import markdown_table, milliseconds
from tensorglass.engine import loader
from tensorglass.engine.devices import open_device
from tensorglass.generate.decoder import Decoder, Decoding
from tensorglass.generate.sampling import Sampler
from tensorglass.processors.folder import Folder
from tensorglass.processors.preprocessing import Preprocessor
from tensorglass.runtime.executable import timing_kernels

STORY, STORY_TOKENS = "Tell me a long story about a lighthouse keeper.", 128
CONTEXTS, CONTEXT_STEPS = (100, 2000), 24
MOST_LOGIT_ERROR = 1e-3


def folder(name):
    return ZOO / f"{name}.d"


def finished(generation):
    list(generation)
    return generation


@contextmanager
def spying(owner, name):
    """A mock that records the calls of a function, which still does its work."""
    with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as spy:
        yield spy


def tokens(arguments):
    """Are the greedy tokens those of transformers?"""
    expected, rows = json.loads((folder("smollm2_plain") / "expected.json").read_text()), []
    for name in arguments.models:
        model = tg.TextModel(folder(name), threads=arguments.threads)
        for prompt, theirs in expected.items():
            ours = finished(model.generate(prompt, max_tokens=len(theirs))).tokens
            rows.append([name, prompt, sum(map(operator.eq, ours, theirs)), len(theirs)])
    show(markdown_table(["Model", "Prompt", ">Same tokens", ">Of"], rows))
    return all(same == total for *_, same, total in rows)


def speed(arguments):
    """Tokens per second beside onnxruntime-genai, and llama.cpp if there is a GGUF file."""
    (name,), threads = arguments.models, arguments.threads
    model = tg.TextModel(folder(name), threads=threads)
    prompt_length = finished(model.generate(STORY, max_tokens=8)).prompt_length

    def child(*command):
        return json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)

    genai = [arguments.genai_python, Path(__file__).with_name("genai_speed.py"), folder(name), STORY]
    engines = {
        "tensorglass": lambda: finished(model.generate(STORY, max_tokens=STORY_TOKENS)).tokens_per_second,
        "onnxruntime-genai": lambda: child(*genai, STORY_TOKENS, threads),
    }
    if arguments.gguf:
        sizes = ["-p", 0, "-d", prompt_length, "-n", STORY_TOKENS, "-t", threads, "-r", 1]
        llama = [arguments.llama_bench, "-m", arguments.gguf, *sizes, "-o", "json"]
        engines["llama.cpp"] = lambda: child(*llama)[0]["avg_ts"]
    rounds = np.array([[measure() for measure in engines.values()] for _ in range(arguments.rounds)])
    rates = np.median(rounds, axis=0)
    rows = [
        [engine, f"{rate:.1f}", f"{each.min():.1f} to {each.max():.1f}", f"{rates[0] / rate:.2f}"]
        for engine, rate, each in zip(engines, rates, rounds.T, strict=True)
    ]
    show(markdown_table(["Engine", ">Tokens per second", ">Range", ">Our speed-up"], rows))
    return True


def context(arguments):
    """The time per token in a short context and a long one, with attention's part of it."""
    rows = []
    for name in arguments.models:
        files = Folder(folder(name))
        decoder = Decoder(files, files.decoder(), open_device("cpu", arguments.threads), None)
        decoding = Decoding(decoder)

        def extend(tokens, decoder=decoder, decoding=decoding):
            decoding.append(tokens)
            while not decoding.is_read:
                assert not decoder.read({decoding: decoding.next_count(256)})

        for length in CONTEXTS:
            with spying(loader, "load") as compilations:
                extend(range(1000, 1000 + length - decoding.length))
                seconds = statistics.median(timed(extend, [1000])[0] for _ in range(CONTEXT_STEPS))
            with timing_kernels() as kernels:
                for _ in range(CONTEXT_STEPS):
                    extend([1000])
            share = sum(k.seconds for k in kernels if "attention" in k.kernel) / sum(k.seconds for k in kernels)
            times = map(milliseconds, (seconds, seconds * share, seconds * (1 - share)))
            rows.append([name, length, *times, f"{share:.0%}", compilations.call_count])
    header = [">Context", ">Token (ms)", ">Attention (ms)", ">Rest (ms)", ">Attention's share", ">Recompilations"]
    show(markdown_table(["Model", *header], rows))
    return not any(row[-1] for row in rows)


def timed(function, *arguments):
    began = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - began, result


class OnnxRuntimeVlm:
    """The same three files, in the loop that ONNX Runtime's users write."""

    def __init__(self, files, threads):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # each session has its own threads
        paths = files.part("vision_encoder"), files.part("embed_tokens"), files.decoder().with_past
        self.encoder, self.embedder, self.decoder = (onnxruntime.InferenceSession(path, options) for path in paths)

    def embed(self, ids):
        return self.embedder.run(None, {"input_ids": np.array([ids])})[0]

    def steps(self, pixels, before, after):
        """Each token's logits."""
        (features,) = self.encoder.run(None, {"pixel_values": pixels})
        rows, length = np.concatenate([self.embed(before), features, self.embed(after)], axis=1), 0
        pasts = {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), "f") for x in self.decoder.get_inputs()[3:]}
        while True:
            positions = np.arange(length, length := length + rows.shape[1])[None]
            feeds = {"inputs_embeds": rows, "attention_mask": np.ones((1, length), "i8"), "position_ids": positions}
            logits, *presents = self.decoder.run(None, feeds | pasts)
            yield logits[0, -1]
            rows, pasts = self.embed([logits[0, -1].argmax()]), dict(zip(pasts, presents, strict=True))


def fastvlm(arguments):
    """FastVLM's logits at each step against those of transformers, and its times beside ONNX Runtime's."""
    path = folder(*arguments.models)
    files, model = Folder(path), tg.TextModel(path, threads=arguments.threads)
    peer, preprocessor = OnnxRuntimeVlm(files, arguments.threads), Preprocessor(files.json("preprocessor_config.json"))

    def ours(image, prompt, count):
        with spying(Sampler, "choose") as choices:
            run = finished(model.generate(prompt, image=image, max_tokens=count))
        return [call.args[1] for call in choices.call_args_list], run.first_token_seconds, 1 / run.tokens_per_second

    def theirs(image, prompt, count):
        steps = peer.steps(preprocessor.read(image), [1], [*(int(word[1:]) for word in prompt.split()), 2, 3])
        seconds, logits = zip(*(timed(next, steps) for _ in range(count)), strict=True)
        return logits, seconds[0], statistics.mean(seconds[1:])

    def distance(logits, reference):
        return (np.linalg.norm(logits - reference, axis=1) / np.linalg.norm(reference, axis=1)).max()

    images = sorted(path.glob("image*.png"))
    stored, rows, errors = [np.load(image.with_suffix(".npz")) for image in images], [], {}
    for engine, generate in (("tensorglass", ours), ("onnxruntime", theirs)):
        pairs = zip(images, stored, strict=True)
        runs = [generate(image, str(expected["prompt"]), len(expected["logits"])) for image, expected in pairs]
        errors[engine] = np.max([distance(run[0], x["logits"]) for run, x in zip(runs, stored, strict=True)])
        other = distance(runs[0][0][:1], stored[1]["logits"][:1])
        rows.append([engine, *map(milliseconds, runs[-1][1:]), f"{errors[engine]:.0e}", f"{other:.0e}"])
    header = ["Engine", ">First token (ms)", ">Later token (ms)", ">Worst relative L2", ">From the other image's"]
    show(markdown_table(header, rows))
    return errors["tensorglass"] < MOST_LOGIT_ERROR


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)

    def add(run, models, count):
        command = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        command.add_argument("--models", nargs=count, default=models, help=f"the default is {' '.join(models)}")
        command.add_argument("--threads", type=positive, default=2, metavar="N", help="the default is 2")
        command.set_defaults(run=run)
        return command

    add(tokens, ["smollm2", "smollm2_plain"], "+")
    add(context, ["smollm2", "smollm2_int4", "smollm2_plain"], "+")
    add(fastvlm, ["fastvlm"], 1)
    race = add(speed, ["smollm2_int4"], 1)
    race.add_argument("--rounds", type=positive, default=3, metavar="N", help="the default is 3")
    race.add_argument("--genai-python", default=sys.executable, help="a Python that has onnxruntime-genai")
    race.add_argument("--gguf", type=Path, help="the same model for llama.cpp")
    race.add_argument("--llama-bench", default="llama-bench", help="the path of that program")
    arguments = parser.parse_args()
    sources(parser, [*arguments.models, *(["smollm2_plain"] if arguments.run is tokens else [])])
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        return 0 if arguments.run(arguments) else 1
    except (tg.Error, OSError, subprocess.CalledProcessError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
