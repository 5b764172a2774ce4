"""A language model with all that it needs to go from a prompt to text."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tensorglass.engine.devices import open_device
from tensorglass.engine.model import compile_for
from tensorglass.errors import InputError, ModelError
from tensorglass.extras import require_extra
from tensorglass.generate import config
from tensorglass.generate.decoder import Decoder, Decoding
from tensorglass.generate.folder import Folder
from tensorglass.generate.generation import Generation
from tensorglass.generate.preprocessing import Preprocessor
from tensorglass.generate.prompts import Prompt, Prompter
from tensorglass.generate.sampling import Sampler, require_count
from tensorglass.generate.tokenizer import TextStream, Tokenizer
from tensorglass.generate.vision import Vision
from tensorglass.ir.dtypes import Array
from tensorglass.progress import Progress


class TextModel:
    """A decoder and its tokenizer, from a folder or `hf:owner/repo`, for any number of prompts.

    `variant` chooses among a repository's files: "q4" takes model_q4.onnx. Each part is compiled by the first call of
    `generate` that needs it, once that call's arguments have been checked. The other options are `compile`'s.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        variant: str | None = None,
        threads: int | None = None,
        progress: Progress | None = None,
        device: str = "cpu",
        math: str | None = None,
    ) -> None:
        for module in ("tokenizers", "jinja2"):
            require_extra("generate", module, "generating text")
        self._device, self._progress = open_device(device, threads, "default" if math is None else math), progress
        self._folder = folder = Folder(source, variant)
        self._tokenizer = Tokenizer(folder)
        self._decoder_file = folder.decoder()
        self._prompter = Prompter(folder, self._tokenizer)
        self._end_tokens = config.end_tokens(folder, self._tokenizer)
        self.context_length = config.context_length(folder)
        """The most tokens that the model can read, if its configuration says."""

    def generate(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        image: str | os.PathLike[str] | None = None,
        raw: bool = False,
        max_tokens: int = 256,
        stop: str | Sequence[str] = (),
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Generation:
        """An iterator over the pieces of the answer to a text, or to messages that have a `role` and a `content`."""
        sampler = Sampler(temperature, top_k, top_p, seed)
        require_count("the number of tokens", max_tokens, least=1)
        stops: list[Any] = list(stop) if isinstance(stop, list | tuple) else [stop]
        if not all(text and isinstance(text, str) for text in stops):
            raise InputError(f"each stop must be a text that is not empty, not {stop!r}")
        pixels = None if image is None else self._pixels(image)
        tokens = self._prompter.tokens(prompt, system, raw, with_image=pixels is not None)
        self._require_room(len(tokens))

        decoder, vision = self._decoder, None if pixels is None else self._vision

        def start() -> tuple[int, Iterator[int]]:
            rows = decoder.encode(tokens)
            if vision and pixels is not None:
                rows = vision.splice(tokens, rows, pixels)
                self._require_room(len(rows))
            # Some decoders let an image's tokens see each other, so those must not be split.
            return len(rows), self._continuation(rows, sampler, whole=vision is not None)

        # A special token has no text in the stream, so it is recognised by its number.
        encoded = map(self._tokenizer.encode, stops)
        special = {found[0] for found in encoded if len(found) == 1 and not self._tokenizer.decode(found)}
        return Generation(start, TextStream(self._tokenizer, tokens, stops), self._end_tokens | special, max_tokens)

    def _continuation(self, rows: Array, sampler: Sampler, whole: bool) -> Iterator[int]:
        decoding = Decoding(self._decoder)
        while True:
            yield (token := sampler.choose(decoding.extend(rows, whole)))
            if decoding.length == self.context_length:
                return
            rows = self._decoder.encode([token])

    def _require_room(self, length: int) -> None:
        if self.context_length and length > self.context_length:
            raise InputError(
                f"the prompt has {length:,} tokens, but the context length is {self.context_length:,}; shorten it"
            )

    def _pixels(self, image: str | os.PathLike[str]) -> Array:
        if not isinstance(image, str | os.PathLike):
            raise InputError(f"the image must be a path, not {type(image).__name__}")
        self._folder.part("vision_encoder")
        if not (settings := config.image_settings(self._folder)):
            raise ModelError(
                f"{self._folder.label} has no preprocessor_config.json; copy it from the model's repository"
            )
        return Preprocessor(settings).read(Path(image))

    @functools.cached_property
    def _decoder(self) -> Decoder:
        return Decoder(self._folder, self._decoder_file, self._device, self._progress)

    @functools.cached_property
    def _vision(self) -> Vision:
        if not self._decoder.takes_embeddings:
            raise ModelError(f"{self._folder.label}: the decoder takes no inputs_embeds, so it can't be shown an image")
        encoder = compile_for(self._device, self._folder.part("vision_encoder"), self._progress)
        return Vision(encoder, config.image_token(self._folder, self._tokenizer)[1])


def generate_text(
    source: str | os.PathLike[str],
    prompt: Prompt,
    *,
    variant: str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    device: str = "cpu",
    math: str | None = None,
    **settings: Any,
) -> Generation:
    """Load a `TextModel` for one prompt. The `settings` are those of `TextModel.generate`."""
    model = TextModel(source, variant=variant, threads=threads, progress=progress, device=device, math=math)
    return model.generate(prompt, **settings)
