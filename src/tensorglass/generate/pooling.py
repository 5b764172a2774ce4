"""Turns a text's token vectors into one, by the modules that a sentence-transformers repository declares."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.extras import require_extra
from tensorglass.ir.dtypes import Array
from tensorglass.processors.folder import Folder

Module: TypeAlias = Callable[[Array], Array]

MODULES, SETTINGS = "modules.json", "sentence_bert_config.json"

# Each mode has the switch that older repositories set for it. Several modes are joined in this order.
_MODES: dict[str, tuple[str, Module]] = {
    "cls": ("cls_token", lambda x: x[0]),
    "max": ("max_tokens", lambda x: x.max(0)),
    "mean": ("mean_tokens", lambda x: x.mean(0)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda x: x.sum(0) / len(x) ** 0.5),
    "weightedmean": ("weightedmean_tokens", lambda x: np.average(x, 0, np.arange(1, len(x) + 1))),
    "lasttoken": ("lasttoken", lambda x: x[-1]),
}
_ACTIVATIONS: dict[str, Module] = {"Tanh": np.tanh, "Identity": lambda x: x}


def declared(folder: Folder) -> Module:
    """With no declaration it is the mean, as in sentence-transformers."""
    listed = folder.document(MODULES) or []
    if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
        raise ModelError(f"{folder.label}: {MODULES} does not hold a list of modules")
    modules = [_module(folder, entry) for entry in listed[1:]] or [_MODES["mean"][1]]
    return lambda states: functools.reduce(lambda x, module: module(x), modules, states)


def default_prompt(folder: Folder) -> str:
    name = folder.setting("config_sentence_transformers.json", "default_prompt_name")
    return str((name and folder.setting("config_sentence_transformers.json", f"prompts.{name}")) or "")


def normalized(x: Array) -> Array:
    unit: Array = x / max(float(np.sqrt(np.square(x).sum())), 1e-12)
    return unit


def _module(folder: Folder, entry: dict[str, Any]) -> Module:
    kind, path = str(entry.get("type")).rpartition(".")[2], str(entry.get("path"))
    if kind == "Normalize":
        return normalized
    if kind not in ("Pooling", "Dense") or not re.fullmatch(r"\w[\w.-]*", path):
        raise UnsupportedError(f"{folder.label}: the module {kind!r} in {path!r} is not supported")
    if not (settings := folder.json(f"{path}/config.json")):
        raise ModelError(f"{folder.label} has no {path}/config.json; copy it from the model's repository")
    return _pooling(folder, settings) if kind == "Pooling" else _dense(folder, path, settings)


def _pooling(folder: Folder, settings: dict[str, Any]) -> Module:
    switched = [mode for mode, (switch, _) in _MODES.items() if settings.get(f"pooling_mode_{switch}")]
    stated = settings.get("pooling_mode") or switched or "mean"
    modes = list(map(str, stated if isinstance(stated, list) else [stated]))
    if not set(modes) <= _MODES.keys() or (settings.get("include_prompt") is False and default_prompt(folder)):
        raise UnsupportedError(f"{folder.label}: its pooling, {settings}, is not supported")
    return lambda x: np.concatenate([_MODES[mode][1](x) for mode in modes])


def _dense(folder: Folder, path: str, settings: dict[str, Any]) -> Module:
    require_extra("transformers", "safetensors", "a Dense module")
    import safetensors.numpy

    activation = _ACTIVATIONS.get(str(settings.get("activation_function")).rpartition(".")[2])
    if not (file := folder.find(f"{path}/model.safetensors")) or not activation:
        raise UnsupportedError(f"{folder.label}: {path} needs a model.safetensors, and Tanh or Identity")
    try:
        stored = safetensors.numpy.load_file(file)
        weight, bias = stored["linear.weight"].astype(np.float32), stored.get("linear.bias", 0)
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise ModelError(f"{folder.label}: {path}/model.safetensors can't be read: {error}") from None
    return lambda x: activation(np.einsum("oi,i", weight, x) + bias)
