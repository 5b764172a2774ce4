"""Turns a prompt into the tokens that the model reads."""

from __future__ import annotations

import functools
import io
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from tensorglass.errors import Error, InputError
from tensorglass.generate.messages import Messages, as_messages
from tensorglass.generate.tools import Tools
from tensorglass.processors import config
from tensorglass.processors.folder import Folder
from tensorglass.processors.tokenizer import Tokenizer

if TYPE_CHECKING:
    from tensorglass.generate.template import ChatTemplate


class Prompter:
    def __init__(self, folder: Folder, tokenizer: Tokenizer, plain_text: bool) -> None:
        self._folder, self._tokenizer, self._plain_text = folder, tokenizer, plain_text

    def tokens(
        self, prompt: Any, system: str | None, raw: bool, image: Any, tools: Tools | None, most: int | None
    ) -> tuple[list[int], Path | BinaryIO | None]:
        """Also gives the prompt's image, which a message may hold. `most` is as for `Tokenizer.encode`."""
        if not isinstance(image, str | os.PathLike | None):
            raise InputError(f"the image must be a path, not {type(image).__name__}")
        images: list[tuple[int, Path | BinaryIO]] = [] if image is None else [(-1, Path(image))]
        is_list = isinstance(prompt, list | tuple | np.ndarray) and len(prompt) > 0
        if is_list and isinstance(prompt[0], int | np.integer) and system is None:
            tokens = self._tokenizer.checked(prompt)
        elif isinstance(prompt, str) and system is None and (raw or not self._template):
            text, mark = self._escaped(prompt), self._image_mark(len(images))
            tokens = self._tokenizer.encode(text if mark in text else f"{mark}\n{text}", True, most)
        else:
            messages, files = as_messages(prompt, system)
            if raw or not self._template:
                reason = "a raw prompt uses none" if raw else f"{self._folder.label} has none"
                raise InputError(f"a system message or a list of messages needs a chat template, and {reason}")
            try:
                messages, tools = self._escaped(messages), self._escaped(tools or None)
            except RecursionError:
                raise InputError("the messages or the tools are nested too deeply") from None
            images += [(position, io.BytesIO(content)) for position, content in files]
            text = _render(
                self._template, messages, tools, self._image_mark(len(images)), images[0][0] if images else 0
            )
            tokens = self._tokenizer.encode(text, most=most)  # a template writes the special tokens itself
        if not tokens:
            raise InputError("the prompt is empty")
        return tokens, images[0][1] if images else None

    def require_tools(self) -> None:
        if not (self._template and self._template.takes_tools):
            raise InputError("the model's chat template does not show it any tools; leave them out, or require a call")

    def _image_mark(self, images: int) -> str:
        if not images:
            return ""
        self._folder.part("vision_encoder")
        if images > 1:
            raise InputError("a prompt can have only one image")
        return config.image_token(self._folder, self._tokenizer)[0]

    def _escaped(self, given: Any) -> Any:
        if not self._plain_text:
            return given
        if isinstance(given, Mapping):
            return {self._escaped(key): self._escaped(value) for key, value in given.items()}
        if isinstance(given, list | tuple):
            return list(map(self._escaped, given))
        return self._tokenizer.escape(given) if isinstance(given, str) else given

    @functools.cached_property
    def _template(self) -> ChatTemplate | None:
        from tensorglass.generate.template import find_template

        return find_template(self._folder)


def _render(template: ChatTemplate, messages: Messages, tools: Tools | None, mark: str, at: int) -> str:
    """An image goes before its message, unless its mark is there already.

    Some templates take a message as a list of typed parts, and others as plain text, and nothing says which.
    """
    unmarked, marked = all(mark not in message["content"] for message in messages), list(messages)
    if template.takes_parts:
        parts = [{**x, "content": [{"type": "text", "text": x["content"]}]} for x in messages]
        if unmarked:
            parts[at]["content"].insert(0, {"type": "image"})
        with suppress(Error):
            if mark in (text := template.render(parts, tools)):
                return text
    if unmarked:
        marked[at] = {**messages[at], "content": f"{mark}\n{messages[at]['content']}"}
    return template.render(marked, tools)
