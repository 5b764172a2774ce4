"""Text to tokens, and tokens to text as they come."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorglass.errors import InputError, ModelError
from tensorglass.generate.folder import Folder

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
_CONTEXT_TOKENS = 8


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
        self._library = loaded

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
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
        self._decode, self._stops = tokenizer.decode, stops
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
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.stopped, self._held = True, ""
            return text[: min(found)]
        starts = (at for at in range(len(text)) for stop in self._stops if stop.startswith(text[at:]))
        end = next(starts, len(text))
        self._held = text[end:]
        return text[:end]
