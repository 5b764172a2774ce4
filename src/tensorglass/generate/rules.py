"""What changes the scores of the next token before it is chosen: penalties, and tokens that are barred or forced."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from tensorglass.ir.dtypes import Array

Rule: TypeAlias = Callable[[Array, Sequence[int]], None]
"""It changes the scores in place. It is also given all the tokens so far, the prompt's too."""


def repetition_penalty(penalty: float) -> Rule:
    def rule(scores: Array, tokens: Sequence[int]) -> None:
        seen = _among(scores, tokens)
        scores[seen] = np.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)

    return rule


def count_penalties(presence: float, frequency: float, start: int) -> Rule:
    def rule(scores: Array, tokens: Sequence[int]) -> None:
        seen, counts = np.unique(_among(scores, tokens[start:]), return_counts=True)
        scores[seen] -= presence + frequency * counts

    return rule


def biased(bias: Mapping[int, float]) -> Rule:
    def rule(scores: Array, tokens: Sequence[int]) -> None:
        known = _among(scores, list(bias))
        scores[known] += [bias[token] for token in known.tolist()]

    return rule


def no_repeated_ngram(size: int) -> Rule:
    def rule(scores: Array, tokens: Sequence[int]) -> None:
        if len(tokens) >= size:
            ngrams = np.lib.stride_tricks.sliding_window_view(tokens, size)
            scores[ngrams[(ngrams[:, :-1] == tokens[len(tokens) - size + 1 :]).all(1), -1]] = -np.inf

    return rule


def barred(barred_tokens: Collection[int], lengths: range | None = None) -> Rule:
    """Always, or only while the sequence has one of these lengths."""

    def rule(scores: Array, tokens: Sequence[int]) -> None:
        if lengths is None or len(tokens) in lengths:
            scores[_among(scores, list(barred_tokens))] = -np.inf

    return rule


def forced(choices: Collection[int], length: int) -> Rule:
    def rule(scores: Array, tokens: Sequence[int]) -> None:
        if len(tokens) == length:
            scores[:] = -np.inf
            scores[_among(scores, list(choices))] = 0

    return rule


def _among(scores: Array, tokens: Sequence[int]) -> Array:
    """A tokenizer or a configuration may name tokens that the model can't predict."""
    named = np.array(tokens, np.int64)
    known: Array = named[(named >= 0) & (named < len(scores))]
    return known
