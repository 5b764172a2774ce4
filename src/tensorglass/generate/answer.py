"""Turns the tokens of one request into pieces of text, as they are chosen."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from typing import Any, Literal, NamedTuple

from tensorglass.generate.sampling import logprobs_of
from tensorglass.generate.tools import ToolCalls
from tensorglass.ir.dtypes import Array
from tensorglass.processors.tokenizer import TextStream

FinishReason = Literal["end", "stop", "max_tokens", "context", "tool_calls"]


class Piece(NamedTuple):
    text: str
    token: int | None = None
    logprobs: dict[str, Any] | None = None


class Answer:
    """The side that the batcher writes. `Generation` is the side that the user reads."""

    def __init__(
        self, stream: TextStream, ends: Collection[int], most: int | None, tools: ToolCalls, logprobs: int | None
    ) -> None:
        self.logprobs = logprobs
        self._stream, self.ends, self.most, self.tools = stream, ends, most, tools
        self.pieces: deque[Piece] = deque()
        self.count = 0
        self.prompt_length: int | None = None
        self.cached_length = 0
        self.finish_reason: FinishReason | None = None
        self.details: dict[str, Any] = {}
        """What only some kinds of model give, such as a recording's language."""
        self.first_token_seconds: float | None = None
        self.later_seconds = self._seconds = 0.0
        self._has_ended, self._timed_from = False, 0

    @property
    def is_over(self) -> bool:
        return self._has_ended or self._stream.stopped or self.count == self.most

    def take(self, token: int, logits: Array | None = None, has_text: bool = True) -> bool:
        """Whether it wants another. It takes nothing once it is over."""
        if not self.is_over:
            self.count, self._has_ended = self.count + 1, token in self.ends
            text = self._stream.add(token) if has_text and not self._has_ended else ""
            logprobs = None
            if self.logprobs is not None and logits is not None:
                logprobs = logprobs_of(logits, token, self.logprobs, self._stream.spell)
            self.pieces.append(Piece(self.tools.before_calls(text), token, logprobs))
        return not self.is_over

    def finish(self) -> None:
        self.pieces.append(Piece(self.tools.before_calls(self._stream.finish()) + self.tools.finish()))
        reasons: dict[FinishReason, object] = {
            "tool_calls": self.tools.calls,
            "stop": self._stream.stopped,
            "end": self._has_ended,
            "max_tokens": self.count == self.most,
            "context": True,
        }
        self.finish_reason = next(reason for reason, holds in reasons.items() if holds)

    def count_time(self, seconds: float) -> None:
        """Of a step that it took part in."""
        if self.first_token_seconds is not None:
            self.later_seconds += seconds
            return
        self._seconds += seconds
        if self.count:
            self.first_token_seconds, self._timed_from = self._seconds, self.count

    @property
    def tokens_per_second(self) -> float | None:
        later = self.count - self._timed_from
        return later / self.later_seconds if later and self.later_seconds else None
