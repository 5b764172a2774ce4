"""Checks and times batched generation, embeddings and the HTTP server, and prints Markdown tables."""

import argparse
import asyncio
import base64
import functools
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import clients
import numpy as np
from clients import MINILM, in_parallel, question, sentences
from common import positive
from generation import finished, folder, timed

import tensorglass as tg
from tensorglass.cli.terminal import show
from tensorglass.cli.text import markdown_table, milliseconds

SUBJECTS = ["a lighthouse keeper", "a lost dog", "two rival bakers", "an old robot", "a mountain village", "a pirate"]
ANSWER_TOKENS, HISTORY_TOKENS = 128, 850


def same(arguments):
    """Do 50 mixed requests, batched and reusing prefixes, give the tokens that each gives alone and afresh?"""
    draw, texts, requests = random.Random(0), sentences(200), []
    for _ in range(50):
        start = draw.choice([0, 0, 20, 40])
        settings = draw.choice([{}, {}, {"temperature": 0.8, "seed": draw.randrange(99)}, {"stop": "."}])
        prompt = " ".join(texts[start : start + draw.choice([1, 2, 5, 16])])
        requests.append({"prompt": prompt, "max_tokens": draw.randint(1, 60), **settings})
    lone, shared = (tg.TextModel(folder("smollm2"), threads=arguments.threads, cache_bytes=n) for n in (0, None))
    expected = [finished(lone.generate(**request)).tokens for request in requests]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda request: finished(shared.generate(**request)), requests))
    equal = sum(answer.tokens == tokens for answer, tokens in zip(answers, expected, strict=True))
    reused = sum(answer.cached_length for answer in answers) / sum(answer.prompt_length for answer in answers)
    show(markdown_table([">Same", ">Of", ">Prompt tokens reused"], [[equal, len(requests), f"{reused:.0%}"]]))
    return equal == len(requests)


def chats(arguments):
    """Total tokens a second for one client and for eight, and a second turn's time, beside llama.cpp's server."""
    threads, stories = ["--threads", arguments.threads], iter(range(10**6))
    with ExitStack() as servers:
        addresses = {"tensorglass": servers.enter_context(clients.ours(folder("smollm2_int4"), *threads))[0]}
        if arguments.gguf:
            command = [arguments.llama_server, "-m", arguments.gguf, *threads, "--parallel", 8, "--ctx-size", 8 * 1024]
            addresses["llama.cpp"] = servers.enter_context(clients.running(*command))[0]

        def rate(address, count):
            prompts = (f"Tell me long story number {next(stories)}, about {SUBJECTS[n % 6]}." for n in range(2 * count))
            seconds, answers = in_parallel(address, count, [question(x, ANSWER_TOKENS) for x in prompts], clients.chat)
            return sum(usage["completion_tokens"] for _, usage, _ in answers) / seconds

        def turns(address):
            body = question(f"{next(stories)} {history()} Summarise that.", 20)
            ((text, _, first),) = in_parallel(address, 1, [body], clients.chat)[1]
            body["messages"] += [
                {"role": "assistant", "content": text},
                {"role": "user", "content": "Make it shorter."},
            ]
            return first, in_parallel(address, 1, [body], clients.chat)[1][0][2]

        rounds = [[[rate(x, 1), rate(x, 8), *turns(x)] for x in addresses.values()] for _ in range(arguments.rounds)]
    medians = np.median(rounds, axis=0)
    rows = [
        [name, f"{x[0]:.0f}", f"{x[1]:.0f}", *map(milliseconds, x[2:])]
        for name, x in zip(addresses, medians, strict=True)
    ]
    show(markdown_table(["Server", ">One client", ">Eight clients", ">First turn (ms)", ">Second turn (ms)"], rows))
    one, eight, first, second = medians[0]
    return eight >= 2 * one and second <= first / 10 and all(eight >= 1.1 * medians[1:, 1])


@functools.cache
def history():
    tokenizer = tg.TextModel(folder("smollm2_int4"))._tokenizer
    return tokenizer.decode(tokenizer.encode(" ".join(sentences(100)))[: HISTORY_TOKENS - 37])


def embeddings(arguments):
    """Sentences a second with MiniLM, beside sentence-transformers, and over HTTP from 32 clients."""
    import sentence_transformers
    import torch

    torch.set_num_threads(arguments.threads)
    texts, embedder = sentences(1000), tg.Embedder(f"hf:{MINILM}", threads=arguments.threads)
    theirs = sentence_transformers.SentenceTransformer(MINILM, device="cpu")
    with clients.ours(f"hf:{MINILM}", "--threads", arguments.threads) as (address, _):

        def over_http(texts):
            bodies = [{"input": text, "encoding_format": "base64"} for text in texts]
            return [
                np.frombuffer(base64.b64decode(x), "<f4") for x in in_parallel(address, 32, bodies, clients.embed)[1]
            ]

        ways = {"sentence-transformers": theirs.encode, "tg.Embedder": embedder.embed, "32 clients": over_http}
        rounds = [[timed(way, texts) for way in ways.values()] for _ in range(arguments.rounds)]
    rates = len(texts) / np.median([[seconds for seconds, _ in runs] for runs in rounds], axis=0)
    errors = [np.abs(vectors - rounds[0][0][1]).max() for _, vectors in rounds[0]]
    rows = [[way, f"{x:.0f}", f"{x / rates[0]:.2f}", f"{e:.0e}"] for way, x, e in zip(ways, rates, errors, strict=True)]
    show(markdown_table([f"{len(texts)} sentences", ">Each second", ">Speed-up", ">Largest difference"], rows))
    return rates[1] >= 1.4 * rates[0] and rates[2] >= 0.6 * rates[1] and max(errors) <= 1e-4


