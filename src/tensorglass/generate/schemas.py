"""Holds an answer to a JSON schema, with llguidance."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tensorglass.errors import InputError, ModelError, RunError
from tensorglass.extras import require_extra
from tensorglass.generate.rules import Rule
from tensorglass.ir.dtypes import Array
from tensorglass.processors.folder import Folder

# A small model that may choose its own white space often writes nothing else.
_LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Schemas:
    def __init__(self, folder: Folder, ends: Collection[int]) -> None:
        require_extra("generate", "llguidance", "a JSON schema")
        import llguidance

        try:
            self._tokenizer = llguidance.LLTokenizer(
                str(folder.text("tokenizer.json")), eos_token=min(ends, default=None)
            )
        except ValueError as error:
            raise ModelError(f"{folder.label}: its tokenizer can't be held to a schema: {error}") from None
        self.end_token = self._tokenizer.eos_token

    def rule(self, schema: Mapping[str, Any], ends: Collection[int]) -> Rule:
        """For one answer. It must be called once for each token."""
        from llguidance import LLMatcher

        try:
            grammar = LLMatcher.grammar_from_json_schema(json.dumps(schema), overrides=_LAYOUT)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"the JSON schema is not valid: {error}") from None
        matcher, has_begun = LLMatcher(self._tokenizer, grammar, log_level=0), False
        if matcher.is_error():
            raise InputError(f"the JSON schema can't be used: {matcher.get_error().splitlines()[0]}")

        def rule(scores: Array, tokens: Sequence[int]) -> None:
            nonlocal has_begun
            if has_begun:
                matcher.consume_token(tokens[-1])
            has_begun, mask = True, np.frombuffer(matcher.compute_bitmask(), np.uint8)
            if matcher.is_error():
                raise RunError(f"the answer can't be held to the schema: {matcher.get_error().splitlines()[0]}")
            allowed = np.unpackbits(mask, count=len(scores), bitorder="little").view(bool)
            allowed[[token for token in ends if token < len(scores)]] = matcher.is_accepting()
            scores[~allowed] = -np.inf

        return rule
