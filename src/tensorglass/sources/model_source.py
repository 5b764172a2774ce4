"""A model's source, which is parsed only if the cache can't answer for it."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tensorglass.errors import InputError, ModelError, naming_model
from tensorglass.extras import require_extra
from tensorglass.formats.artefact.index import Artefact
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import NotATensorError, Signature
from tensorglass.ir.structures import MARK
from tensorglass.runtime.cache import Cache, compiler_identity, key_of
from tensorglass.runtime.container import MAGIC, is_container
from tensorglass.sources.locating import locate, split_function
from tensorglass.sources.pins import Variant, input_types

if TYPE_CHECKING:
    import onnx
    import torch

    from tensorglass.formats.parsed import ParsedModel
    from tensorglass.ir.graph import Graph

Source: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto | torch.export.ExportedProgram"
Format: TypeAlias = Literal["onnx", "torch", "coreml", "artefact"]

_FORMATS: dict[str, Format] = {".pt2": "torch", ".mil": "coreml", ".mlmodel": "coreml"}


def format_of(main_file: Path) -> Format:
    return "artefact" if is_container(main_file) else _FORMATS.get(main_file.suffix.lower(), "onnx")


class ModelSource:
    def __init__(self, source: Source | Artefact, cache: Cache) -> None:
        self._cache = cache
        self.content: Any
        """The main file's path, or the model itself."""
        self._function: str | None = None
        self.label: str | None = None
        self.format: Format = "onnx"
        if isinstance(source, str | os.PathLike):
            self.label = os.fspath(source)
            file, self._function = split_function(source)
            self.content = locate(file).absolute()
            self.format = format_of(self.content)
        elif isinstance(source, bytes | bytearray | memoryview):
            self.content = bytes(source)
            self.format = "artefact" if self.content.startswith(MAGIC) else "onnx"
        elif isinstance(source, Artefact):
            self.content, self.format, self.label = source, "artefact", str(source.path) if source.path else None
        elif _is_instance(source, "onnx", "ModelProto"):
            self.content = snapshot(source)
        elif _is_instance(source, "torch.export", "ExportedProgram"):
            self.content, self.format = source, "torch"
        elif _is_instance(source, "torch.nn", "Module"):
            raise InputError("a module must be exported first: pass torch.export.export(module.eval(), example_inputs)")
        else:
            raise InputError(
                "a model is a path, hf:owner/repo/file, ONNX bytes, an onnx.ModelProto or a "
                f"torch.export.ExportedProgram, not {type(source).__name__}"
            )
        if self.format == "artefact" and not isinstance(source, Artefact):
            with self.naming_errors():
                self.content = Artefact(self.content, cache)
        self.artefact = self.content if isinstance(self.content, Artefact) else None
        self.math = self.artefact.math if self.artefact else "default"
        """What to compile with, if the user names none."""
        self._fingerprints: dict[Path, object] = {}
        self._edits = self._count_edits()
        self.digest = self._first_digest()
        """None if it is not to be cached."""

    @property
    def is_onnx(self) -> bool:
        """Whether the model was written as ONNX, whose runtime lets any tensor of one element stand for a scalar."""
        return (self.artefact.portable.source_format if self.artefact else self.format) == "onnx"

    def _first_digest(self) -> str | None:
        if isinstance(self.content, Path):
            self._watch([self.content])
        if not self._cache.enabled:
            return None
        if self.artefact:
            return self.artefact.container.identity
        if isinstance(self.content, Path):
            return key_of(self._fingerprints[self.content], self.format, self._function)
        return hashlib.sha256(self.content).hexdigest() if isinstance(self.content, bytes) else None

    def _watch(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if path not in self._fingerprints:
                self._fingerprints[path] = self._fingerprint(path)

    def _fingerprint(self, path: Path) -> object:
        try:
            if self._cache.enabled:
                return self._cache.digest(path)
            status = path.stat()
        except OSError as error:
            name = self.label if path == self.content else path
            raise ModelError(f"{name} can't be read: {error.strerror}") from None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _count_edits(self) -> int:
        """An exported program shares its parameters with its module, which may be trained further."""
        if self.format != "torch" or isinstance(self.content, Path):
            return 0
        return sum(weight._version for weight in self.content.parameters() if not weight.is_inference())

    def require_unchanged(self) -> None:
        """What is compiled or saved later must be the model that was compiled first."""
        with self.naming_errors():
            is_same = all(self._fingerprint(path) == first for path, first in self._fingerprints.copy().items())
            if not is_same or self._count_edits() != self._edits:
                raise ModelError("it has changed since it was opened; compile it again")

    @functools.cached_property
    def parsed(self) -> ParsedModel:
        with self.naming_errors():
            model = self._parse()
        if isinstance(self.content, Path):
            self.require_unchanged()
        return model

    def _parse(self) -> ParsedModel:
        if self.artefact:
            from tensorglass.formats.artefact.model import PortableModel

            self.artefact.container.verify()
            return PortableModel(self.artefact.portable)
        if self.format == "torch":
            require_extra("torch", "torch", "reading a PyTorch program")
            from tensorglass.formats.torch import TorchModel

            return TorchModel(self.content)
        if self.format == "coreml":
            from tensorglass.formats.coreml.model import CoreMlModel

            return CoreMlModel(self.content, self._function)
        from tensorglass.formats.onnx import OnnxModel

        return OnnxModel(self.content)

    def release(self) -> None:
        """Let go of the parsed model, which holds a second copy of the weights."""
        if parsed := vars(self).pop("parsed", None):
            self._watch(parsed.external_files)

    def naming_errors(self) -> AbstractContextManager[None]:
        return naming_model(self.label)

    def signature(self, in_parts: bool = False) -> Signature:
        """Only a caller that deals with `ir.structures` may have that of a model which needs them."""
        signature = self._signature()
        with self.naming_errors():
            return signature if in_parts else signature.require_tensors()

    def _signature(self) -> Signature:
        if self.artefact:
            return self.artefact.portable.signature
        key = key_of(compiler_identity(), self.digest, "signature")
        if self.digest and (stored := self._cache.read("programs", key)):
            return Signature.from_json(json.loads(stored))
        with self.naming_errors():
            signature = self.parsed.signature()
        if self.digest:
            self._cache.write("programs", key, json.dumps(signature, default=str).encode())
        return signature

    def read(self, variant: Variant, speculative: bool = False, in_parts: bool = False) -> Graph:
        """Only a caller that can run a failed call again may ask for a speculative graph.

        Only one that deals with `ir.structures` may ask for outputs in parts.
        """
        with self.naming_errors():
            graph = self.parsed.read(input_types(variant), variant.values, speculative, any_rank=in_parts)
            for name in graph.output_names:
                if MARK in name and not in_parts:
                    raise NotATensorError(name.partition(MARK)[0])
            return graph

    def initial_buffers(self) -> dict[str, Array]:
        with self.naming_errors():
            initial = self.artefact.portable.buffers if self.artefact else self.parsed.initial_buffers()
        return {name: data.copy() for name, data in initial.items()}

    def stored_bytes(self) -> int:
        """With the weight files that reading has opened."""
        if self.artefact:
            return sum(map(len, (self.artefact.portable.onnx, *self.artefact.portable.files.values())))
        if isinstance(self.content, Path):
            return sum(path.stat().st_size for path in {self.content, *self.parsed.external_files})
        if isinstance(self.content, bytes):
            return len(self.content)
        if self.format == "torch":
            return sum(tensor.nbytes for tensor in self.content.state_dict.values())
        return sum(tensor.ByteSize() for tensor in self.content.graph.initializer)

    def external_digests(self) -> dict[str, str]:
        """Of the weight files that reading has opened, by their paths from the model's folder."""
        if not isinstance(self.content, Path):
            return {}
        return {
            os.path.relpath(path, self.content.parent): self._cache.digest(path) for path in self.parsed.external_files
        }

    def has_external_files(self, digests: dict[str, str]) -> bool:
        if not isinstance(self.content, Path):
            return not digests
        expected = {self.content.parent / name: digest for name, digest in digests.items()}
        try:
            self._watch(expected)
        except ModelError:
            return False
        return all(self._fingerprints[path] == digest for path, digest in expected.items())


def open_artefact(source: str | os.PathLike[str] | bytes, cache: Cache) -> Artefact:
    if not isinstance(source, str | os.PathLike | bytes):
        raise InputError(f"an artefact is given by its path or as bytes, not as {type(source).__name__}")
    model_source = ModelSource(source, cache)
    if model_source.artefact is None:
        raise ModelError(
            f"{model_source.label or 'it'} is not a .tglass artefact; write one with `tensorglass compile`"
        )
    return model_source.artefact


def _is_instance(source: object, module: str, kind: str) -> bool:
    """Without importing the module: whoever holds an instance has done so."""
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], kind))


def snapshot(model: Any) -> Any:
    """The caller may change its message later. One past protobuf's limit of 2 GB has no form as bytes."""
    from google.protobuf.message import EncodeError

    try:
        return model.SerializeToString()
    except (EncodeError, ValueError):
        return model
