"""Operators on strings."""

from __future__ import annotations

import re

import numpy as np

from tensorglass.errors import UnsupportedError
from tensorglass.formats.composite import lookups, strings
from tensorglass.formats.composite.strings import Strings
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import contributed, operator
from tensorglass.ir import build as tb
from tensorglass.ir import dims, words
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import TensorType, expect

_PATTERNS = "Python's `re` matches the pattern. RE2's `\\p{...}`, `\\Q...\\E` and `[[:alpha:]]` are refused."


def _checked(pattern: str) -> str:
    try:
        words.regex(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise UnsupportedError(f"the pattern {pattern[:80]!r} can't be used: {error}") from None
    return pattern


@operator("StringConcat", numpy_step=True)
def string_concat(node: OnnxCall) -> Strings:
    codes, packed = strings.with_shared_words([node.strings(0), node.strings(1)])
    shape = tb.broadcast_shape(codes[0].shape, codes[1].shape)
    return strings.one_word_each("join_strings", [*(tb.broadcast_to(x, shape) for x in codes), packed], shape)


@operator("RegexFullMatch", numpy_step=True, note=_PATTERNS)
def regex_full_match(node: OnnxCall) -> Value:
    return strings.of_each_word("match_words", node.strings(0), DType.BOOL, pattern=_checked(node.text("pattern", "")))


@operator("StringNormalizer", numpy_step=True, note="`locale` is ignored: Unicode's own case mapping is used.")
def string_normalizer(node: OnnxCall) -> Strings:
    x, count, size = node.strings(0), tb.fresh_symbol(), tb.fresh_symbol()
    expect(x.tensor.rank in (1, 2), f"the input must have one axis or two, not {x.tensor.rank}")
    outer = (1,) * (x.tensor.rank - 1)
    codes, packed = tb.host(
        "normalize_strings",
        [tb.assume_shape(x.tensor, (*outer, x.tensor.shape[-1])), x.words, _words(node, "stopwords")],
        [TensorType(DType.I64, (count,)), TensorType(DType.U8, (size,))],
        [count, size],
        case=node.choice("case_change_action", "NONE", "LOWER", "UPPER"),
        is_case_sensitive=node.flag("is_case_sensitive"),
    )
    return Strings(tb.reshape(codes, (*outer, count)), packed)


def _words(node: OnnxCall, name: str) -> Value:
    return tb.constant(words.pack(node.texts(name, ())))


@operator("StringSplit", numpy_step=True)
def string_split(node: OnnxCall) -> tuple[Strings, Value]:
    x, count, size = node.strings(0), tb.fresh_symbol(), tb.fresh_symbol()
    codes, packed, lengths = tb.host(
        "split_strings",
        [x.tensor, x.words],
        [TensorType(DType.I64, (*x.tensor.shape, count)), TensorType(DType.U8, (size,)), x.tensor.type],
        [count, size],
        delimiter=node.text("delimiter", ""),
        most=node.integer("maxsplit", -1),
    )
    return Strings(codes, packed), lengths


@contributed("Tokenizer", numpy_step=True, note=_PATTERNS)
def tokenizer(node: OnnxCall) -> Strings:
    x, count, size = node.strings(0), tb.fresh_symbol(), tb.fresh_symbol()
    separators, pattern = [*map(_checked, node.texts("separators", ()))], _checked(node.text("tokenexp", ""))
    expect(bool(separators or pattern), "it needs separators or a tokenexp")
    codes, packed = tb.host(
        "tokenize",
        [x.tensor, x.words, _words(node, "separators")],
        [TensorType(DType.I64, (*x.tensor.shape, count)), TensorType(DType.U8, (size,))],
        [count, size],
        pattern="" if separators else pattern,
        shortest=max(node.integer("mincharnum"), 1),
        pad=node.text("pad_value"),
        mark=node.flag("mark"),
    )
    return Strings(codes, packed)


@contributed("MurmurHash3", numpy_step=True)
def murmur_hash(node: OnnxCall) -> Value:
    x, seed = node.elements(0), node.integer("seed", 0)
    if isinstance(x, Strings):
        hashes = strings.of_each_word("hash_words", x, DType.U32, seed=seed)
    else:
        (hashes,) = tb.host("hash_numbers", [x], [TensorType(DType.U32, x.shape)], seed=seed)
    return hashes if node.flag("positive", True) else tb.cast(hashes, DType.I32)


@operator("TfIdfVectorizer", numpy_step=True)
def tf_idf_vectorizer(node: OnnxCall) -> Value:
    pool, columns = node.one_of("pool_strings", "pool_int64s"), np.array(node.integers("ngram_indexes"))
    shortest, longest = node.integer("min_gram_length"), node.integer("max_gram_length")
    expect(1 <= shortest <= longest and columns.min() >= 0, "its lengths or its ngram_indexes are out of range")
    vocabulary, numbered = np.unique(pool, return_inverse=True)
    tokens = lookups.find(node.elements(0), vocabulary)
    expect(tokens.rank <= 2, f"the input must have one axis or two, not {tokens.rank}")
    width, found = int(columns.max()) + 1, tb.fresh_symbol()
    shape = (*tokens.shape[:-1], width)
    rows = tb.reshape(tokens, (1,) * (2 - tokens.rank) + tokens.shape)
    (places,) = tb.host(
        "find_ngrams",
        [rows, tb.constant(_grams(numbered, node.integers("ngram_counts"), columns, longest))],
        [TensorType(DType.I64, (found,))],
        [found],
        shortest=shortest,
        skips=node.integer("max_skip_count"),
        columns=width,
    )
    ones, zeros = tb.full([found], 1, DType.F32), tb.full([dims.product(shape)], 0, DType.F32)
    counts, mode = tb.reshape(tb.scatter(zeros, places, ones, "add"), shape), node.choice("mode", "TF", "IDF", "TFIDF")
    counts = tb.minimum(counts, 1.0) if mode == "IDF" else counts
    weights = node.reals("weights", ())
    if mode == "TF" or not weights:
        return counts
    expect(len(weights) == len(columns), "it needs a weight for each of its ngram_indexes")
    return counts * tb.scatter(tb.full(shape[-1:], 0, DType.F32), tb.constant(columns), tb.constant(weights, DType.F32))


def _grams(pool: Array, starts: tuple[int, ...], columns: Array, longest: int) -> Array:
    """The n-grams as the table that `words.find_ngrams` takes."""
    groups = [group.reshape(-1, length) for length, group in enumerate(np.split(pool, starts)[1:], 1)][:longest]
    expect(sum(map(len, groups)) <= len(columns), "it has more n-grams than ngram_indexes")
    padded = [np.pad(group, ((0, 0), (0, len(groups) - group.shape[1])), constant_values=-1) for group in groups]
    grams = np.concatenate(padded)
    return np.column_stack([columns[: len(grams)], grams])
