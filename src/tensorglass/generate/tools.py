"""The functions that a model may call: checks their descriptions, and finds the calls in an answer."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from tensorglass.errors import InputError

Tools: TypeAlias = Sequence[Mapping[str, Any]]

_MAY_START_CALL = re.compile(r"[<{\[`]")
_CALL = re.compile(r'\{\s*"(?:name|arguments|parameters|type)"')
_WRAPPING = re.compile(r"</?tool_calls?>|\[TOOL_CALLS\]|<\|python_tag\|>|```(?:json)?")


def functions(tools: Tools | None) -> dict[str, Mapping[str, Any]]:
    """The schema of each function's arguments, by its name."""
    try:
        found = {tool["function"]["name"]: tool["function"].get("parameters") or {} for tool in tools or ()}
        if all(isinstance(name, str) and isinstance(schema, Mapping) for name, schema in found.items()):
            return found
    except (TypeError, KeyError, AttributeError):
        pass
    raise InputError('each tool must be {"type": "function", "function": {"name": ..., "parameters": ...}}')


def call_schema(tools: Tools | None, choice: str | None) -> dict[str, Any] | None:
    """The JSON schema of the call that this choice demands, if it demands one."""
    known = functions(tools)
    if choice in (None, "auto", "none"):
        return None
    if not (names := [name for name in known if choice in ("required", name)]):
        raise InputError(f"the tool choice must be auto, none, or with tools required or one's name, not {choice!r}")
    calls, definitions = [], dict[str, Any]()
    for name in names:
        arguments = {"type": "object", "additionalProperties": False, **known[name]}
        definitions |= arguments.pop("$defs", {})  # references start from the root
        properties = {"name": {"const": name}, "arguments": arguments}
        calls.append(
            {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
        )
    return {"anyOf": calls, "$defs": definitions}


class ToolCalls:
    """Models wrap their calls in many ways, but most write each as a JSON object with a name and its arguments."""

    def __init__(self, tools: Tools | None) -> None:
        self._names, self._held = list(functions(tools)), ""
        self.calls: list[dict[str, Any]] = []

    def before_calls(self, text: str) -> str:
        """Holds back all the text from the first character on that may start a call."""
        if self._held:
            self._held += text
            return ""
        if found := self._names and _MAY_START_CALL.search(text):
            text, self._held = text[: found.start()], text[found.start() :]
        return text

    def finish(self) -> str:
        """What was held back, without its calls."""
        text, prose, end = self._held, "", 0
        for found in _CALL.finditer(text):
            with suppress(ValueError, RecursionError):
                call, stop = json.JSONDecoder().raw_decode(text, found.start())
                arguments = call.get("arguments", call.get("parameters"))
                if found.start() >= end and call.get("name") in self._names and isinstance(arguments, dict):
                    self.calls.append({"name": call["name"], "arguments": arguments})
                    prose, end = prose + text[end : found.start()], stop
        return _WRAPPING.sub("", prose + text[end:]).strip("[],; \n") if self.calls else text
