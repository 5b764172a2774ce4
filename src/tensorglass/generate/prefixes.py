"""Keeps the caches of finished requests, for later prompts that begin with the same tokens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tensorglass.generate.decoder import Decoder, Decoding
from tensorglass.ir.dtypes import Array


class Prefixes:
    """Only the batcher's current step may use it."""

    def __init__(self, decoder: Decoder, most_bytes: int) -> None:
        self._decoder, self._most_bytes = decoder, most_bytes if decoder.can_resume else 0
        self._running: dict[Decoding, Array] = {}
        """With the prompt of each."""
        self._idle: dict[Decoding, tuple[Array, int]] = {}
        """With all the tokens that each has read, and its prompt's length. The least recently used comes first."""

    @contextmanager
    def decoding(self, prompt: Sequence[int]) -> Iterator[Decoding]:
        """A sequence for the prompt, in which as little as possible is unread."""
        tokens = np.array(prompt)
        own = self._longest(tokens[:-1]) or Decoding(self._decoder)  # the last token must be read, for its logits
        own.append(prompt[own.length :])
        self._running[own] = tokens
        try:
            yield own
        finally:
            del self._running[own]
            if self._most_bytes and own.length == own.state.length > 0:  # they differ after an interrupt
                self._keep(own, len(prompt))

    def _longest(self, tokens: Array) -> Decoding | None:
        known = {own: prompt[: own.length] for own, prompt in self._running.items() if self._most_bytes}
        known |= {own: read for own, (read, _) in self._idle.items()}
        lengths = {own: _common_length(read, tokens) for own, read in known.items()}
        best = max(reversed(lengths), key=lengths.__getitem__, default=None)
        if best is None or not lengths[best]:
            return None
        # The next turn of a conversation takes over its cache. Any other prompt leaves it for that turn.
        if best in self._idle and lengths[best] >= self._idle[best][1] - 1:
            del self._idle[best]
            best.truncate(lengths[best])
            return best
        return best.copy(lengths[best])

    def _keep(self, own: Decoding, prompt_length: int) -> None:
        self._idle[own] = np.array(own.tokens[: own.length]), prompt_length
        while len(self._idle) > 1 and sum(idle.state._as_caches()._nbytes() for idle in self._idle) > self._most_bytes:
            del self._idle[next(iter(self._idle))]


def _common_length(a: Array, b: Array) -> int:
    length = min(len(a), len(b))
    return int(np.append(a[:length] != b[:length], True).argmax())
