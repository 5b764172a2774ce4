"""The chat template: a program from the model's folder, which therefore runs in a sandbox."""

from __future__ import annotations

import functools
import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tensorglass.errors import Error, InputError, ModelError
from tensorglass.generate.messages import Messages
from tensorglass.generate.tools import Tools
from tensorglass.processors.config import special_tokens
from tensorglass.processors.folder import Folder

_MOST_SECONDS = 2.0
_LARGEST_PRODUCT = 1 << 20
_TRAINING_TAG = re.compile(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})")


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """Sizes are limited, because the deadline can't interrupt a single huge product or power."""
        sizes = [len(x) if hasattr(x, "__len__") else abs(x) for x in (left, right)]
        if sizes[0] * sizes[1] > _LARGEST_PRODUCT:
            raise SecurityError(f"the result of {operator} is too large")
        return super().call_binop(context, operator, left, right)


class ChatTemplate:
    def __init__(self, folder: Folder, text: str) -> None:
        self._label = folder.label
        sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
        sandbox.filters["tojson"] = _to_json
        names = {**special_tokens(folder), "raise_exception": _refuse, "strftime_now": time.strftime}
        with self._explaining_errors():
            # The tag only marks text for training, so a plain scope stands in for it.
            self._template = sandbox.from_string(_TRAINING_TAG.sub(r"\1with", text), names)

    @functools.cached_property
    def takes_parts(self) -> bool:
        """Whether it reads a message that is a list of typed parts, rather than refusing it or printing the list."""
        with suppress(Error):
            text = self.render([{"role": "user", "content": [{"type": "text", "text": "first\nsecond"}]}])
            return "first\nsecond" in text
        return False

    @functools.cached_property
    def takes_tools(self) -> bool:
        parameters = {"type": "object", "properties": {}, "required": []}
        probe = {"type": "function", "function": {"name": "probe_name", "description": "", "parameters": parameters}}
        return "probe_name" in self.render([{"role": "user", "content": "a"}], [probe])

    def render(self, messages: Messages, tools: Tools | None = None) -> str:
        with self._explaining_errors(), _deadline(_MOST_SECONDS):
            return self._template.render(messages=messages, add_generation_prompt=True, tools=tools, documents=None)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except Exception as error:
            raise ModelError(f"{self._label}: the chat template failed: {error}; --raw does without it") from None


def find_template(folder: Folder) -> ChatTemplate | None:
    text = (
        folder.text("chat_template.jinja")
        or folder.setting("chat_template.json", "chat_template")
        or folder.setting("tokenizer_config.json", "chat_template")
    )
    if isinstance(text, list):
        text = next((x.get("template") for x in text if isinstance(x, dict) and x.get("name") == "default"), None)
    return ChatTemplate(folder, text) if text else None


def _refuse(message: object) -> NoReturn:
    raise InputError(f"the chat template refuses these messages: {message}")


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    """Limits processor time, so that a busy machine fails nothing. Unlike a signal, tracing works in any thread."""
    end, previous = time.thread_time() + seconds, sys.gettrace()

    def check(*_: object) -> Any:
        if time.thread_time() > end:
            raise TimeoutError(f"it ran for more than {seconds:g} seconds")
        return check

    sys.settrace(check)
    try:
        yield
    finally:
        sys.settrace(previous)
