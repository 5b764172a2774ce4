"""Compiles one file of a decoder, and finds the roles of its inputs and outputs."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorglass.engine.model import Model
from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import SAMPLING, Signature, TensorSpec
from tensorglass.processors.feeds import empty_past
from tensorglass.processors.folder import Folder
from tensorglass.progress import Progress
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.device import Device
from tensorglass.sources.model_source import ModelSource

_KEPT_LOGITS = ("num_logits_to_keep", "logits_to_keep")
_FROM_ENCODER = re.compile(r"encoder_hidden_states|encoder_attention_mask|past_key_values\.\d+\.encoder\.\w+")

# Makes each of these inputs for a call whose tokens have the positions in range(start, end).
_COUNTED: dict[str, Callable[[int, int, np.dtype[np.generic]], Array]] = {
    "attention_mask": lambda start, end, dtype: np.ones(end, dtype),
    "decoder_attention_mask": lambda start, end, dtype: np.ones(end, dtype),
    "position_ids": lambda start, end, dtype: np.arange(start, end, dtype=dtype),
    "cache_position": lambda start, end, dtype: np.arange(start, end, dtype=dtype),
}


class DecoderModel:
    def __init__(
        self, folder: Folder, file: Path | str, device: Device, progress: Progress | None, has_past: bool
    ) -> None:
        """`has_past` chooses the branch of a merged decoder. Only with it are the caches kept in a state."""
        cache = Cache(True)
        source = ModelSource(file, cache)
        signature, self._label = source.signature(), folder.label
        if signature.metadata.get("custom_metadata_map", {}).get("can_generate") == "False":
            raise ModelError(f"{self._label}: the model does not predict the next token; use `run` for it")
        roles = _roles(folder, signature)
        self.main = self._main_input(roles)
        self.logits = str(folder.setting("genai_config.json", "model.decoder.outputs.logits") or "logits")
        self.embeddings = folder.part("embed_tokens") if "inputs_embeds" in roles else None
        self.is_merged, self.has_mask = "use_cache_branch" in roles, "attention_mask" in roles
        self.samples = device.name != "cpu"
        """Whether it can choose the next token itself."""
        self._counted = [(roles[role], values) for role, values in _COUNTED.items() if role in roles]

        fixed = {"use_cache_branch": has_past} | dict.fromkeys(_KEPT_LOGITS, True)
        values = {roles[role].name: _filled(roles[role], value) for role, value in fixed.items() if role in roles}
        self.model = Model(
            source,
            None,
            batch_of_one(self.main),
            values,
            device,
            cache,
            progress,
            stateful=has_past,
            batched=True,
            last_rows=(self.logits,),
            samples=self.samples,
        )
        if self.logits not in [spec.name for spec in self.model.outputs]:
            raise ModelError(
                f"{self._label}: the model has no output named {self.logits!r}, so it can't predict tokens"
            )
        held = self.model.new_state(progress=progress).inputs if has_past else ()
        known = {self.main.name, SAMPLING.name, *(spec.name for spec, _ in self._counted), *held}
        self._given = [spec for spec in self.model.inputs if spec.name not in known]
        own = [spec for spec in self._given if not _FROM_ENCODER.fullmatch(spec.name)]
        self._pasts = {self._present_name(spec): spec.name for spec in own}
        if not has_past:
            self._pasts = {spec.name: past_name(spec.name) for spec in self.model.outputs} | self._pasts
        unread = own if has_past else [spec for spec in self._given if spec.name.startswith("past")]
        self._empty_pasts = {spec.name: empty_past(folder, spec) for spec in unread}
        self.has_cache, self.holds_all_caches = bool(own or held), bool(held and not self._given)
        self.takes_one_token = self.has_cache and (self.main.shape or ())[1:2] == (1,)

    def feeds(self, rows: Array, start: int, given: Mapping[str, Any], sampling: Sequence[float]) -> dict[str, Any]:
        feeds = {self.main.name: rows.astype(self.main.dtype, copy=False)[None]}
        if self.samples:
            feeds[SAMPLING.name] = np.array(sampling, SAMPLING.dtype)
        for spec, values in self._counted:
            x = values(start, start + len(rows), spec.dtype)
            feeds[spec.name] = x.reshape((1, -1) if spec.shape is None else (1, -1)[2 - len(spec.shape) :])
        known = {**self._empty_pasts, **given}
        return feeds | {spec.name: known[spec.name] for spec in self._given if spec.name in known}

    def pasts(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        """What the next call takes of these outputs."""
        return {past: outputs[present] for present, past in self._pasts.items() if present in outputs}

    def _main_input(self, roles: dict[str, TensorSpec]) -> TensorSpec:
        for role in ("attention_mask", "position_ids"):
            if role in roles and len(roles[role].shape or ()) > 2:
                raise UnsupportedError(f"{self._label}: the decoder's {role} is {roles[role].describe()}, not a matrix")
        if spec := roles.get("inputs_embeds") or roles.get("input_ids"):
            return spec
        raise ModelError(f"{self._label}: the model takes neither input_ids nor inputs_embeds, so it is not a decoder")

    def _present_name(self, past: TensorSpec) -> str:
        names = {re.sub(word, "present", past.name, count=1) for word in ("past_key_values", "past")} - {past.name}
        for spec in self.model.outputs:
            if spec.name in names:
                return spec.name
        raise UnsupportedError(
            f"{self._label}: the decoder's input {past.name!r} is neither a known one nor a past that has a present"
        )


def batch_of_one(main: TensorSpec) -> dict[str, int]:
    """The pin for a model's batch size. Each sequence is a call of its own, even in a batch."""
    return {size: 1 for size in (main.shape or ())[:1] if isinstance(size, str)}


def past_name(present: str) -> str:
    return present.replace("present", "past_key_values", 1)


def _filled(spec: TensorSpec, value: bool) -> Array:
    return np.full([1] * len(spec.shape or ()), value, spec.dtype)


def _roles(folder: Folder, signature: Signature) -> dict[str, TensorSpec]:
    """The inputs by their usual names, which genai_config.json may map to others."""
    stated = folder.setting("genai_config.json", "model.decoder.inputs")
    usual = {str(name): role for role, name in stated.items()} if isinstance(stated, dict) else {}
    return {usual.get(spec.name, spec.name): spec for spec in signature.inputs}
