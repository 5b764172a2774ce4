"""MIL text as a stream of tokens. Lines and columns are computed only for an error."""

from __future__ import annotations

import codecs
import itertools
import re
from collections.abc import Callable
from typing import TypeVar

from tensorglass.errors import ModelError

T = TypeVar("T")

_TOKEN = re.compile(
    r"""(?:\s|//[^\r\n]*|/\*(?s:.*?)(?:\*/|\Z))*+
    ( [^\W\d][\w@]*+
    | [-+]?\.?\w(?:[eEpP][-+]|[\w.])*+
    | "(?:[^"\\\r\n]|\\.)*+"?
    | -> | \S | \Z )""",
    re.VERBOSE,
)
_NAME = re.compile(r"\w[\w@]*")
_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"')
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_LINE_END = re.compile(r"\r\n?|\n")
_SHOWN_CHARACTERS = 40
END = ""


def decode_text(content: bytes) -> str:
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8-sig", "replace")


def is_name(token: str) -> bool:
    return _NAME.fullmatch(token) is not None


class TokenStream:
    def __init__(self, text: str) -> None:
        self._text = text
        self.tokens: list[str] = [*_TOKEN.findall(text), END]
        self.position = 0

    @property
    def next(self) -> str:
        return self.tokens[self.position]

    @property
    def after_next(self) -> str:
        return self.tokens[self.position + 1]

    def accept(self, token: str) -> bool:
        found = self.tokens[self.position] == token
        self.position += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(repr(token))

    def take(self, what: str, convert: Callable[[str], T]) -> T:
        """`convert` raises a ValueError or a KeyError for a token of another kind."""
        try:
            value = convert(self.next)
        except (KeyError, OverflowError, ValueError):
            raise self.unexpected(what) from None
        self.position += 1
        return value

    def name(self, what: str = "a name") -> str:
        if not is_name(self.next):
            raise self.unexpected(what)
        return self.take(what, str)

    def string(self) -> str:
        return self.take("a string in double quotes", _unquote)

    def listed(self, opening: str, item: Callable[[], T], closing: str) -> list[T]:
        self.expect(opening)
        items = []
        while not self.accept(closing):
            items.append(item())
            if self.next != closing and not self.accept(","):
                raise self.unexpected(f"',' or {closing!r}")
        return items

    def unexpected(self, wanted: str) -> ModelError:
        found = repr(self.next[:_SHOWN_CHARACTERS]) if self.next else "the end of the file"
        return self.error(f"expected {wanted}, but found {found}", self.position)

    def error(self, message: str, position: int) -> ModelError:
        match = next(itertools.islice(_TOKEN.finditer(self._text), position, None))
        lines = _LINE_END.split(self._text[: match.start(1)])
        return ModelError(f"line {len(lines)}, column {len(lines[-1]) + 1}: {message}")


def _unquote(token: str) -> str:
    match = _STRING.fullmatch(token)
    if not match:
        raise ValueError
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), match[1])
