"""The compiled parts of a language model, and the steps by which they answer a prompt."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TypeAlias

import numpy as np

from tensorglass.engine.model import compile_for
from tensorglass.errors import InputError, ModelError
from tensorglass.generate.answer import Answer
from tensorglass.generate.batcher import Batcher, Steps
from tensorglass.generate.decoder import Decoder, Decoding
from tensorglass.generate.encoder import Encoder
from tensorglass.generate.prefixes import Prefixes
from tensorglass.generate.search import Search
from tensorglass.generate.vision import Vision
from tensorglass.ir.dtypes import Array
from tensorglass.processors import config
from tensorglass.processors.folder import DecoderFiles, Folder
from tensorglass.progress import Progress
from tensorglass.runtime.device import Device

Searching: TypeAlias = Callable[..., Search]
"""Takes the length of the decoder's prompt, the most tokens to add, the end tokens, and any more rules."""


class Parts:
    def __init__(
        self,
        folder: Folder,
        files: DecoderFiles,
        device: Device,
        progress: Progress | None,
        max_batch: int,
        cache_bytes: int,
    ) -> None:
        self._folder, self._device, self._progress = folder, device, progress
        self.decoder = Decoder(folder, files, device, progress)
        self._encoder = Encoder(files.encoder, device, progress) if files.encoder else None
        self._opening = [config.start_token(folder)] if files.encoder else []
        self._vision: Vision | None = None
        self._prefixes = Prefixes(self.decoder, cache_bytes)
        self.batcher = Batcher(self.decoder, max_batch)

    def prepare_vision(self, image_token: int) -> None:
        if not self.decoder.later.embeddings:
            raise ModelError(f"{self._folder.label}: the decoder takes no inputs_embeds, so it can't be shown an image")
        if self._vision is None:
            encoder = compile_for(self._device, self._folder.part("vision_encoder"), self._progress)
            self._vision = Vision(encoder, image_token)

    def after_encoder(self, content: Array) -> Decoding:
        """An empty sequence that attends to this text or spectrogram."""
        if self._encoder is None:
            raise ModelError(f"{self._folder.label} has no encoder; config.json must set is_encoder_decoder")
        return Decoding(self.decoder, self._encoder.for_decoder(content))

    def respond(
        self, tokens: Sequence[int], pixels: Array | None, context: int | None, searching: Searching, answer: Answer
    ) -> Steps[None]:
        fresh = None
        if self._encoder:
            fresh = self.after_encoder(np.array(tokens))
            fresh.append(self._opening)
        elif self._vision and pixels is not None:
            fresh = Decoding(self.decoder)
            fresh.append(tokens, self._vision.splice(tokens, self.decoder.encode(tokens), pixels))
        with nullcontext(fresh) if fresh else self._prefixes.decoding(tokens) as decoding:
            length = decoding.length + len(decoding.unread)
            answer.prompt_length, answer.cached_length = len(tokens) if self._encoder else length, decoding.length
            require_room(length, context)
            most = min(answer.most or sys.maxsize, (context or sys.maxsize) - length + 1)
            search = searching(len(decoding.tokens), most, answer.ends)
            yield from search.run(decoding, answer.take, with_logits=answer.logprobs is not None)


def require_room(length: int, context: int | None) -> None:
    if context and length > context:
        raise InputError(f"the prompt has {length:,} tokens, but the context length is {context:,}; shorten it")
