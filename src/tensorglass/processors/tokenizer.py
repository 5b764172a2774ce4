"""Text to tokens, and tokens to text as they come."""

from __future__ import annotations

import functools
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorglass.errors import InputError, ModelError
from tensorglass.processors.folder import Folder

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
_CONTEXT_TOKENS = 8
_TIDIED = {loose: loose.strip() for loose in (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")}
_BREAK = "\ufdd0"
"""No token spans it. Unicode keeps this code for a program's own use."""
_LONGEST_TOKEN = 32
"""In characters, on average over any real text."""


class Tokenizer:
    def __init__(self, folder: Folder) -> None:
        import tokenizers

        if (text := folder.text("tokenizer.json")) is None:
            raise ModelError(f"{folder.label} has no tokenizer.json; copy it from the model's repository")
        try:
            loaded: Any = tokenizers.Tokenizer.from_str(text)
            # Version 1 of the library changed its interface, and transformers may require an earlier one.
            if hasattr(loaded, "compile"):
                loaded.padding = loaded.truncation = None
                loaded = loaded.compile()
            else:
                loaded.no_padding()
                loaded.no_truncation()
        except Exception as error:  # the library raises the base class
            raise ModelError(f"{folder.label}: tokenizer.json can't be read: {error}") from None
        self._library, self._source, self._folder = loaded, text, folder

    def encode(self, text: str, add_special_tokens: bool = False, most: int | None = None) -> list[int]:
        """A text that must have far more than `most` tokens is refused without the work of counting them."""
        if most and len(text) > most * _LONGEST_TOKEN:
            raise InputError(f"the prompt has {len(text):,} characters, too many for a context of {most:,} tokens")
        if _BREAK not in text:
            return self._encode(text, add_special_tokens)
        before, after = self._surrounding if add_special_tokens else ([], [])
        return [*before, *(token for part in text.split(_BREAK) for token in self._encode(part)), *after]

    def encode_cut(self, text: str, most: int) -> list[int]:
        """With the special tokens around it, and cut to at most so many tokens in all."""
        before, after = self._surrounding
        return [*before, *self.encode(text[: most * _LONGEST_TOKEN])[: max(most - len(before + after), 0)], *after]

    def escape(self, text: str) -> str:
        """Breaks up each special token that the text spells out, so that `encode` takes it as ordinary text."""
        return self._inside_special.sub(_BREAK, text)

    def checked(self, tokens: Any) -> list[int]:
        size = self._size
        is_list = isinstance(tokens, list | tuple | np.ndarray)
        if not is_list or not all(isinstance(token, int | np.integer) and 0 <= token < size for token in tokens):
            raise InputError(f"expected a text, or a list of tokens that are whole numbers from 0 to {size - 1}")
        return list(map(int, tokens))

    def spell(self, token: int) -> str:
        """Its text in the middle of a sentence, where it keeps any leading space."""
        before = self._encode("a")
        return self.decode([*before, token], skip_special_tokens=False)[len(self.decode(before, False)) :]

    @property
    def tidies_spaces(self) -> bool:
        """As in transformers, which does not do it for BPE, since that keeps a text's own spaces."""
        is_asked = self._folder.setting("tokenizer_config.json", "clean_up_tokenization_spaces")
        return bool(is_asked) and self._description["kind"] != "BPE"

    @functools.cached_property
    def _surrounding(self) -> tuple[list[int], list[int]]:
        bare, whole = self._encode("a"), self._encode("a", add_special_tokens=True)
        start = whole.index(bare[0]) if bare else len(whole)
        return whole[:start], whole[start + len(bare) :]

    @functools.cached_property
    def _description(self) -> dict[str, Any]:
        """From the file, because the library's two versions give these differently."""
        stated = json.loads(self._source)
        model = stated["model"]
        kind = "BPE" if "merges" in model else model.get("type")
        return {"added": stated.get("added_tokens") or [], "size": len(model["vocab"]), "kind": kind}

    @property
    def _size(self) -> int:
        return int(max([self._description["size"], *(token["id"] + 1 for token in self._description["added"])]))

    @functools.cached_property
    def _inside_special(self) -> re.Pattern[str]:
        """It matches after the first character of any special token."""
        rests = defaultdict(list)
        for token in self._description["added"]:
            if token["special"] and len(text := token["content"]) > 1:
                rests[re.escape(text[0])].append(re.escape(text[1:]))
        return re.compile("|".join(f"(?<={first})(?={'|'.join(own)})" for first, own in rests.items()) or "(?!)")

    def _encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError("the prompt is not valid Unicode text; check its encoding") from None
        try:
            return list(self._library.encode(text, add_special_tokens=add_special_tokens).ids)
        except Exception as error:
            raise InputError(f"the tokenizer can't encode the prompt: {error}") from None

    def decode(self, tokens: Sequence[int], skip_special_tokens: bool = True) -> str:
        return str(self._library.decode(tokens, skip_special_tokens=skip_special_tokens))


class TextStream:
    """Holds back the start of a character until its last byte has come, and what may be the start of a stop text.

    A token's text can depend on the one before it, as a leading space does, so each is decoded after those last shown.
    """

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int], stops: Sequence[str]) -> None:
        self._decode, self.spell, self._stops = tokenizer.decode, tokenizer.spell, stops
        self._tidied = _TIDIED if not prompt and tokenizer.tidies_spaces else {}
        self._context = list(prompt[-_CONTEXT_TOKENS:])
        while self._decode(self._context).startswith(_INCOMPLETE):
            del self._context[0]
        self._context_text = self._decode(self._context)
        self._pending: list[int] = []
        self._held = ""
        self.stopped = False

    def add(self, token: int) -> str:
        self._pending.append(token)
        text = self._pending_text()
        if not text or text.endswith(_INCOMPLETE):
            return ""
        self._context, self._pending = self._pending, []
        self._context_text = self._decode(self._context)
        return self._release(text)

    def finish(self) -> str:
        """A character that was never completed is left out."""
        text = self._release(self._pending_text().rstrip(_INCOMPLETE))
        return text + self._held

    def _pending_text(self) -> str:
        text = self._decode(self._context + self._pending)
        # With byte fallback, one bad byte turns the whole run of bytes before it into replacement characters.
        return text[len(self._context_text) :] if text.startswith(self._context_text) else self._decode(self._pending)

    def _release(self, text: str) -> str:
        text = self._held + text
        for loose, tidy in self._tidied.items():
            text = text.replace(loose, tidy)
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.stopped, self._held = True, ""
            return text[: min(found)]
        starts = (at for at in range(len(text)) for stop in (*self._stops, *self._tidied) if stop.startswith(text[at:]))
        end = next(starts, len(text))
        self._held = text[end:]
        return text[:end]
