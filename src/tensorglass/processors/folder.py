"""The files of a language model, in a folder or in a repository on the Hugging Face hub."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tensorglass.errors import InputError, ModelError
from tensorglass.sources.checkpoints import CONFIG
from tensorglass.sources.hub import HubPath, fetch_file, is_absent
from tensorglass.sources.locating import readable

_PLAIN_NAME = re.compile(r"\w[\w.-]*")
_DECODERS = ("decoder_model_merged", "model", "decoder_model")


class DecoderFiles(NamedTuple):
    with_past: Path | str
    first: Path | None = None
    """For the first tokens, if they have a model of their own."""
    encoder: Path | str | None = None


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
        self._documents: dict[str, Any] = {}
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
        if not isinstance(document := self.document(name), dict):
            raise ModelError(f"{self.label}: {name} does not hold a JSON object")
        return document

    def document(self, name: str) -> Any:
        """As `json`, for a file that may hold something else."""
        if name not in self._documents:
            text = self.text(name)
            try:
                self._documents[name] = {} if text is None else json.loads(text)
            except (ValueError, RecursionError) as error:
                raise ModelError(f"{self.label}: {name} is not valid JSON: {error}") from None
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

    def has_part(self, stem: str) -> bool:
        return self._find_part([stem]) is not None

    def whole_model(self) -> Path | str:
        """Its ONNX file, or else the folder itself as a checkpoint."""
        return self._find_part(["model"]) or self._as_checkpoint() or self.part("model")

    def decoder(self) -> DecoderFiles:
        """Its ONNX files, or else the folder itself as a checkpoint."""
        has_encoder = self.setting(CONFIG, "is_encoder_decoder")
        file = self._decoder_file()
        if isinstance(file, str):
            return DecoderFiles(f"{file}#decoder", None, f"{file}#encoder") if has_encoder else DecoderFiles(file)
        is_first = file.name == f"decoder_model{self._suffix}"
        with_past = self._find_part(["decoder_with_past_model"]) if is_first else None
        return DecoderFiles(with_past or file, with_past and file, self.part("encoder_model") if has_encoder else None)

    def _decoder_file(self) -> Path | str:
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
        return self.label if self._suffix == ".onnx" and self.find(CONFIG) and not self._onnx_files() else None

    def _onnx_files(self) -> list[str]:
        folder = Path(self.label)
        return [] if self._hub else sorted(p.name for p in (*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")))

    def _missing(self, names: str) -> ModelError:
        present = self._onnx_files()
        hint = f"it has {', '.join(present)}" if present else "it must hold a model that was exported to ONNX"
        return ModelError(f"{self.label} has no {names}; {hint}")
