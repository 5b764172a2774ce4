"""Runs sequences through a decoder, several at a time, each with its own caches."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorglass.engine.model import compile_for
from tensorglass.engine.state import State
from tensorglass.errors import Error
from tensorglass.generate.decoder_model import DecoderModel
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import NEXT_TOKEN
from tensorglass.processors import config
from tensorglass.processors.folder import DecoderFiles, Folder
from tensorglass.progress import Progress
from tensorglass.runtime.device import Device


class Decoder:
    """Some exports have one model, or one branch, for the first tokens, and another for those that have a past."""

    def __init__(self, folder: Folder, files: DecoderFiles, device: Device, progress: Progress | None) -> None:
        self.device = device
        self.later = later = DecoderModel(folder, files.with_past, device, progress, has_past=True)
        self.first = later
        if files.first or later.is_merged:
            self.first = DecoderModel(folder, files.first or files.with_past, device, progress, has_past=False)
        self._embedder = compile_for(device, later.embeddings, progress) if later.embeddings else None

        # A model for a past may have been traced for one token, and a decoder without a mask may align its causal one
        # with the first key. Those get their prompt whole, and anything after it a token at a time.
        is_plain = self.first is later and later.has_mask and not config.positions_depend_on_length(folder)
        self.extends = is_plain and later.has_cache and not later.takes_one_token
        """Whether it takes any number of tokens after a past."""
        self.can_resume = (self.extends or later.takes_one_token) and self.first is later and later.holds_all_caches
        """Whether a sequence can go on from any earlier point."""

    def encode(self, tokens: Sequence[int]) -> Array:
        """What the decoder takes for these tokens, a row for each: their numbers, or their embeddings."""
        if self._embedder is None:
            return np.array(tokens, self.later.main.dtype)
        spec = self._embedder.inputs[0]
        embeddings, *_ = self._embedder.run({spec.name: np.array([tokens], spec.dtype)}).values()
        rows: Array = embeddings[0]
        return rows

    def read(self, counts: Mapping[Decoding, int]) -> dict[Decoding, Error]:
        """Moves each sequence on by so many of its unread rows. Gives the errors of those that could not be."""
        errors = {}
        models = {own: self.later if own.length else self.first for own in counts}
        for model in set(models.values()):
            batch = [own for own in counts if models[own] is model]
            calls = [model.feeds(own.unread[: counts[own]], own.length, own.given, own.sampling) for own in batch]
            states = [own.state for own in batch] if model is self.later else None
            for own, outputs in zip(batch, model.model.run_batch(calls, states, return_exceptions=True), strict=True):
                if isinstance(outputs, Error):
                    errors[own] = outputs
                else:
                    chosen = outputs[NEXT_TOKEN if own.sampling else model.logits]
                    own.move_on(counts[own], self.device.fetch(chosen), model.pasts(outputs))
        return errors


class Decoding:
    """One sequence, with its caches."""

    def __init__(self, decoder: Decoder, given: Mapping[str, Array] | None = None) -> None:
        """`given` has the inputs that come from an encoder."""
        self.decoder = decoder
        self.state: State = decoder.later.model.new_state()
        self.given: dict[str, Any] = {name: decoder.device.keep(x) for name, x in (given or {}).items()}
        """Those inputs, and the caches that the state does not hold."""
        self.tokens: list[int] = []
        self.length = 0
        """How many rows the caches hold."""
        self.unread: Array = np.empty(0)
        self.is_read = True
        self.logits: Array = np.empty(0)
        """For the token that follows, once all is read."""
        self.sampling: Sequence[float] = ()
        """With these settings, the decoder gives no logits, but the token that it has `chosen`."""
        self.chosen = 0
        self._is_whole = False

    def append(self, tokens: Sequence[int], rows: Array | None = None) -> None:
        """`rows` stand for the tokens if they have an image's among them. Some decoders let those see each other."""
        new = self.decoder.encode(tokens) if rows is None else rows
        self.unread = np.concatenate([self.unread, new]) if len(self.unread) else new
        self.tokens += tokens
        self.is_read, self._is_whole = False, rows is not None

    def next_count(self, most: int) -> int:
        """How many rows to read next. It is more than `most` only if they can't be split."""
        decoder = self.decoder
        if decoder.extends and not self._is_whole:
            return min(len(self.unread), most)
        return 1 if (self.length and not decoder.extends) or decoder.first.takes_one_token else len(self.unread)

    def move_on(self, count: int, result: Array, pasts: dict[str, Array]) -> None:
        """The `result` is the logits, or with `sampling` the token."""
        decoder = self.decoder
        if decoder.first is not decoder.later and not self.length:
            self.state._replace([pasts.pop(name) for name in self.state.inputs])
        self.given = self.given | {name: decoder.device.keep(decoder.device.fetch(x)) for name, x in pasts.items()}
        self.is_read = count == len(self.unread)
        if decoder.later.has_cache:  # or else it reads the whole text again for each token
            self.length, self.unread = self.length + count, self.unread[count:]
        if self.sampling:
            self.chosen = result.item()
        else:
            rows = result.reshape(-1, result.shape[-1])
            self.logits = rows[-1].astype(np.float32, copy=len(rows) > 1)  # a view would keep all the rows alive

    def copy(self, length: int | None = None) -> Decoding:
        """With `length`, which needs `Decoder.can_resume`, the copy has only so many tokens."""
        twin = copy.copy(self)
        twin.state, twin.tokens = self.state.copy(length), self.tokens.copy()
        if length is not None:
            twin.truncate(length)
        return twin

    def truncate(self, length: int) -> None:
        self.state.truncate(length)
        self.tokens, self.length, self.unread = self.tokens[:length], length, self.unread[:0]
        self.sampling = ()
