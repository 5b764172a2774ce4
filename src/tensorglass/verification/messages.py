"""Reads an engine's message, to tell whether a part of a model fails as the whole did."""

from __future__ import annotations

import re
from collections.abc import Collection

_QUOTED = re.compile(r"""(?<!\w)(?:"([^"]*)"|'([^']*)')""")
_BACKTRACE = " Stack backtrace:"
_MAY_BE_CUT = 300


def without_backtrace(message: str) -> str:
    return message.partition(_BACKTRACE)[0]


def quoted_names(message: str) -> set[str]:
    return {double or single for double, single in _QUOTED.findall(message)}


def say_the_same(first: str, second: str, names: Collection[str]) -> bool:
    """Whether they differ only in what cutting changes: numbers, paths, the model's `names`, and where they end."""
    words = (_plain_words(message, names) for message in (first, second))
    return all(a == b for a, b in zip(*words, strict=False))


def _plain_words(message: str, names: Collection[str]) -> list[str]:
    """A long message may have been cut short, perhaps within its last word."""
    tokens = re.split(r"[\s,()\[\]{}]+", _QUOTED.sub(" ", message))
    stripped = (token.strip(".:;") for token in (tokens if len(message) < _MAY_BE_CUT else tokens[:-1]))
    return [token for token in stripped if token.isalpha() and token not in names]
