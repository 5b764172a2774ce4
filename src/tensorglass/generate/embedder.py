"""Text to vectors."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence

import numpy as np

from tensorglass.engine.devices import open_device
from tensorglass.errors import InputError, ModelError
from tensorglass.extras import require_extra
from tensorglass.generate import pooling
from tensorglass.generate.encoder import Encoder
from tensorglass.ir.dtypes import Array
from tensorglass.processors import config
from tensorglass.processors.folder import Folder
from tensorglass.processors.tokenizer import Tokenizer
from tensorglass.progress import Progress

BATCH_TOKENS, BATCH_TEXTS = 1024, 64
_STATES = ("last_hidden_state", "token_embeddings")


class Embedder:
    """A text encoder with its tokenizer and its pooling, from a folder or `hf:owner/repo`.

    The options are those of `TextModel`. Any number of threads may use it at once.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        variant: str | None = None,
        threads: int | None = None,
        progress: Progress | None = None,
        device: str | None = None,
        math: str | None = None,
    ) -> None:
        require_extra("generate", "tokenizers", "embedding text")
        opened = open_device("cpu" if device is None else device, threads, "default" if math is None else math)
        folder = Folder(source, variant)
        self._tokenizer, self._pool = Tokenizer(folder), pooling.declared(folder)
        self._prefix, self._is_lower = pooling.default_prompt(folder), folder.setting(pooling.SETTINGS, "do_lower_case")
        self.max_length = config.embedding_length(folder)
        """Longer texts are cut to this many tokens."""
        self._encoder = Encoder(folder.whole_model(), opened, progress, batched=True)
        names = [spec.name for spec in self._encoder.model.outputs]
        if not (states := [name for name in _STATES if name in names]):
            raise ModelError(f"{folder.label} gives no last_hidden_state, so it is not a text encoder without a head")
        self._states = states[0]
        self.size = len(self._embed_batch([self._tokenize("a")])[0])
        """The length of each vector."""

    def embed(self, texts: str | Sequence[str | Sequence[int]]) -> Array:
        """A float32 vector for each text or list of tokens, in their order. A lone text gives a lone vector."""
        if isinstance(texts, str):
            vector: Array = self.embed([texts])[0]
            return vector
        if not isinstance(texts, Sequence | np.ndarray):
            raise InputError(f"the texts must be a list, not {type(texts).__name__}")
        tokens = list(map(self._tokenize, texts))
        vectors = np.empty((len(tokens), self.size), np.float32)
        for batch in _batches(tokens):
            vectors[batch] = self._embed_batch([tokens[position] for position in batch])
        return vectors

    def _tokenize(self, text: str | Sequence[int]) -> list[int]:
        if isinstance(text, str):
            whole = (self._prefix + text).strip()
            tokens = self._tokenizer.encode_cut(whole.lower() if self._is_lower else whole, self.max_length)
        else:
            tokens = self._tokenizer.checked(text)[: self.max_length]
        if not tokens:
            raise InputError("a text is empty")
        return tokens

    def _embed_batch(self, texts: Sequence[Sequence[int]]) -> list[Array]:
        results = self._encoder.model.run_batch([self._encoder.feeds(np.array(tokens)) for tokens in texts])
        return [self._pool(outputs[self._states][0].astype(np.float32, copy=False)) for outputs in results]


def _batches(texts: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """Positions, longest first, so that the first batch sets the size of the working memory."""
    order = sorted(range(len(texts)), key=lambda position: -len(texts[position]))
    while order:
        totals = itertools.accumulate(len(texts[position]) for position in order[:BATCH_TEXTS])
        count = max(sum(total <= BATCH_TOKENS for total in totals), 1)
        yield order[:count]
        del order[:count]
