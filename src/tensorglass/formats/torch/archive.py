"""Opens a .pt2 file. Unlike `torch.export.load`, this unpickles nothing, loads no library, and maps the weights."""

from __future__ import annotations

import ast
import io
import json
import logging
import math
import struct
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch._export.serde import schema, serialize
from torch.export import ExportedProgram

from tensorglass.errors import Error, ModelError, UnsupportedError
from tensorglass.formats.layers import describe_unknown
from tensorglass.formats.stored import map_model
from tensorglass.ir.dtypes import Array
from tensorglass.runtime import memory

_DAMAGED = "download it again, or save it again with torch.export.save"
_LOCAL_HEADER = struct.Struct("<26xHH")
"""The header of a member of a zip file, up to the lengths of its name and its extra field."""
_PLAIN_CONTAINERS = (None, "builtins.tuple", "builtins.list")
_ARITHMETIC = (ast.Expression, ast.Call, ast.Name, ast.Constant, ast.keyword, ast.Load, ast.Tuple)
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop)


def load(source: Path | bytes) -> ExportedProgram:
    content = map_model(source, _DAMAGED)
    try:
        with zipfile.ZipFile(source if isinstance(source, Path) else io.BytesIO(source)) as file, _quietly():
            return _Archive(file, content).program()
    except Error:
        raise
    except zipfile.BadZipFile:
        raise ModelError(f"it is truncated or damaged, or is not a .pt2 file; {_DAMAGED}") from None
    except Exception as error:  # PyTorch's deserializer raises errors of every kind
        reason = str(error).strip().partition("\n")[0][:200]
        raise ModelError(
            f"it is damaged, or PyTorch {torch.__version__} can't read it ({type(error).__name__}: {reason!r})"
        ) from error


class _Archive:
    def __init__(self, file: zipfile.ZipFile, content: Array) -> None:
        self._file, self._content = file, content
        self._members = {member.filename.partition("/")[2]: member for member in file.infolist()}

    def program(self) -> ExportedProgram:
        name = self._model_name()
        document = json.loads(self._file.read(self._members[f"models/{name}.json"]), object_hook=_vetted)
        _replace_containers(document["graph_module"])
        if any("quantized_decomposed" in node["target"] for node in document["graph_module"]["graph"]["nodes"]):
            import torch.ao.quantization.fx._decomposed  # noqa: F401  # registers those operators
        _require_registered(document["graph_module"]["graph"])
        weights = self._tensors("data/weights", f"{name}_weights_config.json")
        constants = self._tensors("data/constants", f"{name}_constants_config.json")
        parsed = serialize._dict_to_dataclass(schema.ExportedProgram, document)
        return serialize.ExportedProgramDeserializer().deserialize(parsed, weights, constants, b"")

    def _model_name(self) -> str:
        names = [name[7:-5] for name in self._members if name.startswith("models/") and name.endswith(".json")]
        if "model" in names or len(names) == 1:
            return "model" if "model" in names else names[0]
        if names:
            raise UnsupportedError(f"it holds {len(names)} programs; save one of them with torch.export.save")
        raise ModelError("it holds no exported program in today's format; save it again with torch.export.save")

    def _tensors(self, folder: str, listing: str) -> dict[str, torch.Tensor]:
        if f"{folder}/{listing}" not in self._members:
            raise UnsupportedError("its weights are missing, or pickled by an old PyTorch; save it with a newer one")
        tensors = {}
        for name, entry in json.loads(self._file.read(self._members[f"{folder}/{listing}"]))["config"].items():
            if entry["use_pickle"]:
                raise UnsupportedError(f"{name!r} is a pickled object, which is never loaded; make it a plain tensor")
            tensor = _strided(name, self._bytes(f"{folder}/{entry['path_name']}"), entry["tensor_meta"])
            tensors[name] = torch.nn.Parameter(tensor, requires_grad=False) if entry["is_param"] else tensor
        return tensors

    def _bytes(self, name: str) -> Array:
        member = self._members[name]
        if member.compress_type != zipfile.ZIP_STORED:
            return np.frombuffer(self._file.read(member), np.uint8)
        lengths = _LOCAL_HEADER.unpack_from(self._content.data, member.header_offset)
        start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        data = self._content[start : start + member.file_size]
        if member.CRC and zipfile.crc32(data.data) != member.CRC:  # type: ignore[attr-defined]
            raise ModelError(f"its part {name!r} is damaged; {_DAMAGED}")
        memory.release_pages(data)
        return data


