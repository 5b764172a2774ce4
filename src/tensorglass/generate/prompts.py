"""Turns a prompt into the tokens that the model reads."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from tensorglass.errors import Error, InputError
from tensorglass.generate import config
from tensorglass.generate.folder import Folder
from tensorglass.generate.tokenizer import Tokenizer

if TYPE_CHECKING:
    from tensorglass.generate.template import ChatTemplate

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]]


class Prompter:
    def __init__(self, folder: Folder, tokenizer: Tokenizer) -> None:
        self._folder, self._tokenizer = folder, tokenizer

    def tokens(self, prompt: Prompt, system: str | None, raw: bool, with_image: bool) -> list[int]:
        messages = _messages(prompt, system)
        mark = config.image_token(self._folder, self._tokenizer)[0] if with_image else ""
        template = None if raw else self._template
        if template:
            # A template writes the special tokens itself.
            tokens = self._tokenizer.encode(_render(template, messages, mark))
        elif isinstance(prompt, str) and system is None:
            tokens = self._tokenizer.encode(prompt if mark in prompt else f"{mark}\n{prompt}", add_special_tokens=True)
        else:
            reason = "a raw prompt uses none" if raw else f"{self._folder.label} has none"
            raise InputError(f"a system message or a list of messages needs a chat template, and {reason}")
        if not tokens:
            raise InputError("the prompt is empty")
        return tokens

    @functools.cached_property
    def _template(self) -> ChatTemplate | None:
        from tensorglass.generate.template import find_template

        return find_template(self._folder)


def _messages(prompt: Prompt, system: str | None) -> list[Mapping[str, Any]]:
    messages = [*prompt] if isinstance(prompt, list | tuple) else [{"role": "user", "content": prompt}]
    if system is not None:
        messages.insert(0, {"role": "system", "content": system})
    keys = "role", "content"
    if not messages or not all(
        isinstance(x, Mapping) and isinstance(x.get(key), str) for x in messages for key in keys
    ):
        raise InputError("a prompt is a text, or a list of messages that each have a text as role and as content")
    return messages


def _render(template: ChatTemplate, messages: list[Mapping[str, Any]], mark: str) -> str:
    """An image goes before the last message, unless its mark is there already.

    Some templates take a message as a list of typed parts, and others as plain text, and nothing says which.
    """
    unmarked = all(mark not in message["content"] for message in messages)
    if template.takes_parts:
        parts = [{**x, "content": [{"type": "text", "text": x["content"]}]} for x in messages]
        if unmarked:
            parts[-1]["content"].insert(0, {"type": "image"})
        with suppress(Error):
            if mark in (text := template.render(parts)):
                return text
    if unmarked:
        messages = [*messages[:-1], {**messages[-1], "content": f"{mark}\n{messages[-1]['content']}"}]
    return template.render(messages)