def seq2seq(arguments):
    """t5-small and whisper-tiny, greedy and with four beams, beside optimum on ONNX Runtime."""
    jobs = {
        "google-t5/t5-small": {"prompt": f"translate English to German: {' '.join(sentences(2))}"},
        "openai/whisper-tiny": {"audio": str(arguments.audio)},
    }
    rows, has_won = [], True
    for name, job in jobs.items():
        model = tg.TextModel(f"hf:{name}", threads=arguments.threads)
        command = [arguments.optimum_python, Path(__file__).with_name("optimum_speed.py"), name, str(arguments.threads)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

            def ours(request, model=model):
                return finished(model.generate(**request)).text

            def theirs(request, peer=peer):
                print(json.dumps(request), file=peer.stdin, flush=True)
                return json.loads(peer.stdout.readline())

            for beams in (1, 4):
                request = job | {"beams": beams, "max_tokens": 128}
                is_same = ours(request) == theirs(request)
                rounds = [[timed(way, request)[0] for way in (ours, theirs)] for _ in range(3 * arguments.rounds)]
                own, other = np.median(rounds, axis=0)
                rows.append([name, beams, milliseconds(own), milliseconds(other), f"{other / own:.2f}", is_same])
                has_won &= is_same and other >= 1.3 * own
    show(markdown_table(["Model", ">Beams", ">tensorglass (ms)", ">optimum (ms)", ">Speed-up", "Same text"], rows))
    return has_won


def overload(arguments):
    """Twice the server's capacity, with bad requests and clients that leave. Are all answers right, and memory flat?"""
    texts, draw, outcomes, memory = sentences(60), random.Random(0), Counter(), []
    models = [f"chat={folder('smollm2')}", f"vectors=hf:{MINILM}", "--max-queue", 16, "--max-body-bytes", 10**6]
    good = [(clients.chat, question(text, 16) | {"model": "chat"}) for text in texts]
    good += [(clients.embed, {"model": "vectors", "input": text}) for text in texts]
    bad = [b"{", b"\xff" * 99, b" " * 2 * 10**6, *(json.dumps(good[0][1] | x).encode() for x in _BAD_CHANGES)]

    async def ask(session, request):
        answer = await request[0](session, request[1])
        return answer[0] if request[0] is clients.chat else np.array(answer)

    async def one(session):
        number, kind = draw.randrange(len(good)), draw.choices(["good", "bad", "leaves"], [8, 1, 1])[0]
        try:
            if kind == "bad":
                async with session.post("/v1/chat/completions", data=draw.choice(bad)) as response:
                    is_clear = response.status in (400, 413, 429) and (await response.json())["error"]["message"]
                    return f"refused with {response.status}" if is_clear else "WRONG"
            answer = await asyncio.wait_for(ask(session, good[number]), draw.random() / 2 if kind == "leaves" else 120)
            is_right = (
                answer == expected[number]
                if isinstance(answer, str)
                else np.allclose(answer, expected[number], atol=1e-5)
            )
            return "right" if is_right else "WRONG"
        except aiohttp.ClientResponseError as error:
            return "refused with 429" if error.status == 429 else "WRONG"
        except TimeoutError:
            return "left" if kind == "leaves" else "WRONG"

    async def flood():
        async with aiohttp.ClientSession(address, connector=aiohttp.TCPConnector(limit=0)) as session:
            tasks, began = [], time.monotonic()
            while (now := time.monotonic() - began) < arguments.seconds:
                tasks.append(asyncio.ensure_future(one(session)))
                if now >= len(memory):
                    memory.append(int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * 4096 / 1e6)
                await asyncio.sleep(len(tasks) * 0.8 / (2 * capacity) - now)
            outcomes.update(await asyncio.gather(*tasks))

    with clients.ours(*models, "--threads", arguments.threads) as (address, process):
        expected = in_parallel(address, 1, good, ask)[1]
        capacity = len(good) / in_parallel(address, 16, draw.sample(good, len(good)), ask)[0]
        asyncio.run(flood())
    fifths = [statistics.median(part) for part in np.array_split(memory, 5)]
    show(
        f"capacity: {capacity:.1f} requests a second",
        markdown_table(["Outcome", ">Requests"], sorted(outcomes.items())),
    )
    show(f"resident MB in each fifth of the run: {', '.join(f'{x:.0f}' for x in fifths)}")
    return "WRONG" not in outcomes and fifths[-1] <= 1.03 * fifths[1]


_BAD_CHANGES = [{"max_tokens": 10**9}, {"messages": []}, {"temperature": "hot"}, question("a " * 20_000, 1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands, added = parser.add_subparsers(required=True), {}
    for run in (same, chats, embeddings, seq2seq, overload):
        added[run] = command = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        command.add_argument("--threads", type=positive, default=2, metavar="N", help="the default is 2")
        command.add_argument("--rounds", type=positive, default=3, metavar="N", help="the default is 3")
        command.set_defaults(run=run)
    added[chats].add_argument("--gguf", type=Path, help="the same model for llama.cpp")
    added[chats].add_argument("--llama-server", default="llama-server", help="the path of that program")
    added[seq2seq].add_argument("audio", type=Path, help="a recording of up to 30 seconds")
    added[seq2seq].add_argument("--optimum-python", default=sys.executable, help="a Python that has optimum-onnx")
    added[overload].add_argument("--seconds", type=positive, default=300, metavar="N", help="the default is 300")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        return 0 if arguments.run(arguments) else 1
    except (tg.Error, OSError, aiohttp.ClientError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
