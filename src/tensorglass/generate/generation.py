"""An answer, as its reader sees it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any

from tensorglass.generate.answer import FinishReason
from tensorglass.generate.batcher import Batcher, Task

_ALWAYS = ("text", "tokens", "prompt_length", "finish_reason", "first_token_seconds", "tokens_per_second")
_IF_ANY = ("cached_length", "logprobs", "tool_calls", "language", "segments")


class Generation(Iterator[str]):
    """An iterator over pieces of text, computed when they are asked for. Its attributes describe the run so far."""

    def __init__(self, batcher: Batcher, task: Task) -> None:
        self._batcher, self._task, self._is_started = batcher, task, False
        self._others: list[Generation] = []
        self.tokens: list[int] = []
        """The generated tokens, with the end token if one came."""
        self.text = ""
        self.prompt_length: int | None = None
        self.cached_length = 0
        """How many of the prompt's tokens did not have to be read, because an earlier request began with them."""
        self.finish_reason: FinishReason | None = None
        self.logprobs: list[dict[str, Any]] = []
        self.tool_calls: list[dict[str, Any]] = []
        self.language: str | None = None
        self.segments: list[dict[str, Any]] = []
        weakref.finalize(self, task.cancel)

    def __next__(self) -> str:
        self._start()
        while True:
            self._batcher.wait_for(self._task)
            if text := self._take():
                return text
            if self._task.is_done and not self._task.answer.pieces:
                self._take()  # it may have ended just now
                raise StopIteration

    @property
    def first_token_seconds(self) -> float | None:
        return self._task.answer.first_token_seconds

    @property
    def tokens_per_second(self) -> float | None:
        """The rate after the first token. The time that the caller takes between pieces does not count."""
        return self._task.answer.tokens_per_second

    @property
    def choices(self) -> list[Generation]:
        """The `n` answers to the prompt, of which this is the first."""
        return [self, *self._others]

    def close(self) -> None:
        """Stop early, as dropping it does too. Its place in the batch goes to another request."""
        for choice in self.choices:
            choice._task.cancel()

    def to_json(self) -> dict[str, Any]:
        own = {name: value for name in (*_ALWAYS, *_IF_ANY) if (value := getattr(self, name)) or name in _ALWAYS}
        return own | ({"choices": [own, *(other.to_json() for other in self._others)]} if self._others else {})

    def _start(self, listener: Callable[[], None] | None = None) -> None:
        for choice in self.choices:
            if not choice._is_started:
                choice._is_started, choice._task.listener = True, listener
                self._batcher.add(choice._task)

    def _take(self) -> str:
        """The next text that is ready, if any. After the last, it raises the request's error, once."""
        task, answer, is_done = self._task, self._task.answer, self._task.is_done
        self.prompt_length, self.cached_length = answer.prompt_length, answer.cached_length
        vars(self).update(answer.details)
        while answer.pieces:
            text, token, logprobs = answer.pieces.popleft()
            self.tokens += [] if token is None else [token]
            self.logprobs += [logprobs] if logprobs else []
            if text:
                self.text += text
                return text
        if is_done:
            self.finish_reason, self.tool_calls = answer.finish_reason, answer.tools.calls
            error, task.error = task.error, None
            if error:
                raise error
        return ""
