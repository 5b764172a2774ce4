"""Recognises a model's format by its content, and names the kinds of file that we don't read."""

from __future__ import annotations

import io
import mmap
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeAlias

from tensorglass.errors import UnsupportedError
from tensorglass.formats.protobuf import Message, WireFormatError, scan_fields
from tensorglass.runtime import container
from tensorglass.sources.checkpoints import CONFIG, names_a_checkpoint

Format: TypeAlias = Literal[
    "onnx", "torch", "coreml", "tflite", "artefact", "checkpoint", "graph_def", "saved_model", "keras"
]

_HEAD_BYTES = 1024
_SUFFIXES: dict[str, Format] = {
    container.SUFFIX: "artefact",
    ".pt2": "torch",
    ".mil": "coreml",
    ".mlmodel": "coreml",
    ".tflite": "tflite",
    ".keras": "keras",
    ".h5": "keras",
}
_HEADS: dict[bytes, Format] = {
    re.escape(container.MAGIC): "artefact",
    rb".{4}TFL3": "tflite",
    rb"\x89HDF\r\n": "keras",
    rb"(\xef\xbb\xbf)?\s*program\s*\(": "coreml",
    re.escape("\ufeffprogram".encode("utf-16-le")): "coreml",
}

_USE_THE_ORIGINAL = "use the model that it was made from"
_PICKLED = (
    "which we never open, as that can run code; save the model with transformers' save_pretrained, "
    "or with torch.export.save as a .pt2 file"
)
_UNREAD_HEADS = {
    rb"GGUF": "a GGUF file, for llama.cpp; use the checkpoint that it was made from, as hf:owner/repo or its folder",
    rb".{4}ORTM": "in ONNX Runtime's own .ort format; use the .onnx file that it was made from",
    rb".{4}ET\d\d": "an ExecuTorch program; save the program that it was lowered from with torch.export.save",
    rb"[fp]trt": f"a TensorRT engine, which holds code for one GPU; {_USE_THE_ORIGINAL}, such as its .onnx file",
    rb"\s*(<\?xml[^>]*>\s*)?<net\s": f"an OpenVINO IR model; {_USE_THE_ORIGINAL}, such as its .onnx file",
    rb'.{4}\0{4}\{\s*"': "a safetensors file, which holds weights and no graph; put the model's config.json beside it",
    rb"\x80[\x02-\x05]": f"a pickle, {_PICKLED}",
    rb"\s*node\s*\{": "a GraphDef as text; use its binary form, with the variables frozen into it",
    rb"\x93NUMPY": "a NumPy array, not a model; give it as an input, with -i",
    rb"\x1f\x8b\x08|.{257}ustar": "a gzip or tar archive; unpack it, and name the model inside",
}
_UNREAD_MEMBERS = {
    r"[^/]+/constants\.pkl": "TorchScript; export the module with torch.export.export, and use torch.export.save",
    r"[^/]+/data\.pkl": f"a PyTorch checkpoint or other pickle, {_PICKLED}",
    r"[^/]+\.npy": "an archive of NumPy arrays, not a model; give it as the inputs, with -i",
    r".*": "a zip archive; unpack it, and name the model inside",
}

_ONNX_GRAPH, _META_GRAPH = 7, 2
_FIRST_CORE_ML_KIND = 200
"""A Core ML model's kind, such as a neural network or a program, is a field with this number or a higher one."""


def format_of(model: Path | bytes) -> Format:
    """If the content does not tell, as when it is damaged, the name decides whose reader says what is wrong."""
    if isinstance(model, bytes):
        return _by_content(model) or "onnx"
    if names_a_checkpoint(model.name) and model.with_name(CONFIG).is_file():
        return "checkpoint"
    found = None
    with suppress(OSError, ValueError), model.open("rb") as file:  # an empty file can't be mapped
        found = _by_content(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), model)
    if found is None and model.suffix.lower() == ".bin" and model.with_suffix(".xml").is_file():
        raise UnsupportedError(f"it holds the weights of an OpenVINO IR model; {_USE_THE_ORIGINAL}")
    return found or _SUFFIXES.get(model.suffix.lower(), "onnx")


def _by_content(content: bytes | mmap.mmap, path: Path | None = None) -> Format | None:
    head = content[:_HEAD_BYTES]
    for pattern, format in _HEADS.items():
        if re.match(pattern, head, re.DOTALL):
            return format
    if head.startswith(b"PK\x03\x04"):
        return _of_archive(path or io.BytesIO(content))
    # A message's first bytes hold arbitrary numbers and names, which could pass for another format's mark.
    if found := _of_message(memoryview(content)):
        return found
    for pattern, description in _UNREAD_HEADS.items():
        if re.match(pattern, head, re.DOTALL):
            raise UnsupportedError(f"it is {description}")
    return None


def _of_archive(file: Path | io.BytesIO) -> Format | None:
    import zipfile

    try:
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return None

    def holds(pattern: str) -> bool:
        return any(re.fullmatch(pattern, name, re.DOTALL) for name in names)

    if holds(r"[^/]+/(archive_format|models/.+\.json)|(.+/)?serialized_exported_program\.json"):
        return "torch"
    if holds(r"config\.json") and holds(r"model\.weights\.\w+"):
        return "keras"
    for pattern, description in _UNREAD_MEMBERS.items():
        if holds(pattern):
            raise UnsupportedError(f"it is {description}")
    return None


def _of_message(content: memoryview) -> Format | None:
    """Protocol Buffers have no mark, so the first field that only one of the formats has decides."""
    with suppress(WireFormatError):
        for position, (number, value, _) in enumerate(scan_fields(content)):
            if position == 0 and number != 1:
                return None
            if isinstance(value, int):
                continue
            if position == 0:
                return "graph_def" if _is_tensorflow_node(value) else None
            if number == _ONNX_GRAPH:
                return "onnx"
            if number >= _FIRST_CORE_ML_KIND:
                return "coreml"
            if number == _META_GRAPH and _is_meta_graph(value):
                return "saved_model"
    return None


def _is_tensorflow_node(content: memoryview) -> bool:
    """A node starts with its name and its operator."""
    node = Message(content)
    return bool(node.text(1)) and node.text(2).isidentifier()


def _is_meta_graph(content: memoryview) -> bool:
    """It holds a graph, which holds nodes. ONNX and Core ML have other things under this field's number."""
    with suppress(WireFormatError):
        return any(map(_is_tensorflow_node, Message(content).message(2).chunks(1)[:1]))
    return False
