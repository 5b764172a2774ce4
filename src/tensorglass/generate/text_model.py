"""A language model with all that it needs to go from a prompt to text."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorglass.engine.devices import open_device
from tensorglass.errors import InputError
from tensorglass.extras import require_extra
from tensorglass.generate.answer import Answer
from tensorglass.generate.batcher import Steps, Task
from tensorglass.generate.generation import Generation
from tensorglass.generate.messages import Prompt
from tensorglass.generate.options import Choosing
from tensorglass.generate.parts import Parts, Searching, require_room
from tensorglass.generate.prompts import Prompter
from tensorglass.generate.rules import Rule
from tensorglass.generate.sampling import require_count
from tensorglass.generate.schemas import Schemas
from tensorglass.generate.tools import ToolCalls, Tools, call_schema
from tensorglass.generate.whisper import Whisper
from tensorglass.processors import config
from tensorglass.processors.folder import Folder
from tensorglass.processors.preprocessing import read_pixels
from tensorglass.processors.tokenizer import TextStream, Tokenizer
from tensorglass.progress import Progress
from tensorglass.runtime import forks
from tensorglass.samples.audio import Audio, read_audio

_MAX_BATCH, _CACHE_BYTES = 32, 512 << 20
_MOST_CHOICES, _MOST_LOGPROBS = 128, 1000


class _Unstated(int):
    """The released default of `max_tokens` is a number, but only one that the caller gave may cut a transcript."""


_MAX_TOKENS = _Unstated(256)


class TextModel:
    """A decoder and its tokenizer, with its encoder if it has one, from a folder or `hf:owner/repo`.

    `variant` chooses among a repository's files: "q4" takes model_q4.onnx. Each part is compiled by the first call of
    `generate` that needs it, once that call's arguments have been checked. Generations that are under way at the same
    time share their steps, up to `max_batch` sequences. Up to `cache_bytes` of finished ones are kept, for prompts that
    begin alike. With `plain_text`, a special token that a prompt spells out stays text. The rest is as for `compile`.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        variant: str | None = None,
        threads: int | None = None,
        progress: Progress | None = None,
        device: str | None = "cpu",
        math: str | None = None,
        max_batch: int | None = None,
        cache_bytes: int | None = None,
        plain_text: bool | None = None,
    ) -> None:
        for module in ("tokenizers", "jinja2"):
            require_extra("generate", module, "generating text")
        require_count("max_batch", max_batch, least=1)
        require_count("cache_bytes", cache_bytes, least=0)
        opened = open_device("cpu" if device is None else device, threads, "default" if math is None else math)
        self._folder = folder = Folder(source, variant)
        self._tokenizer = Tokenizer(folder)
        self._files = folder.decoder()
        limits = max_batch or _MAX_BATCH, _CACHE_BYTES if cache_bytes is None else cache_bytes
        self._compile = functools.partial(Parts, folder, self._files, opened, progress, *limits)
        self._parts: Parts | None = None
        self._compiling = forks.new_lock()
        self._prompter = Prompter(folder, self._tokenizer, bool(plain_text))
        self._end_tokens = config.end_tokens(folder, self._tokenizer)
        self._takes_audio = folder.setting("config.json", "model_type") == "whisper"
        self.context_length = config.context_length(folder)
        """The most tokens that the model can read, if its configuration says."""

    def generate(
        self,
        prompt: Prompt | None = None,
        *,
        system: str | None = None,
        image: str | os.PathLike[str] | None = None,
        raw: bool | None = False,
        max_tokens: int | None = _MAX_TOKENS,
        stop: str | Sequence[str] | None = (),
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        repetition_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        logit_bias: Mapping[int, float] | None = None,
        logprobs: int | None = None,
        n: int | None = None,
        beams: int | None = None,
        json_schema: Mapping[str, Any] | None = None,
        tools: Tools | None = None,
        tool_choice: str | None = None,
        audio: Audio | None = None,
        language: str | None = None,
        translate: bool | None = None,
        timestamps: bool | None = None,
    ) -> Generation:
        """An iterator over the pieces of the answer to a text, a list of messages, a list of tokens, or a recording.

        None means the default, for every option.
        """
        max_tokens = None if max_tokens is _MAX_TOKENS else max_tokens
        require_count("the number of tokens", max_tokens, least=1)
        require_count("n", n, least=1, most=_MOST_CHOICES)
        require_count("logprobs", logprobs, least=0, most=_MOST_LOGPROBS)
        stops: list[Any] = [] if stop is None else list(stop) if isinstance(stop, list | tuple) else [stop]
        if not all(text and isinstance(text, str) for text in stops):
            raise InputError(f"each stop must be a text that is not empty, not {stop!r}")
        schema = call_schema(tools, tool_choice) or json_schema
        if schema is not None or logprobs is not None:
            if (beams or 1) != 1 or audio is not None:
                raise InputError("a schema, a required tool and logprobs go with neither beam search nor audio")
            beams = 1
        penalties = repetition_penalty, presence_penalty, frequency_penalty
        choosing = Choosing(temperature, top_k, top_p, seed, *penalties, logit_bias, beams)
        tools = None if tool_choice == "none" else tools
        if tools and tool_choice in (None, "auto"):
            self._prompter.require_tools()
        # A special token has no text in the stream, so it is recognised by its number.
        encoded = map(self._tokenizer.encode, stops)
        ends = self._end_tokens | {x[0] for x in encoded if len(x) == 1 and not self._tokenizer.decode(x)}
        ends |= set() if schema is None else {self._schemas.end_token}
        held = [[] if schema is None else [self._schemas.rule(schema, ends)] for _ in range(n or 1)]

        steps: Callable[[Searching, Answer], Steps[None]]
        if audio is not None or self._takes_audio:
            whisper, tokens = self._whisper, list[int]()
            if audio is None:
                raise InputError(f"{self._folder.label} transcribes speech; give it audio")
            opening = whisper.opening(prompt, language, bool(translate))
            samples = read_audio(audio, whisper.spectrogram.rate)
            parts = self._compiled()
            steps = functools.partial(whisper.transcribe, samples, opening, bool(timestamps), parts.after_encoder)
        elif language or translate or timestamps:
            raise InputError("language, translate and timestamps go only with audio")
        else:
            tokens, picture = self._prompter.tokens(prompt, system, bool(raw), image, tools, self.context_length)
            require_room(len(tokens), self.context_length)
            pixels = read_pixels(self._folder, picture) if picture else None
            max_tokens = max_tokens or (self._files.encoder and config.answer_length(self._folder)) or _MAX_TOKENS
            parts = self._compiled(with_vision=picture is not None)
            steps = functools.partial(parts.respond, tokens, pixels, self.context_length)

        def choice(number: int, rules: list[Rule]) -> Generation:
            stated, sampler = self._folder if self._files.encoder else None, choosing.sampler(number)
            stream = TextStream(self._tokenizer, [] if stated else tokens, stops)
            answer = Answer(stream, ends, max_tokens, ToolCalls(tools), logprobs)
            work = steps(lambda *more: choosing.search(sampler, stated, *more, *rules), answer)
            return Generation(parts.batcher, Task(_finishing(work, answer), answer))

        first, *others = (choice(number, rules) for number, rules in enumerate(held))
        first._others = others
        return first

    def warm_up(self) -> None:
        """Compile every part now, and make a short run, so that the first request waits for neither."""
        has_vision = self._compiled().decoder.later.embeddings is not None and self._folder.has_part("vision_encoder")
        self._compiled(with_vision=has_vision)
        silence = (np.zeros(1, np.float32), self._whisper.spectrogram.rate) if self._takes_audio else None
        list(self.generate(None if silence else [0] * 4, audio=silence, max_tokens=2, beams=1))

    def _compiled(self, with_vision: bool = False) -> Parts:
        with self._compiling:
            self._parts = self._parts or self._compile()
            if with_vision:
                self._parts.prepare_vision(config.image_token(self._folder, self._tokenizer)[1])
            return self._parts

    @functools.cached_property
    def _whisper(self) -> Whisper:
        return Whisper(self._folder, self._tokenizer)

    @functools.cached_property
    def _schemas(self) -> Schemas:
        return Schemas(self._folder, self._end_tokens)


def _finishing(steps: Steps[None], answer: Answer) -> Steps[None]:
    yield from steps
    answer.finish()


def generate_text(
    source: str | os.PathLike[str],
    prompt: Prompt | None = None,
    *,
    variant: str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    device: str | None = "cpu",
    math: str | None = None,
    plain_text: bool | None = None,
    **settings: Any,
) -> Generation:
    """Load a `TextModel` for one prompt. The `settings` are those of `TextModel.generate`."""
    model = TextModel(
        source, variant=variant, threads=threads, progress=progress, device=device, math=math, plain_text=plain_text
    )
    return model.generate(prompt, **settings)
