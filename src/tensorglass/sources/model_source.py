"""A model's source, which is parsed only if the cache can't answer for it."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from tensorglass.errors import InputError, ModelError, naming_model
from tensorglass.extras import require_extra
from tensorglass.formats.artefact.index import Artefact, signature_from_json, signature_to_json
from tensorglass.ir.dtypes import Array
from tensorglass.ir.signature import NotATensorError, Signature
from tensorglass.ir.structures import MARK
from tensorglass.runtime.cache import Cache, key_of
from tensorglass.sources.converting import CONVERTERS
from tensorglass.sources.fingerprints import Fingerprint
from tensorglass.sources.locating import locate, split_function
from tensorglass.sources.pins import Variant, input_types
from tensorglass.sources.recognition import Format, format_of

if TYPE_CHECKING:
    import onnx
    import torch

    from tensorglass.formats.parsed import ParsedModel
    from tensorglass.ir.graph import Graph

Source: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto | torch.export.ExportedProgram"


class ModelSource:
    def __init__(self, source: Source | Artefact, cache: Cache) -> None:
        self.content, self.format, self.label, self._function = _find(source)
        if self.format == "artefact" and not isinstance(source, Artefact):
            with self.naming_errors():
                self.content = Artefact(self.content, cache)
        self.artefact = self.content if isinstance(self.content, Artefact) else None
        self.math = self.artefact.math if self.artefact else "default"
        """What to compile with, if the user names none."""
        self.fingerprint, self._cache = Fingerprint(self.content, self.label, cache), cache
        self.digest = key_of(digest, self.format, self._function) if (digest := self.fingerprint.digest()) else None
        """The model's key in the cache, or None if it is not to be cached."""

    @property
    def is_onnx(self) -> bool:
        """Whether the model was written as ONNX, whose runtime lets any tensor of one element stand for a scalar."""
        return (self.artefact.portable.source_format if self.artefact else self.format) == "onnx"

    def remember(self, compute: Callable[[], Any], *parts: object) -> Any:
        """As `Cache.remember`, for a fact about this model."""
        return self._cache.remember(compute, self.digest, *parts) if self.digest else compute()

    def require_unchanged(self) -> None:
        """What is compiled or saved later must be the model that was compiled first."""
        with self.naming_errors():
            if self.fingerprint.has_changed():
                raise ModelError("it has changed since it was opened; compile it again")

    @functools.cached_property
    def parsed(self) -> ParsedModel:
        with self.naming_errors():
            model = _parse(self.content, self.format, self._function)
        if isinstance(self.content, Path):
            self.require_unchanged()
        return model

    def release(self) -> None:
        """Let go of the parsed model, which holds a second copy of the weights."""
        if parsed := vars(self).pop("parsed", None):
            self.fingerprint.watch(parsed.external_files)

    def naming_errors(self) -> AbstractContextManager[None]:
        return naming_model(self.label)

    def signature(self, in_parts: bool = False) -> Signature:
        """With `in_parts`, strings, sequences and the like are split as in `ir.structures`. Else they are refused."""
        with self.naming_errors():
            if self.artefact:
                signature = self.artefact.portable.signature
            else:
                stored = self.remember(lambda: signature_to_json(self.parsed.signature()), "signature")
                signature = signature_from_json(stored)
            return signature if in_parts else signature.require_tensors()

    def read(self, variant: Variant, speculative: bool = False, in_parts: bool = False) -> Graph:
        """Only a caller that can run a failed call again may ask for a speculative graph.

        `in_parts` is as for `signature`.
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
        """The model's size, with the weight files that reading has opened."""
        if self.artefact:
            return sum(map(len, (self.artefact.portable.onnx, *self.artefact.portable.files.values())))
        if isinstance(self.content, Path):
            return sum(path.stat().st_size for path in {self.content, *self.parsed.external_files})
        if isinstance(self.content, bytes):
            return len(self.content)
        if self.format == "torch":
            return sum(tensor.nbytes for tensor in self.content.state_dict.values())
        return sum(tensor.ByteSize() for tensor in self.content.graph.initializer)


def _find(source: Any) -> tuple[Any, Format, str | None, str | None]:
    """The main file's path or else the model itself, its format, its name in messages, and its Core ML function."""
    if isinstance(source, str | os.PathLike):
        file, function = split_function(source)
        path = locate(file).absolute()
        return path, format_of(path), os.fspath(source), function
    if isinstance(source, bytes | bytearray | memoryview):
        if (format := format_of(content := bytes(source))) in CONVERTERS:
            raise InputError("a TensorFlow or Keras model is read from its file; give its path instead of its bytes")
        return content, format, None, None
    if isinstance(source, Artefact):
        return source, "artefact", str(source.path) if source.path else None, None
    if _is_instance(source, "onnx", "ModelProto"):
        return snapshot(source), "onnx", None, None
    if _is_instance(source, "torch.export", "ExportedProgram"):
        return source, "torch", None, None
    if _is_instance(source, "torch.nn", "Module"):
        raise InputError("a module must be exported first: pass torch.export.export(module.eval(), example_inputs)")
    raise InputError(
        "a model is a path, hf:owner/repo/file, ONNX bytes, an onnx.ModelProto or a "
        f"torch.export.ExportedProgram, not {type(source).__name__}"
    )


def _parse(content: Any, format: Format, function: str | None) -> ParsedModel:
    """Each reader is slow to import, and a warm start needs none."""
    if format == "artefact":
        from tensorglass.formats.artefact.model import PortableModel

        content.container.verify()
        return PortableModel(content.portable)
    if format == "torch":
        require_extra("torch", "torch", "reading a PyTorch program")
        from tensorglass.formats.torch.model import TorchModel

        return TorchModel(content)
    if format == "coreml":
        from tensorglass.formats.coreml.model import CoreMlModel

        return CoreMlModel(content, function)
    if format == "tflite":
        from tensorglass.formats.tflite.model import TfliteModel

        return TfliteModel(content, function)
    from tensorglass.formats.onnx import OnnxModel

    return OnnxModel(content)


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
    """This does not import the module, since a caller that holds an instance has imported it already."""
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], kind))


def snapshot(model: Any) -> Any:
    """The message as bytes, since the caller may change it later. One above protobuf's 2 GB limit stays as it is."""
    from google.protobuf.message import EncodeError

    try:
        return model.SerializeToString()
    except (EncodeError, ValueError):
        return model
