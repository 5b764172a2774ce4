"""Finds the roles of a decoder's inputs and outputs, and runs one sequence through it with its caches."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tensorglass.engine.model import Model, compile_for
from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.generate import config
from tensorglass.generate.folder import Folder
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import Signature, TensorSpec
from tensorglass.progress import Progress
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.device import Device
from tensorglass.sources.model_source import ModelSource

_CHUNK_TOKENS = 256
_KEPT_LOGITS = ("num_logits_to_keep", "logits_to_keep")

# Makes each of these inputs for a call whose tokens have the positions in range(start, end).
_COUNTED: dict[str, Callable[[int, int, np.dtype[np.generic]], Array]] = {
    "attention_mask": lambda start, end, dtype: np.ones(end, dtype),
    "position_ids": lambda start, end, dtype: np.arange(start, end, dtype=dtype),
    "cache_position": lambda start, end, dtype: np.arange(start, end, dtype=dtype),
    "use_cache_branch": lambda start, end, dtype: np.array([start > 0], dtype),
}


class Decoder:
    def __init__(self, folder: Folder, file: Path | str, device: Device, progress: Progress | None) -> None:
        cache = Cache(True)
        source = ModelSource(file, cache)
        signature = source.signature()
        self._label = folder.label
        if signature.metadata.get("custom_metadata_map", {}).get("can_generate") == "False":
            raise ModelError(f"{self._label}: the model does not predict the next token; use `run` for it")
        roles = _roles(folder, signature)
        self.main = self._main_input(roles)
        self.counted = [(roles[role], values) for role, values in _COUNTED.items() if role in roles]
        embedder = folder.part("embed_tokens") if "inputs_embeds" in roles else None

        batch = {size: 1 for size in (self.main.shape or ())[:1] if isinstance(size, str)}
        counts = [roles[role] for role in _KEPT_LOGITS if role in roles]
        kept = {spec.name: np.ones([1] * len(spec.shape or ()), spec.dtype) for spec in counts}
        self.model = Model(source, None, batch, kept, device, cache, progress, stateful=True)
        self.logits = self._logits_name(folder)
        self._embedder = compile_for(device, embedder, progress) if embedder else None

        known = {self.main.name, *(spec.name for spec, _ in self.counted)}
        state = self.model.new_state(progress=progress)
        others = [spec for spec in self.model.inputs if spec.name not in {*known, *state.inputs}]
        self.presents = {spec.name: self._present_name(spec) for spec in others}
        """For each cache that the state does not hold, the name of its output by the name of its input."""
        self.empty_pasts = {spec.name: self._empty(spec, config.head_size(folder)) for spec in others}
        self.has_cache = bool(others or state.inputs)

        # A merged decoder's branch with a past may have been traced for one token, and a decoder without a mask may
        # align its causal one with the first key, so those get their prompt whole.
        extends = self.has_cache and "attention_mask" in roles and "use_cache_branch" not in roles
        self.chunk = _CHUNK_TOKENS if extends and not config.positions_depend_on_length(folder) else None
        if self.has_cache and (self.main.shape or ())[1:2] == (1,):
            self.chunk = 1

    @property
    def takes_embeddings(self) -> bool:
        return self._embedder is not None

    def encode(self, tokens: Sequence[int]) -> Array:
        """What the decoder takes for these tokens, a row for each: their numbers, or their embeddings."""
        if self._embedder is None:
            return np.array(tokens, self.main.dtype)
        spec = self._embedder.inputs[0]
        embeddings, *_ = self._embedder.run({spec.name: np.array([tokens], spec.dtype)}).values()
        rows: Array = embeddings[0]
        return rows

    def _main_input(self, roles: dict[str, TensorSpec]) -> TensorSpec:
        for role in ("attention_mask", "position_ids"):
            if role in roles and len(roles[role].shape or ()) > 2:
                raise UnsupportedError(f"{self._label}: the decoder's {role} is {roles[role].describe()}, not a matrix")
        if spec := roles.get("inputs_embeds") or roles.get("input_ids"):
            return spec
        raise ModelError(f"{self._label}: the model takes neither input_ids nor inputs_embeds, so it is not a decoder")

    def _logits_name(self, folder: Folder) -> str:
        name = str(folder.setting("genai_config.json", "model.decoder.outputs.logits") or "logits")
        if name not in [spec.name for spec in self.model.outputs]:
            raise ModelError(f"{self._label}: the model has no output named {name!r}, so it can't predict tokens")
        return name

    def _present_name(self, past: TensorSpec) -> str:
        names = {re.sub(word, "present", past.name, count=1) for word in ("past_key_values", "past")} - {past.name}
        for spec in self.model.outputs:
            if spec.name in names:
                return spec.name
        raise UnsupportedError(
            f"{self._label}: the decoder's input {past.name!r} is neither a known one nor a past that has a present"
        )

    def _empty(self, past: TensorSpec, head_size: int | None) -> Array:
        shape = [1 if isinstance(size, str) and "batch" in size else size for size in past.shape or ()]
        if sum(isinstance(size, str) for size in shape) > 1 and isinstance(shape[-1], str) and head_size:
            shape[-1] = head_size
        if sum(isinstance(size, str) for size in shape) > 1 and isinstance(shape[0], str):
            shape[0] = 1
        if past.shape is None or sum(isinstance(size, str) for size in shape) > 1:
            raise UnsupportedError(f"{self._label}: the sizes of {past.name!r}, {past.describe()}, are not stated")
        return np.zeros([size if isinstance(size, int) else 0 for size in shape], past.dtype)


class Decoding:
    """One sequence, with its caches."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._state = decoder, decoder.model.new_state()
        self._pasts = decoder.empty_pasts
        self._history: list[Array] = []
        self.length = 0

    def extend(self, rows: Array, whole: bool = False) -> Array:
        """The logits for the token after these rows. Unless they must go in `whole`, they go a chunk at a time."""
        if not self._decoder.has_cache:
            self._history.append(rows)
            rows, self.length = np.concatenate(self._history), 0
        chunk = self._decoder.chunk
        if chunk is None or (whole and chunk > 1):
            chunk = len(rows)
        for start in range(0, len(rows), chunk):
            logits = self._run(rows[start : start + chunk])
        return logits

    def _run(self, rows: Array) -> Array:
        decoder, start, end = self._decoder, self.length, self.length + len(rows)
        feeds = {decoder.main.name: rows.astype(decoder.main.dtype, copy=False)[None], **self._pasts}
        for spec, values in decoder.counted:
            x = values(start, end, spec.dtype)
            feeds[spec.name] = x.reshape((1, -1) if spec.shape is None else (1, -1)[2 - len(spec.shape) :])
        outputs = decoder.model.run(feeds, state=self._state)
        self._pasts = {past: outputs[present] for past, present in decoder.presents.items()}
        self.length = end
        logits = outputs[decoder.logits]
        last: Array = logits.reshape(-1, logits.shape[-1])[-1]
        return last if len(rows) == 1 else last.copy()  # a view would keep every position's logits alive


def _roles(folder: Folder, signature: Signature) -> dict[str, TensorSpec]:
    """The inputs by their usual names, which genai_config.json may map to others."""
    stated = folder.setting("genai_config.json", "model.decoder.inputs")
    usual = {str(name): role for role, name in stated.items()} if isinstance(stated, dict) else {}
    return {usual.get(spec.name, spec.name): spec for spec in signature.inputs}
