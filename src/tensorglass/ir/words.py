"""How strings pass through a graph of numbers, and the NumPy steps that work on them.

A tensor of strings is a tensor of int64 *codes* beside a list of *words*, which the codes index. The list is a vector
of bytes: each word in UTF-8, followed by a byte that UTF-8 never uses. A word may be repeated, or unused.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from tensorglass.errors import RunError
from tensorglass.ir.dtypes import Array, DType

END = 0xFF
_END = bytes([END])
_START_OF_TEXT, _END_OF_TEXT = "\x02", "\x03"


def pack(words: Iterable[str]) -> Array:
    return np.frombuffer(_END.join([*map(str.encode, words), b""]), np.uint8)


def unpack(words: Array) -> list[str]:
    return words.tobytes().decode(errors="surrogateescape").split(chr(0xDC00 + END))[:-1]


def table(words: Array) -> Array:
    return np.array(unpack(words), object)


def _texts(codes: Array, words: Array) -> list[str]:
    return list(table(words)[codes.ravel()])


@functools.lru_cache(maxsize=64)
def _positions(keys: bytes) -> dict[str, int]:
    return {key: position for position, key in enumerate(unpack(np.frombuffer(keys, np.uint8)))}


def find_words(words: Array, keys: Array, missing: int) -> list[Array]:
    positions = _positions(keys.tobytes())
    return [np.array([positions.get(word, missing) for word in unpack(words)], np.int64)]


def rank_words(words: Array) -> list[Array]:
    return [np.unique(table(words), return_inverse=True)[1]]


def join_strings(left: Array, right: Array, words: Array) -> list[Array]:
    return [pack(a + b for a, b in zip(_texts(left, words), _texts(right, words), strict=True))]


@functools.lru_cache(maxsize=64)
def regex(pattern: str) -> re.Pattern[str]:
    """In RE2, which ONNX names, the short classes are ASCII. Raises `re.error` for what `re` would read otherwise."""
    if re.search(r"\[:\^?\w+:\]", pattern):
        raise re.error("POSIX classes are not supported")
    has_short_class = re.search(r"\\[bdswBDSW]", pattern)
    return re.compile(pattern.replace("(?u)", ""), re.ASCII if has_short_class else re.NOFLAG)


def match_words(words: Array, pattern: str) -> list[Array]:
    return [np.array([regex(pattern).fullmatch(word) is not None for word in unpack(words)], bool)]


def _recased(text: str, change: Callable[[str], str]) -> str:
    """A character at a time, as C's library does it. So the capital of ß is ß."""
    if text.isascii():
        return change(text)
    return "".join(new[0] if len(new := change(c)) == 1 or change is str.lower else c for c in text)


def normalize_strings(codes: Array, words: Array, stop_words: Array, case: str, is_case_sensitive: bool) -> list[Array]:
    def compared(text: str) -> str:
        return text if is_case_sensitive else _recased(text, str.lower)

    stops = set(map(compared, unpack(stop_words)))
    kept = [text for text in _texts(codes, words) if compared(text) not in stops] or [""]
    changes: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
    return [np.arange(len(kept)), pack(_recased(text, changes[case]) for text in kept)]


def _padded(rows: Sequence[Sequence[str]], shape: Sequence[int], padding: str) -> list[Array]:
    """The codes, the words and the lengths of rows that become a new last axis."""
    lengths = np.array([len(row) for row in rows], np.int64)
    codes = np.zeros((len(rows), lengths.max(initial=0)), np.int64)
    codes[np.arange(codes.shape[1]) < lengths[:, None]] = np.arange(1, lengths.sum() + 1)
    words = pack([padding, *(word for row in rows for word in row)])
    return [codes.reshape(*shape, codes.shape[1]), words, lengths.reshape(shape)]


def split_strings(codes: Array, words: Array, delimiter: str, most: int) -> list[Array]:
    def split(text: str) -> list[str]:
        text = text if delimiter else text.strip(" ")
        if not text or not most:
            return [text] if text else []
        return text.split(delimiter, most) if delimiter else re.split(" +", text, maxsplit=max(most, 0))

    return _padded([split(text) for text in _texts(codes, words)], codes.shape, "")


def _longest_matches(pattern: str, text: str) -> Iterator[tuple[int, int]]:
    """Of the matches at one place, `re` takes the first alternative, and the tokenizer must take the longest."""
    compiled, position = regex(pattern), 0
    while position < len(text) and (found := compiled.search(text, position)):
        start, end = found.span()
        if "|" in pattern:
            end = next((stop for stop in range(len(text), end, -1) if compiled.fullmatch(text, start, stop)), end)
        yield start, end
        position = max(end, start + 1)