def _strided(name: str, data: Array, meta: dict[str, Any]) -> torch.Tensor:
    dtype = serialize.deserialize_scalar_type(meta["dtype"])
    shape, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
    if not math.prod(shape):
        return torch.empty(shape, dtype=dtype)
    if not data.size:
        raise ModelError(f"the tensor {name!r} was saved without contents; export it again with real weights")
    data = data.copy() if data.ctypes.data % dtype.itemsize else data
    return torch.from_numpy(data).view(dtype).as_strided(shape, strides, meta["storage_offset"]["as_int"])


def _require_registered(graph: dict[str, Any]) -> None:
    """PyTorch's deserializer stops at the first operator that it lacks, and does not say so plainly."""
    users = Counter[str]()
    for node in graph["nodes"]:
        target = node["target"]
        if target.startswith("torch.ops."):
            namespace, name, *_ = target.removeprefix("torch.ops.").split(".")
            if not hasattr(getattr(torch.ops, namespace), name):
                users[f"{namespace}::{name}"] += 1
    if users:
        counts = {repr(name): f"{count} layer{'s' * (count > 1)}" for name, count in sorted(users.items())}
        raise UnsupportedError(describe_unknown(counts))


def _vetted(entry: dict[str, Any]) -> dict[str, Any]:
    """PyTorch hands each symbolic size to SymPy, which evaluates it as Python."""
    if "expr_str" in entry and not all(map(_is_arithmetic, ast.walk(ast.parse(entry["expr_str"], mode="eval")))):
        raise ModelError(f"the size {entry['expr_str'][:100]!r} is not arithmetic")
    return entry


def _is_arithmetic(node: ast.AST) -> bool:
    match node:
        case ast.Call(function, _):
            return isinstance(function, ast.Name) and (function.id[0].isupper() or function.id in ("floor", "ceiling"))
        case ast.Constant(str() as text):
            return text.replace(".", "").replace("-", "").replace("+", "").isalnum()
        case ast.Name(name):
            return not name.startswith("_")
    return isinstance(node, _ARITHMETIC + _OPERATIONS)


def _replace_containers(module: dict[str, Any]) -> None:
    """Every container of inputs or outputs becomes a dict or a tuple, so that no class need be imported."""
    fields = {name: entry["field_names"] for name, entry in module.get("treespec_namedtuple_fields", {}).items()}

    def plain(tree: dict[str, Any]) -> dict[str, Any]:
        children = list(map(plain, tree["children_spec"]))
        if tree["type"] in _PLAIN_CONTAINERS:
            return tree | {"children_spec": children}
        keys = fields.get(tree["context"]) if tree["type"] == "collections.namedtuple" else _keys(tree["context"])
        if keys is None or len(keys) != len(children):
            return {"type": "builtins.tuple", "context": "null", "children_spec": children}
        return {"type": "builtins.dict", "context": json.dumps(keys), "children_spec": children}

    for entry in module["module_call_graph"]:
        for side in ("in_spec", "out_spec") if entry["signature"] else ():
            protocol, tree = json.loads(entry["signature"][side])
            entry["signature"][side] = json.dumps([protocol, plain(tree)])


def _keys(context: Any) -> list[Any] | None:
    try:
        keys = json.loads(context)
    except (TypeError, ValueError):
        return None
    keys = keys[0] if isinstance(keys, list) and keys and isinstance(keys[0], list) else keys
    return keys if isinstance(keys, list) and all(isinstance(key, str | int) for key in keys) else None


@contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch warns of read-only memory, and of symbols that the graph no longer uses."""
    logger = logging.getLogger(serialize.__name__)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
