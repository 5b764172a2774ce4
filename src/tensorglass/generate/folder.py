"""The files of a language model, in a folder or in a repository on the Hugging Face hub."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorglass.errors import InputError, ModelError, UnsupportedError
from tensorglass.sources.checkpoints import CONFIG
from tensorglass.sources.hub import HubPath, fetch_file, is_absent
from tensorglass.sources.locating import readable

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
        self._hub = HubPath.parse(self.label) if self.label.startswith("hf:") else None
        self._documents: dict[str, dict[str, Any]] = {}
        if not self._hub and not os.path.isdir(source):
            problem = "is not a folder" if os.path.exists(source) else "does not exist"
            raise ModelError(f"{self.label} {problem}; give the folder of a model and its tokenizer, or hf:owner/repo")

    def find(self, name: str) -> Path | None:
        if not self._hub:
            path = os.path.join(self.label, name)
            return readable(Path(path)) if os.path.exists(path) else None
        return None if is_absent(self._hub / name) else fetch_file(self._hub / name)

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
        if path := self._find_part(stems):
            return path
        raise self._missing(" or ".join(stem + self._suffix for stem in stems))

    def decoder(self) -> Path | str:
        """Its ONNX file, or else the folder itself as a checkpoint."""
        name = self.setting("genai_config.json", "model.decoder.filename")
        if name is None:
            return self._find_part(_DECODERS) or self._as_checkpoint() or self.part(*_DECODERS)
        if not isinstance(name, str) or not all(map(_PLAIN_NAME.fullmatch, name.split("/"))):
            raise ModelError(f"{self.label}: genai_config.json names the decoder {name!r}, which is outside the folder")
        name = name.removesuffix(".onnx") + self._suffix
        if path := self.find(name):
            return path
        raise self._missing(name)

    def _find_part(self, stems: Sequence[str]) -> Path | None:
        names = (folder + stem + self._suffix for stem in stems for folder in ("onnx/", ""))
        return next(filter(None, map(self.find, names)), None)

    def _as_checkpoint(self) -> str | None:
        if self._suffix != ".onnx" or not self.find(CONFIG) or self._onnx_files():
            return None
        if self.setting(CONFIG, "is_encoder_decoder"):
            raise UnsupportedError(f"{self.label} has an encoder too; text is generated only from a decoder alone")
        return self.label

    def _onnx_files(self) -> list[str]:
        folder = Path(self.label)
        return [] if self._hub else sorted(p.name for p in (*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")))

    def _missing(self, names: str) -> ModelError:
        present = self._onnx_files()
        hint = f"it has {', '.join(present)}" if present else "it must hold a model that was exported to ONNX"
        return ModelError(f"{self.label} has no {names}; {hint}")
