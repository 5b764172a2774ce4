"""The files of a language model, in a folder or in a repository on the Hugging Face hub."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from tensorglass.errors import InputError, ModelError
from tensorglass.sources.locating import locate

_HUB_FOLDER = re.compile(r"hf:(\w[\w.-]*/\w[\w.-]*)((?:/\w[\w.-]*)*)/?", re.ASCII)
_PLAIN_NAME = re.compile(r"\w[\w.-]*")
_DECODERS = ("decoder_model_merged", "model", "decoder_model")


class Folder:
    """A file on the hub is downloaded when it is first asked for."""

    def __init__(self, source: str | os.PathLike[str], variant: str | None = None) -> None:
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"a language model is a folder or hf:owner/repo, not {type(source).__name__}")
        if variant is not None and not _PLAIN_NAME.fullmatch(str(variant)):
            raise InputError(f"a variant is the end of a file's name, as q4 is in model_q4.onnx, not {variant!r}")
        self.label = os.fspath(source)
        self._suffix = f"_{variant}.onnx" if variant else ".onnx"
        self._hub = _HUB_FOLDER.fullmatch(self.label)
        self._documents: dict[str, dict[str, Any]] = {}
        if not self._hub and not os.path.isdir(source):
            problem = "is not a folder" if os.path.exists(source) else "does not exist"
            raise ModelError(f"{self.label} {problem}; give the folder of a model and its tokenizer, or hf:owner/repo")

    def find(self, name: str) -> Path | None:
        if not self._hub:
            path = os.path.join(self.label, name)
            return locate(path) if os.path.exists(path) else None
        repo, name = self._hub[1], f"{self._hub[2]}/{name}".lstrip("/")
        return None if _is_absent(repo, name) else locate(f"hf:{repo}/{name}")

    def text(self, name: str) -> str | None:
        try:
            return path.read_text("utf-8-sig") if (path := self.find(name)) else None
        except UnicodeDecodeError:
            raise ModelError(f"{self.label}: {name} is not UTF-8 text") from None

    def json(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        if name not in self._documents:
            text = self.text(name)
            try:
                document = {} if text is None else json.loads(text)
            except (ValueError, RecursionError) as error:
                raise ModelError(f"{self.label}: {name} is not valid JSON: {error}") from None
            if not isinstance(document, dict):
                raise ModelError(f"{self.label}: {name} does not hold a JSON object")
            self._documents[name] = document
        return self._documents[name]

    def setting(self, name: str, path: str) -> Any:
        """What a JSON file has under keys that are joined by dots, or None."""
        found: Any = self.json(name)
        for key in path.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def part(self, *stems: str) -> Path:
        """The first of these ONNX models that there is, in the chosen variant."""
        names = [stem + self._suffix for stem in stems]
        for name in names:
            if path := self.find(f"onnx/{name}") or self.find(name):
                return path
        raise self._missing(" or ".join(names))

    def decoder(self) -> Path:
        name = self.setting("genai_config.json", "model.decoder.filename")
        if name is None:
            return self.part(*_DECODERS)
        if not isinstance(name, str) or not all(map(_PLAIN_NAME.fullmatch, name.split("/"))):
            raise ModelError(f"{self.label}: genai_config.json names the decoder {name!r}, which is outside the folder")
        name = name.removesuffix(".onnx") + self._suffix
        if path := self.find(name):
            return path
        raise self._missing(name)

    def _missing(self, names: str) -> ModelError:
        folder = Path(self.label)
        present = [] if self._hub else sorted(p.name for p in (*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")))
        hint = f"it has {', '.join(present)}" if present else "it must hold a model that was exported to ONNX"
        return ModelError(f"{self.label} has no {names}; {hint}")


def _is_absent(repo: str, name: str) -> bool:
    """The hub's cache remembers that a file is absent, so a second start needs no network."""
    import huggingface_hub as hub
    from huggingface_hub import constants, errors

    with suppress(Exception):  # `locate` meets any other failure again, and explains it
        if (cached := hub.try_to_load_from_cache(repo, name)) is not None:
            return not isinstance(cached, str)
        try:
            hub.hf_hub_download(repo, name)
        except errors.LocalEntryNotFoundError as error:
            # A mirror may answer with a bare 404. A network that is down proves nothing, unless the user chose that.
            response = getattr(error.__cause__, "response", None)
            return constants.HF_HUB_OFFLINE or getattr(response, "status_code", None) == HTTPStatus.NOT_FOUND
        except errors.EntryNotFoundError:
            return True
    return False
