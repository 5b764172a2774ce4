"""The bodies of OpenAI's requests. A null stands for the default, and a field that is not listed is ignored."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PositiveInt, StrictInt, model_validator

from tensorglass.errors import InputError

_MOST_ITEMS = 2048
_CHOOSING = {"top_p", "top_k", "presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias", "beams"}

Tokens = Annotated[list[StrictInt], Field(min_length=1, fail_fast=True)]
Texts = str | Tokens | Annotated[list[str | Tokens], Field(min_length=1, max_length=_MOST_ITEMS, fail_fast=True)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Stop = Annotated[str, Field(max_length=1000)]


def as_list(texts: Texts) -> list[Any]:
    return [texts] if isinstance(texts, str) or isinstance(texts[0], int) else list(texts)


class _Request(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given


class _StreamOptions(_Request):
    include_usage: bool = False


class _Schema(_Request):
    content: dict[str, Any] = Field(default={}, alias="schema")


class _Format(_Request):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema = _Schema()


class Generating(_Request):
    model: str | None = None
    max_tokens: PositiveInt | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    n: PositiveInt = 1
    seed: int | None = None
    stop: Stop | Annotated[list[Stop], Field(max_length=16)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    logit_bias: Annotated[dict[int, Annotated[float, Field(ge=-100, le=100)]], Field(max_length=_MOST_ITEMS)] = {}
    response_format: _Format = _Format(type="text")
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    # These three are not OpenAI's.
    top_k: int | None = None
    repetition_penalty: float | None = None
    beams: Annotated[int, Field(ge=1, le=8)] | None = None

    def settings(self, samples: bool) -> dict[str, Any]:
        """For `TextModel.generate`. `samples` says whether the temperature is 1 by default, as OpenAI's is."""
        schemas = {
            "text": None,
            "json_object": {"type": "object"},
            "json_schema": self.response_format.json_schema.content,
        }
        settings = self.model_dump(include={*_CHOOSING, "temperature", "n", "stop"})
        if self.temperature is None and samples and (self.beams or 1) == 1:
            settings["temperature"] = 1
        if self.top_p == 0:
            settings |= {"top_p": None, "temperature": 0}
        seed = None if self.seed is None else self.seed % 2**64
        return settings | {"seed": seed, "json_schema": schemas[self.response_format.type]}


class Completion(Generating):
    prompt: Texts
    logprobs: Annotated[int, Field(ge=0, le=20)] | None = None
    echo: Literal[False] = False
    suffix: Literal[""] = ""
    best_of: Literal[1] = 1


class _Message(_Request):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Annotated[list[dict[str, Any]], Field(max_length=_MOST_ITEMS, fail_fast=True)] | None = None
    name: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None


class _Function(BaseModel):
    name: str


class _ToolChoice(BaseModel):
    function: _Function


class Chat(Generating):
    messages: Annotated[list[_Message], Field(min_length=1, max_length=_MOST_ITEMS, fail_fast=True)]
    max_completion_tokens: PositiveInt | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0
    tools: Annotated[list[dict[str, Any]], Field(max_length=128)] | None = None
    tool_choice: Literal["none", "auto", "required"] | _ToolChoice | None = None

    def conversation(self) -> list[dict[str, Any]]:
        messages = [message.model_dump(exclude_none=True) for message in self.messages]
        return [message | {"role": "system"} if message["role"] == "developer" else message for message in messages]

    def settings(self, samples: bool) -> dict[str, Any]:
        if self.top_logprobs and not self.logprobs:
            raise InputError("top_logprobs needs logprobs")
        choice = self.tool_choice.function.name if isinstance(self.tool_choice, _ToolChoice) else self.tool_choice
        logprobs = self.top_logprobs if self.logprobs else None
        return super().settings(samples) | {"tools": self.tools, "tool_choice": choice, "logprobs": logprobs}


class Embedding(_Request):
    model: str | None = None
    input: Texts
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: PositiveInt | None = None


class Transcription(_Request):
    model: str | None = None
    language: str | None = None
    prompt: Annotated[str, Field(max_length=10_000)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] = 0
    response_format: Literal["json", "text", "verbose_json"] = "json"
    stream: bool = False
    beams: Annotated[int, Field(ge=1, le=8)] | None = None
