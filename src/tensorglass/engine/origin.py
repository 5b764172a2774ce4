"""A model's source, which is parsed only if the cache can't answer for it."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tensorglass.engine.sources import locate, split_function
from tensorglass.errors import InputError, ModelError
from tensorglass.extras import require_extra
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import Signature
from tensorglass.runtime.cache import Cache, compiler_identity, key_of

if TYPE_CHECKING:
    import onnx
    import torch

    from tensorglass.formats.source import SourceModel

Source: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto | torch.export.ExportedProgram"
Format: TypeAlias = Literal["onnx", "torch", "coreml"]

_FORMATS: dict[str, Format] = {".pt2": "torch", ".mil": "coreml", ".mlmodel": "coreml"}


def format_of(main_file: Path) -> Format:
    return _FORMATS.get(main_file.suffix.lower(), "onnx")


class Origin:
    def __init__(self, source: Source, cache: Cache) -> None:
        self._cache = cache
        self._content: Any
        self._function: str | None = None
        self.label: str | None = None
        self.format: Format = "onnx"
        if isinstance(source, str | os.PathLike):
            self.label = os.fspath(source)
            file, self._function = split_function(source)
            self._content = locate(file).absolute()
            self.format = format_of(self._content)
        elif isinstance(source, bytes | bytearray | memoryview):
            self._content = bytes(source)
        elif _is_instance(source, "onnx", "ModelProto"):
            self._content = _snapshot(source)
        elif _is_instance(source, "torch.export", "ExportedProgram"):
            self._content, self.format = source, "torch"
        elif _is_instance(source, "torch.nn", "Module"):
            raise InputError("a module must be exported first: pass torch.export.export(module.eval(), example_inputs)")
        else:
            raise InputError(
                "a model is a path, hf:owner/repo/file, ONNX bytes, an onnx.ModelProto or a "
                f"torch.export.ExportedProgram, not {type(source).__name__}"
            )
        self.digest = self._current_digest()
        """None if it is not to be cached."""

    def _current_digest(self) -> str | None:
        if not self._cache.enabled or not isinstance(self._content, Path | bytes):
            return None
        if isinstance(self._content, bytes):
            return hashlib.sha256(self._content).hexdigest()
        try:
            return key_of(self._cache.digest(self._content), self.format, self._function)
        except OSError as error:
            raise ModelError(f"{self.label} can't be read: {error.strerror}") from None

    @functools.cached_property
    def parsed(self) -> SourceModel:
        with self.naming_errors():
            model = self._parse()
            if isinstance(self._content, Path) and self._current_digest() != self.digest:
                raise ModelError("it has changed since it was opened; compile it again")
        return model

    def _parse(self) -> SourceModel:
        if self.format == "torch":
            require_extra("torch", "torch", "reading a PyTorch program")
            from tensorglass.formats.torch import TorchModel

            return TorchModel(self._content)
        if self.format == "coreml":
            from tensorglass.formats.coreml.model import CoreMlModel

            return CoreMlModel(self._content, self._function)
        from tensorglass.formats.onnx import OnnxModel

        return OnnxModel(self._content)

    def release(self) -> None:
        """Let go of the parsed model, which holds a second copy of the weights."""
        vars(self).pop("parsed", None)

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            if self.label and not str(error).startswith(self.label):
                error.args = (f"{self.label}: {error}",)
            raise

    def signature(self) -> Signature:
        key = key_of(compiler_identity(), self.digest, "signature")
        if self.digest and (stored := self._cache.read("programs", key)):
            return Signature.from_json(json.loads(stored))
        with self.naming_errors():
            signature = self.parsed.signature()
        if self.digest:
            self._cache.write("programs", key, json.dumps(signature, default=str).encode())
        return signature

    def initial_buffers(self) -> dict[str, Array]:
        with self.naming_errors():
            return {name: data.copy() for name, data in self.parsed.initial_buffers().items()}

    def stored_bytes(self) -> int:
        """With the weight files that reading has opened."""
        if isinstance(self._content, Path):
            return sum(path.stat().st_size for path in {self._content, *self.parsed.external_files})
        if isinstance(self._content, bytes):
            return len(self._content)
        if self.format == "torch":
            return sum(tensor.nbytes for tensor in self._content.state_dict.values())
        return sum(tensor.ByteSize() for tensor in self._content.graph.initializer)

    def external_digests(self) -> dict[str, str]:
        """Of the weight files that reading has opened, by their paths from the model's folder."""
        if not isinstance(self._content, Path):
            return {}
        return {
            os.path.relpath(path, self._content.parent): self._cache.digest(path) for path in self.parsed.external_files
        }

    def has_external_files(self, digests: dict[str, str]) -> bool:
        if not isinstance(self._content, Path):
            return not digests
        try:
            return all(self._cache.digest(self._content.parent / name) == digest for name, digest in digests.items())
        except OSError:
            return False


def _is_instance(source: object, module: str, kind: str) -> bool:
    """Without importing the module: whoever holds an instance has done so."""
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], kind))


def _snapshot(model: Any) -> Any:
    """The caller may change its message later. One past protobuf's limit of 2 GB has no form as bytes."""
    from google.protobuf.message import EncodeError

    try:
        return model.SerializeToString()
    except (EncodeError, ValueError):
        return model