def tokenize(
    codes: Array, words: Array, separators: Array, pattern: str, shortest: int, pad: str, mark: bool
) -> list[Array]:
    def between(separator: str, text: str) -> list[str]:
        edges = [0, *(edge for span in _longest_matches(separator, text) for edge in span), len(text)]
        return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]

    def tokens(text: str) -> list[str]:
        found = [text[start:end] for start, end in _longest_matches(pattern, text)] if pattern else [text]
        for separator in unpack(separators):
            found = [part for token in found for part in (between(separator, token) if separator else token)]
        return [token for token in found if len(token) >= shortest]

    rows = [tokens(text) for text in _texts(codes, words)]
    marked = [[_START_OF_TEXT, *row, _END_OF_TEXT] for row in rows] if mark and any(rows) else rows
    return _padded(marked, codes.shape, pad)[:2]


def format_numbers(x: Array, style: str) -> list[Array]:
    if x.dtype.kind != "f":
        return [pack(str(int(number)) for number in x.flat)]
    special = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}
    return [pack(special.get(text := format(number, style), text) for number in x.ravel().tolist())]


def parse_numbers(codes: Array, words: Array, to: str) -> list[Array]:
    dtype = DType.named(to)

    def parse(text: str) -> float:
        try:
            return float(text) if dtype.is_float else int(text if re.fullmatch(r"\s*[-+]?\d+", text) else float(text))
        except (ValueError, OverflowError):
            raise RunError(f"the string {text[:40]!r} can't be cast to a number") from None

    try:
        return [np.array([*map(parse, _texts(codes, words))], dtype.numpy).reshape(codes.shape)]
    except OverflowError:
        raise RunError(f"a string holds a number that does not fit {dtype}") from None


def _murmur3(data: bytes, seed: int) -> int:
    def mixed(word: int, factor: int, turn: int) -> int:
        word = word * factor & 0xFFFFFFFF
        return (word << turn | word >> 32 - turn) & 0xFFFFFFFF

    state = seed & 0xFFFFFFFF
    for start in range(0, len(data), 4):
        state ^= mixed(mixed(int.from_bytes(data[start : start + 4], "little"), 0xCC9E2D51, 15), 0x1B873593, 0)
        state = state if start + 4 > len(data) else (mixed(state, 1, 13) * 5 + 0xE6546B64) & 0xFFFFFFFF
    state ^= len(data)
    state = mixed(state ^ state >> 16, 0x85EBCA6B, 0)
    state = mixed(state ^ state >> 13, 0xC2B2AE35, 0)
    return state ^ state >> 16


def hash_words(words: Array, seed: int) -> list[Array]:
    return [np.array([_murmur3(word.encode(), seed) for word in unpack(words)], np.uint32)]


def hash_numbers(x: Array, seed: int) -> list[Array]:
    return [np.array([_murmur3(number.tobytes(), seed) for number in x.flat], np.uint32).reshape(x.shape)]


@functools.lru_cache(maxsize=16)
def _columns_of_grams(grams: bytes, width: int) -> dict[tuple[int, ...], int]:
    rows = np.frombuffer(grams, np.int64).reshape(-1, width).tolist()
    return {tuple(token for token in gram if token >= 0): column for column, *gram in rows}


def find_ngrams(tokens: Array, grams: Array, shortest: int, skips: int, columns: int) -> list[Array]:
    """The flat place in a matrix of `columns` of each n-gram that occurs in a row of `tokens`.

    A row of `grams` is a column, and then the n-gram, padded with -1.
    """
    known, found = _columns_of_grams(grams.tobytes(), grams.shape[1]), []
    for number, row in enumerate(tokens.tolist()):
        for length in range(shortest, grams.shape[1]):
            for step in range(1, min(skips + 1, len(row)) + 1 if length > 1 else 2):
                occurring = zip(*(row[i * step :] for i in range(length)), strict=False)
                found += [number * columns + known[gram] for gram in occurring if gram in known]
    return [np.array(found, np.int64)]


FUNCTIONS: tuple[Callable[..., list[Array]], ...] = (
    find_ngrams,
    find_words,
    format_numbers,
    hash_numbers,
    hash_words,
    join_strings,
    match_words,
    normalize_strings,
    parse_numbers,
    rank_words,
    split_strings,
    tokenize,
)
