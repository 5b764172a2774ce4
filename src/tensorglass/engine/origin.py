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
from typing import TYPE_CHECKING, Any, TypeAlias

from tensorglass.engine.sources import locate
from tensorglass.errors import InputError, ModelError
from tensorglass.ir.dtypes import DType
from tensorglass.ir.signature import Signature, TensorSpec
from tensorglass.runtime.cache import Cache, compiler_identity, key_of

if TYPE_CHECKING:
    import onnx

    from tensorglass.formats.onnx import OnnxModel

Source: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto"


class Origin:
    def __init__(self, source: Source, cache: Cache) -> None:
        self._cache = cache
        self._content: Path | bytes | onnx.ModelProto
        if isinstance(source, str | os.PathLike):
            self.label: str | None = os.fspath(source)
            self._content = locate(source).absolute()
        elif isinstance(source, bytes | bytearray | memoryview):
            self.label, self._content = None, bytes(source)
        elif "onnx" in sys.modules and isinstance(source, sys.modules["onnx"].ModelProto):
            self.label, self._content = None, _snapshot(source)
        else:
            raise InputError(
                f"a model is a path, hf:owner/repo/file, bytes or an onnx.ModelProto, not {type(source).__name__}"
            )
        self.digest = self._current_digest()
        """None if it is not to be cached."""

    def _current_digest(self) -> str | None:
        if not self._cache.enabled or not isinstance(self._content, Path | bytes):
            return None
        if isinstance(self._content, bytes):
            return hashlib.sha256(self._content).hexdigest()
        try:
            return self._cache.digest(self._content)
        except OSError as error:
            raise ModelError(f"{self.label} can't be read: {error.strerror}") from None

    @functools.cached_property
    def parsed(self) -> OnnxModel:
        from tensorglass.formats.onnx import OnnxModel

        with self.naming_errors():
            model = OnnxModel(self._content)
            if isinstance(self._content, Path) and self._current_digest() != self.digest:
                raise ModelError("it has changed since it was opened; compile it again")
        return model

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
            *lists, metadata = json.loads(stored)
            inputs, outputs, optional = (tuple(_spec(*spec) for spec in specs) for specs in lists)
            return Signature(inputs, outputs, optional, metadata)
        with self.naming_errors():
            signature = self.parsed.signature()
        if self.digest:
            self._cache.write("programs", key, json.dumps(signature, default=str).encode())
        return signature

    def stored_bytes(self) -> int:
        """With the weight files that reading has opened."""
        if isinstance(self._content, Path):
            return sum(path.stat().st_size for path in {self._content, *self.parsed.external_files})
        if isinstance(self._content, bytes):
            return len(self._content)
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


def _snapshot(model: onnx.ModelProto) -> bytes | onnx.ModelProto:
    """The caller may change its message later. One past protobuf's limit of 2 GB has no form as bytes."""
    from google.protobuf.message import EncodeError

    try:
        return model.SerializeToString()
    except (EncodeError, ValueError):
        return model


def _spec(name: str, element: str, shape: list[Any] | None) -> TensorSpec:
    return TensorSpec(name, DType.named(element), None if shape is None else tuple(shape))
