"""The loop that makes one token after another."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, Literal

from tensorglass.generate.tokenizer import TextStream

FinishReason = Literal["end", "stop", "max_tokens", "context"]
Start = Callable[[], tuple[int, Iterator[int]]]
"""Gives the length of the prompt, and the tokens after it until the context is full."""


class Generation(Iterator[str]):
    """An iterator over pieces of text, each computed when it is asked for. Its attributes describe the run so far."""

    def __init__(
        self,
        start: Start,
        stream: TextStream,
        end_tokens: Collection[int],
        max_tokens: int,
    ) -> None:
        self.tokens: list[int] = []
        """The generated tokens, with the end token if one came."""
        self.text = ""
        self.prompt_length: int | None = None
        self.finish_reason: FinishReason | None = None
        self.first_token_seconds: float | None = None
        self._later_seconds = 0.0
        self._pieces = filter(None, self._run(start, stream, end_tokens, max_tokens))

    def __next__(self) -> str:
        piece = next(self._pieces)
        self.text += piece
        return piece

    @property
    def tokens_per_second(self) -> float | None:
        """The rate after the first token. The time that the caller takes between pieces does not count."""
        return (len(self.tokens) - 1) / self._later_seconds if self._later_seconds else None

    def to_json(self) -> dict[str, Any]:
        names = ("text", "tokens", "prompt_length", "finish_reason", "first_token_seconds", "tokens_per_second")
        return {name: getattr(self, name) for name in names}

    def _run(self, start: Start, stream: TextStream, ends: Collection[int], most: int) -> Iterator[str]:
        reason: FinishReason = "context"
        began = time.perf_counter()
        self.prompt_length, tokens = start()
        for token in tokens:
            self.tokens.append(token)
            piece = "" if token in ends else stream.add(token)
            if self.first_token_seconds is None:
                self.first_token_seconds = time.perf_counter() - began
            else:
                self._later_seconds += time.perf_counter() - began
            yield piece
            if token in ends or len(self.tokens) == most or stream.stopped:
                reason = "end" if token in ends else "max_tokens"
                break
            began = time.perf_counter()
        rest = stream.finish()
        self.finish_reason = "stop" if stream.stopped else reason
        yield rest
