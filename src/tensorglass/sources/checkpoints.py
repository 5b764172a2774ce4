"""The files of a transformers checkpoint: its configuration, and its weights as safetensors."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path

from tensorglass.errors import ModelError

CONFIG = "config.json"
_WEIGHTS, _INDEX_SUFFIX = "model.safetensors", ".index.json"
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+(?=\.safetensors$)")
_SHARD = re.compile(r"\w[\w.-]*\.safetensors")

FindFile = Callable[[str], Path | None]
"""Gives a file of one folder by its name, or None if there is none."""


def names_a_checkpoint(name: str) -> bool:
    return name == CONFIG or name.removesuffix(_INDEX_SUFFIX).endswith(".safetensors")


def local_files(named: Path) -> list[Path]:
    def find(name: str) -> Path | None:
        return path if (path := named.with_name(name)).is_file() else None

    return [named.with_name(CONFIG), *weight_files(named.name, find)]


def weight_files(named: str, find: FindFile) -> list[Path]:
    """`named` is the file by which the user named the checkpoint. One shard stands for all."""
    name = _WEIGHTS if named == CONFIG else _SHARD_NUMBER.sub("", named.removesuffix(_INDEX_SUFFIX))
    if whole := find(name):
        return [whole]
    if not (index := find(name + _INDEX_SUFFIX)):
        raise ModelError(
            f"it has no {name}, and pickled weights such as pytorch_model.bin are never opened; save it again with "
            "save_pretrained, or name a model's file in it, such as onnx/model.onnx"
        )
    shards = []
    for shard in _shard_names(index):
        if not (path := find(shard)):
            raise ModelError(f"{index.name} lists {shard}, which is missing; download it too")
        shards.append(path)
    return shards


def _shard_names(index: Path) -> list[str]:
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        is_plain = all(map(_SHARD.fullmatch, names))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ModelError(f"{index.name} is damaged; download it again") from None
    if not is_plain:
        raise ModelError(f"{index.name} lists a file that is not a .safetensors file in its own folder")
    return names
