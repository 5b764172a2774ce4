"""Brings a conversation, in any of the forms that OpenAI's API allows, into the one that chat templates take."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from tensorglass.errors import InputError

Messages: TypeAlias = Sequence[Mapping[str, Any]]
Prompt: TypeAlias = str | Messages | Sequence[int]

_FORM = "a prompt is a text, a list of tokens, or a list of messages that each have a text as role and as content"


def as_messages(prompt: Any, system: str | None) -> tuple[Messages, list[tuple[int, bytes]]]:
    """Each content becomes one text. Also gives the files of the images in it, each with its message's position."""
    given = [*prompt] if isinstance(prompt, list | tuple) else [{"role": "user", "content": prompt}]
    if not given:
        raise InputError(_FORM)
    if system is not None:
        given.insert(0, {"role": "system", "content": system})
    messages, images = [], []
    try:
        for position, message in enumerate(given):
            content, calls = message.get("content"), message.get("tool_calls")
            if isinstance(content, list | tuple):
                images += [(position, _image(part)) for part in content if part["type"] != "text"]
                content = "\n".join(part["text"] for part in content if part["type"] == "text")
            if not (isinstance(message["role"], str) and (isinstance(content, str) or (content is None and calls))):
                raise InputError(_FORM)
            messages.append({key: value for key, value in message.items() if value is not None})
            messages[-1] |= {"content": content or ""} | ({"tool_calls": [*map(_call, calls)]} if calls else {})
    except (TypeError, KeyError, AttributeError):
        raise InputError(_FORM) from None
    return messages, images


def _image(part: Mapping[str, Any]) -> bytes:
    if part["type"] != "image_url":
        raise InputError(f"a content part must be text or image_url, not {str(part['type'])[:40]!r}")
    kind, _, data = part["image_url"]["url"].partition(";base64,")
    if not kind.startswith("data:"):
        raise InputError("an image must be a data: URL in base64; no other address is ever opened")
    try:
        return base64.b64decode(data)
    except ValueError:
        raise InputError("an image's data: URL is not valid base64") from None


def _call(call: Mapping[str, Any]) -> dict[str, Any]:
    """The API has the arguments as JSON text, and templates want a dict."""
    function = dict(call["function"])
    with suppress(TypeError, ValueError, RecursionError):
        function["arguments"] = json.loads(function["arguments"])
    return {**call, "function": function}
