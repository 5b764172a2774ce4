"""The two ways to continue a sequence: by one token after another, and by beam search."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from tensorglass.generate.batcher import Steps
from tensorglass.generate.decoder import Decoding
from tensorglass.generate.rules import Rule
from tensorglass.generate.sampling import Sampler, largest, log_softmax, require_chosen
from tensorglass.ir.dtypes import Array


class Beams(NamedTuple):
    width: int = 1
    length_penalty: float = 1.0
    """A finished sequence's score is its log probability, divided by its length to this power."""
    early_stopping: bool | str = False
    """True ends as soon as `width` have finished. False goes on while a better one is likely, and "never" possible."""


class Search(NamedTuple):
    sampler: Sampler
    beams: Beams
    rules: Sequence[Rule]
    ends: Collection[int]
    most: int

    def run(
        self, decoding: Decoding, take: Callable[[int, Array | None], bool], with_logits: bool = False
    ) -> Steps[None]:
        """`take` gets each token, and `with_logits` those that it was sampled from. It says whether to go on."""
        if self.beams.width > 1:
            for token in (yield from self._best_beam(decoding)):
                take(token, None)
            return
        is_on_device = decoding.decoder.later.samples and not (self.rules or with_logits)
        for _ in range(self.most):
            decoding.sampling = self.sampler.next_settings() if is_on_device else ()
            yield [decoding]
            if is_on_device:
                token, logits = require_chosen(decoding.chosen), None
            else:
                logits = decoding.logits
                token = self.sampler.choose(self._ruled(logits.copy(), decoding) if self.rules else logits)
            if not take(token, logits) or token in self.ends:
                return
            decoding.append([token])

    def _ruled(self, scores: Array, decoding: Decoding) -> Array:
        for rule in self.rules:
            rule(scores, decoding.tokens)
        return scores

    def _best_beam(self, first: Decoding) -> Steps[list[int]]:
        count, penalty, early_stopping = self.beams
        start, running = len(first.tokens), {first: np.float32(0)}
        finished: list[tuple[float, list[int]]] = []
        for length in range(1, self.most + 1):
            yield list(running)
            candidates = []
            for own, total in running.items():
                scores = self._ruled(log_softmax(own.logits), own) + total
                candidates += [(scores[token], own, token) for token in largest(scores, (1 + len(self.ends)) * count)]
            candidates = sorted((c for c in candidates if c[0] > -math.inf), key=lambda candidate: -candidate[0])
            for score, own, token in candidates[:count]:
                if token in self.ends or length == self.most:
                    finished.append((float(score) / length**penalty, [*own.tokens[start:], token]))
            finished = sorted(finished, key=lambda beam: -beam[0])[:count]

            chosen = [candidate for candidate in candidates if candidate[2] not in self.ends][:count]
            if not chosen or length == self.most:
                break
            hoped = chosen[0][0] / (self.most if early_stopping == "never" and penalty > 0 else length) ** penalty
            if len(finished) == count and (early_stopping is True or hoped <= finished[-1][0]):
                break
            parents = [own for _, own, _ in chosen]
            children = [own.copy() if own in parents[place + 1 :] else own for place, own in enumerate(parents)]
            for child, (*_, token) in zip(children, chosen, strict=True):
                child.append([token])
            running = {child: score for child, (score, *_) in zip(children, chosen, strict=True)}
        return finished[0][1] if finished else []
