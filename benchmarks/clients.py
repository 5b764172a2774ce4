"""What the benchmarks of the HTTP server share: servers on the loopback, clients, and real text."""

import asyncio
import json
import re
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pydoc_data.topics import topics

import aiohttp

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def sentences(count):
    """From Python's own language reference."""
    text = " ".join(" ".join(topics.values()).split())
    return list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][\w ,()-]{30,300}\.", text)))[:count]


@contextmanager
def running(*command):
    """Gives the server's address and its process, once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments, address = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)], f"http://127.0.0.1:{port}"
    quiet = None if command[0] == sys.executable else subprocess.DEVNULL
    with subprocess.Popen(arguments, stdout=quiet, stderr=quiet) as process:
        try:
            while process.poll() is None and not _is_ready(address):
                time.sleep(0.2)
            yield address, process
        finally:
            process.terminate()


def ours(*arguments):
    return running(sys.executable, "-m", "tensorglass", "serve", *arguments)


def _is_ready(address):
    with suppress(OSError), urllib.request.urlopen(f"{address}/health"):
        return True


def in_parallel(address, clients, bodies, ask):
    """The seconds that so many clients take to send all the bodies, and the result of `ask` for each."""
    pending, results = iter(enumerate(bodies)), [None] * len(bodies)

    async def client(session):
        for position, body in pending:
            results[position] = await ask(session, body)

    async def all_clients():
        # llama.cpp's server drops a connection after a stream, without saying so.
        async with aiohttp.ClientSession(address, connector=aiohttp.TCPConnector(force_close=ask is chat)) as session:
            await asyncio.gather(*(client(session) for _ in range(clients)))

    began = time.perf_counter()
    asyncio.run(all_clients())
    return time.perf_counter() - began, results


async def chat(session, body):
    """The text, the usage, and the seconds until the first text."""
    began, first, text, usage = time.perf_counter(), None, "", None
    streamed = body | {"stream": True, "stream_options": {"include_usage": True}}
    async with session.post("/v1/chat/completions", json=streamed, raise_for_status=True) as response:
        async for line in response.content:
            if line.startswith(b"data: {"):
                chunk = json.loads(line[6:])
                text += "".join(choice["delta"].get("content") or "" for choice in chunk["choices"])
                first, usage = first or (text and time.perf_counter() - began), chunk.get("usage") or usage
    return text, usage, first


async def embed(session, body):
    async with session.post("/v1/embeddings", json=body, raise_for_status=True) as response:
        return (await response.json())["data"][0]["embedding"]


def question(text, tokens):
    return {"messages": [{"role": "user", "content": text}], "max_tokens": tokens, "temperature": 0}
