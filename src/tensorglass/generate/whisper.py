"""Whisper's conventions: its opening tokens, its timestamps, and how its window moves along a long recording."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorglass.errors import InputError, ModelError
from tensorglass.generate.answer import Answer
from tensorglass.generate.batcher import Steps
from tensorglass.generate.decoder import Decoding
from tensorglass.generate.rules import Rule
from tensorglass.generate.search import Search
from tensorglass.ir.dtypes import Array
from tensorglass.processors import config
from tensorglass.processors.folder import Folder
from tensorglass.processors.spectrogram import Spectrogram
from tensorglass.processors.tokenizer import Tokenizer

_FRAMES_PER_TIMESTAMP = 2


class Whisper:
    def __init__(self, folder: Folder, tokenizer: Tokenizer) -> None:
        self.spectrogram, self._tokenizer, self._label = Spectrogram(folder), tokenizer, folder.label
        self._start, self._end = self._token("startoftranscript"), self._token("endoftext")
        self._first_time = self._token("notimestamps") + 1
        self._context = config.context_length(folder) or 448
        self._latest_start = int(config.generation_number(folder, "max_initial_timestamp_index") or 50)
        is_multilingual = config.generation_setting(folder, "is_multilingual") is not False
        self._languages = range(self._start + 1, self._token("translate")) if is_multilingual else range(0)

    def opening(self, prompt: object, language: str | None, translate: bool) -> list[int | None]:
        """The decoder's first tokens. None stands for a language that is yet to be detected."""
        if not isinstance(prompt, str | None):
            raise InputError("with audio, a prompt is a text that the recording follows on from")
        before = self._tokenizer.encode(self._tokenizer.escape(f" {prompt.strip()}")) if prompt else []
        before = before and [self._token("startofprev"), *before[1 - self._context // 2 :]]
        if not self._languages:
            if translate or language not in (None, "en"):
                raise InputError(f"{self._label} knows only English")
            return [*before, self._start]
        token, *others = self._tokenizer.encode(f"<|{language}|>") if language else [None]
        if language and (others or token not in self._languages):
            raise InputError(f"the model knows no language {language!r}; give a code such as en or fr")
        return [*before, self._start, token, self._token("translate" if translate else "transcribe")]

    def transcribe(
        self,
        samples: Array,
        opening: list[int | None],
        timestamps: bool,
        listen: Callable[[Array], Decoding],
        search: Callable[..., Search],
        answer: Answer,
    ) -> Steps[None]:
        """A long recording needs timestamps, since each window starts where the last whole segment ended."""
        features, width = self.spectrogram.of(samples), self.spectrogram.frames
        total, position = min(features.shape[1], len(samples) // self.spectrogram.hop), 0
        timestamps |= features.shape[1] > width
        opening = [*opening, *([] if timestamps else [self._first_time - 1])]
        answer.prompt_length, answer.details = len(opening), {"language": "en", "segments": []}
        rules = [self._timestamps_rule(len(opening))] if timestamps else []
        while not answer.is_over:
            window = features[:, position : position + width]
            decoding = listen(np.pad(window, [(0, 0), (0, width - window.shape[1])]))
            yield from self._open(decoding, opening, answer)
            found: list[int] = []

            def take(token: int, logits: Array | None, found: list[int] = found) -> bool:
                found += [] if token == self._end else [token]
                return timestamps or answer.take(token)

            most = self._context - len(opening)
            most = most if timestamps else min(most, answer.most or most)
            yield from search(len(opening), most, [self._end], *rules).run(decoding, take)
            if not timestamps:
                return
            position += self._add_segments(found, position, min(width, total - position), answer)
            if position >= total:
                answer.take(self._end)

    def _open(self, decoding: Decoding, opening: list[int | None], answer: Answer) -> Steps[None]:
        """Fills in the language, for later windows too."""
        if self._languages and opening[place := opening.index(self._start) + 1] is None:
            decoding.append([token for token in opening[:place] if token is not None])
            yield [decoding]
            opening[place] = self._languages[int(decoding.logits[self._languages].argmax())]
        tokens = [token for token in opening if token is not None]
        for token in set(tokens).intersection(self._languages):
            answer.details["language"] = self._tokenizer.decode([token], skip_special_tokens=False).strip("<|>")
        decoding.append(tokens[len(decoding.tokens) :])

    def _add_segments(self, tokens: list[int], position: int, frames: int, answer: Answer) -> int:
        """Gives the frames that they cover. A segment that the window's end cuts off is left to the next window."""
        is_time = [token >= self._first_time for token in tokens]
        ends = [i + 1 for i, pair in enumerate(itertools.pairwise(is_time)) if all(pair)]
        is_whole = is_time[-2:] == [False, True] or not ends
        for start, stop in itertools.pairwise([0, *ends, *([len(tokens)] if is_whole else [])]):
            times = [(token - self._first_time) * _FRAMES_PER_TIMESTAMP for token in tokens[start:stop]]
            first, *later = [time for time in times if time >= 0] or [0]
            last = later[-1] if later else frames
            for token in tokens[start:stop]:
                answer.take(token, has_text=token < self._end)
            text = self._tokenizer.decode([token for token in tokens[start:stop] if token < self._end])
            seconds = [(position + frame) * self.spectrogram.hop / self.spectrogram.rate for frame in (first, last)]
            segment: dict[str, Any] = {
                "start": seconds[0],
                "end": seconds[1],
                "text": text,
                "tokens": tokens[start:stop],
            }
            answer.details["segments"].append(segment)
        return frames if is_whole else last or frames

    def _timestamps_rule(self, start: int) -> Rule:
        """Timestamps open and close each segment, and never go back."""
        first = self._first_time

        def rule(scores: Array, tokens: Sequence[int]) -> None:
            is_time = [token >= first for token in tokens[start:]]
            has_closed = is_time[-2:] == [False, True]
            scores[first - 1] = -np.inf
            if not is_time:
                scores[:first] = scores[first + self._latest_start + 1 :] = -np.inf
            elif has_closed:
                scores[: self._end] = -np.inf
            elif is_time[-1]:
                scores[first:] = -np.inf
            scores[first : max(tokens[start:], default=0) + (not has_closed)] = -np.inf
            if np.logaddexp.reduce(scores[first:]) > scores[:first].max():
                scores[:first] = -np.inf

        return rule

    def _token(self, name: str) -> int:
        if len(tokens := self._tokenizer.encode(f"<|{name}|>")) != 1:
            raise ModelError(f"{self._label}: the tokenizer has no token <|{name}|>, which Whisper needs")
        return tokens[0]
