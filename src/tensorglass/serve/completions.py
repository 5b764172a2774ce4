"""OpenAI's routes for chat and for plain completions."""

from __future__ import annotations

import itertools
import json
import time
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any

from starlette.concurrency import run_in_threadpool

from tensorglass.errors import InputError
from tensorglass.generate.generation import Generation
from tensorglass.generate.text_model import TextModel
from tensorglass.serve import openai_requests
from tensorglass.serve.endpoints import Exchange, event_stream
from tensorglass.serve.models import Served

_COMPLETION_TOKENS = 16
_REASONS = {"end": "stop", "stop": "stop", "max_tokens": "length", "context": "length", "tool_calls": "tool_calls"}
_OPENING = {"delta": {"role": "assistant", "content": ""}, "logprobs": None, "finish_reason": None}
_LEAST_LOGPROB = -9999.0
"""JSON has no infinity."""

Entries = Sequence[Mapping[str, Any]]
Describe = Callable[[Generation, str, Entries | None], dict[str, Any]]
"""Writes a choice, given its new text, and the new entries of its logprobs if they were asked for."""


async def chat(exchange: Exchange) -> Any:
    request = openai_requests.Chat.model_validate_json(await exchange.request.body())
    served = exchange.model(request.model)
    most = request.max_completion_tokens or request.max_tokens or served.limits.max_tokens
    choices = await _start(exchange, served, request, [request.conversation()], {"max_tokens": most})

    def describe(choice: Generation, text: str, entries: Entries | None) -> dict[str, Any]:
        message: dict[str, Any] = {"content": text} if request.stream else {"role": "assistant", "content": text}
        if choice.tool_calls:
            message |= {
                "content": text or None,
                "tool_calls": list(itertools.starmap(_call, enumerate(choice.tool_calls))),
            }
        logprobs = None if entries is None else {"content": list(map(_chat_logprobs, entries))}
        return {"delta" if request.stream else "message": message, "logprobs": logprobs}

    kind = "chat.completion.chunk" if request.stream else "chat.completion"
    return await _respond(
        exchange, served, request, choices, _head("chatcmpl", kind, served), describe, request.logprobs
    )


async def complete(exchange: Exchange) -> Any:
    request = openai_requests.Completion.model_validate_json(await exchange.request.body())
    served = exchange.model(request.model)
    own = {"max_tokens": request.max_tokens or _COMPLETION_TOKENS, "logprobs": request.logprobs, "raw": True}
    choices = await _start(exchange, served, request, openai_requests.as_list(request.prompt), own)

    def describe(choice: Generation, text: str, entries: Entries | None) -> dict[str, Any]:
        start = len(choice.text) - len(text)
        return {"text": text, "logprobs": None if entries is None else _plain_logprobs(entries, start)}

    head = _head("cmpl", "text_completion", served)
    return await _respond(exchange, served, request, choices, head, describe, request.logprobs is not None)


def count_tokens(served: Served, choices: Sequence[Generation], n: int = 1) -> dict[str, Any]:
    """Adds them to the metrics, and gives them as OpenAI's `usage`. Each prompt has `n` choices."""
    prompt, cached = sum(x.prompt_length or 0 for x in choices[::n]), sum(x.cached_length for x in choices[::n])
    generated = sum(len(choice.tokens) for choice in choices)
    for kind, count in (("prompt", prompt), ("cached", cached), ("generated", generated)):
        served.metrics.tokens.labels(served.name, kind).inc(count)
    totals = {"prompt_tokens": prompt, "completion_tokens": generated, "total_tokens": prompt + generated}
    return totals | {"prompt_tokens_details": {"cached_tokens": cached}}


async def _start(
    exchange: Exchange,
    served: Served,
    request: openai_requests.Generating,
    prompts: Sequence[Any],
    own: Mapping[str, Any],
) -> list[Generation]:
    model = served.model
    if not isinstance(model, TextModel) or model._takes_audio:
        raise InputError(f"{served.name} does not generate text from a prompt")
    if own["max_tokens"] > served.limits.max_tokens:
        raise InputError(f"max_tokens can be at most {served.limits.max_tokens:,}")
    settings = request.settings(samples=model._files.encoder is None) | dict(own)
    exchange.enter_context(served.slots(len(prompts) * request.n))
    firsts = await run_in_threadpool(lambda: [model.generate(prompt, **settings) for prompt in prompts])
    for first in firsts:
        exchange.callback(first.close)
    return [choice for first in firsts for choice in first.choices]


async def _respond(
    exchange: Exchange,
    served: Served,
    request: openai_requests.Generating,
    choices: Sequence[Generation],
    head: dict[str, Any],
    describe: Describe,
    has_logprobs: bool,
) -> Any:
    sent = [0] * len(choices)

    def entry(position: int, text: str) -> dict[str, Any]:
        choice = choices[position]
        new, sent[position] = choice.logprobs[sent[position] :], len(choice.logprobs)
        reason = choice.finish_reason and _REASONS[choice.finish_reason]
        return {"index": position, **describe(choice, text, new if has_logprobs else None), "finish_reason": reason}

    async def chunks() -> AsyncIterator[dict[str, Any]]:
        for position in range(len(choices)) if isinstance(request, openai_requests.Chat) else ():
            yield head | {"choices": [{"index": position, **_OPENING}]}
        async for position, text in served.worker.pieces(choices):
            yield head | {"choices": [entry(position, text)]}
        usage = count_tokens(served, choices, request.n)
        if request.stream_options.include_usage:
            yield head | {"choices": [], "usage": usage}

    if request.stream:
        return event_stream(exchange, chunks())
    await exchange.while_connected(served.worker.finish(choices))
    entries = [entry(position, choice.text) for position, choice in enumerate(choices)]
    return head | {"choices": entries, "usage": count_tokens(served, choices, request.n)}


def _head(prefix: str, kind: str, served: Served) -> dict[str, Any]:
    return {"id": f"{prefix}-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": served.name}


def _call(position: int, call: Mapping[str, Any]) -> dict[str, Any]:
    function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
    return {"index": position, "id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function}


def _chat_logprobs(entry: Mapping[str, Any]) -> dict[str, Any]:
    """A token that is only a part of a character has no bytes of its own here."""
    text, logprob = entry["text"], max(entry["logprob"], _LEAST_LOGPROB)
    own = {"token": text, "logprob": logprob, "bytes": None if "\ufffd" in text else list(text.encode())}
    return own | ({"top_logprobs": list(map(_chat_logprobs, entry["top"]))} if "top" in entry else {})


def _plain_logprobs(entries: Entries, start: int) -> dict[str, Any]:
    texts = [entry["text"] for entry in entries]
    return {
        "tokens": texts,
        "token_logprobs": [max(entry["logprob"], _LEAST_LOGPROB) for entry in entries],
        "top_logprobs": [
            {x["text"]: max(x["logprob"], _LEAST_LOGPROB) for x in entry["top"][::-1]} for entry in entries
        ],
        "text_offset": list(itertools.accumulate(map(len, texts), initial=start))[:-1],
    }
