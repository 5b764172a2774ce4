"""What a .tglass artefact holds: a portable model that every release reads, and one release's programs."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.signature import Signature, StateBuffer, TensorSpec
from tensorglass.ir.structures import Structure
from tensorglass.runtime.cache import Cache
from tensorglass.runtime.container import Container, Span, Writer
from tensorglass.runtime.memory import same_bytes
from tensorglass.runtime.program import Program
from tensorglass.version import __version__

_COMPILER_PACKAGES = ("backends", "engine", "formats", "ir", "passes", "runtime", "schedule", "sources")


class Portable(NamedTuple):
    """A model as ONNX, with what ONNX can't say about it."""

    signature: Signature
    """The pins have been applied to it."""
    onnx: Array
    files: Mapping[str, Array]
    """Its external data, by location. Each array stands for its bytes in row-major order."""
    values: Mapping[str, Array]
    """The values of the pinned ONNX inputs."""
    buffers: Mapping[str, Array]
    """Initial values. Each buffer is an ONNX input, and their next values are the last ONNX outputs."""
    source_format: str


class Native(NamedTuple):
    platform: str
    """Its name: an instruction set, or a GPU's architecture."""
    variant: str
    """Its `variant_key`."""
    is_parallel: bool
    """A parallel program suits any number of threads. Any other runs on one thread."""
    program: Program
    weights: Array


@functools.cache
def release_identity() -> str:
    """A hash of the compiler's source. Two installs of one wheel share it, and two commits of one version don't."""
    root, digest = str(Path(__file__).parents[2]), hashlib.sha256(__version__.encode())
    folders = (entry for package in _COMPILER_PACKAGES for entry in os.walk(os.path.join(root, package)))
    paths = (os.path.join(folder, name) for folder, _, names in folders for name in names if name.endswith(".py"))
    for path in sorted(paths, key=lambda path: path.split(os.sep)):
        with open(path, "rb", buffering=0) as file:
            digest.update(file.read())
    return digest.hexdigest()


class Artefact:
    def __init__(self, source: Path | bytes | Array, cache: Cache) -> None:
        self.path = source if isinstance(source, Path) else None
        self.container = container = Container(source, cache)
        stored = container.index["portable"]
        self.portable = Portable(
            signature_from_json(stored["signature"]),
            container.section(stored["onnx"]),
            {location: container.section(span) for location, span in stored["files"].items()},
            {name: self._array(**entry) for name, entry in stored["values"].items()},
            {name: self._array(**entry) for name, entry in stored["buffers"].items()},
            stored["source_format"],
        )

    @property
    def platforms(self) -> list[str]:
        """Those that it was compiled for, by whichever release."""
        return list(self.container.index["native"].get("platforms", ()))

    @property
    def is_of_this_release(self) -> bool:
        return bool(self.container.index["native"]["release"] == release_identity())

    @property
    def math(self) -> str:
        return str(self.container.index["native"].get("math", "default"))

    def programs(self, fits: Callable[[str], bool], math: str, key: str | None = None) -> list[Native]:
        """The programs that this release compiled for a platform that `fits`. With `key`, only that variant's."""
        native, section = self.container.index["native"], self.container.section
        if not self.is_of_this_release or self.math != math or not any(map(fits, self.platforms)):
            return []
        self.container.require_same_file()
        return [
            Native(platform, variant, is_parallel, Program.from_bytes(section(program).tobytes()), section(weights))
            for platform, variant, is_parallel, program, weights in native["programs"]
            if fits(platform) and key in (None, variant)
        ]

    def _array(self, dtype: str, shape: list[int], data: Span) -> Array:
        return self.container.section(data).view(DType.named(dtype).numpy).reshape(shape)


def write_artefact(file: BinaryIO, portable: Portable, math: str, programs: Sequence[Native]) -> int:
    """Returns its size."""
    writer = Writer(file)
    written: list[tuple[Array, Span]] = []

    def shared(weights: Array) -> Span:
        for other, span in written:
            if same_bytes(weights, other):
                return span
        written.append((weights, writer.add(weights)))
        return written[-1][1]

    def array(x: Array) -> dict[str, Any]:
        return {"dtype": DType.of(x.dtype).label, "shape": x.shape, "data": writer.add(x)}

    native = {
        "release": release_identity(),
        "platforms": list(dict.fromkeys(p.platform for p in programs)),
        "math": math,
        "programs": [[*p[:3], writer.add(p.program.to_bytes()), shared(p.weights)] for p in programs],
    }
    stored = {
        "signature": signature_to_json(portable.signature),
        "onnx": writer.add(portable.onnx),
        "files": {location: writer.add(content) for location, content in portable.files.items()},
        "values": {name: array(x) for name, x in portable.values.items()},
        "buffers": {name: array(x) for name, x in portable.buffers.items()},
        "source_format": portable.source_format,
    }
    return writer.finish({"written_by": __version__, "portable": stored, "native": native})


def signature_to_json(signature: Signature) -> dict[str, Any]:
    """Fields are stored by name and not by position, so that the format does not follow changes to these classes."""

    def entry(spec: TensorSpec) -> dict[str, Any]:
        return {"name": spec.name, "dtype": spec.element.label, "shape": spec.shape}

    return {
        "inputs": [*map(entry, signature.inputs)],
        "outputs": [*map(entry, signature.outputs)],
        "optional_inputs": [*map(entry, signature.optional_inputs)],
        "metadata": signature.metadata,
        "buffers": [entry(buffer.spec) | {"updated": buffer.updated} for buffer in signature.buffers],
        "structures": {name: structure._asdict() for name, structure in signature.structures.items()},
    }


def signature_from_json(stored: dict[str, Any]) -> Signature:
    def spec(entry: dict[str, Any]) -> TensorSpec:
        shape = entry["shape"]
        return TensorSpec(entry["name"], DType.named(entry["dtype"]), None if shape is None else tuple(shape))

    inputs, outputs, optional = (tuple(map(spec, stored[side])) for side in ("inputs", "outputs", "optional_inputs"))
    buffers = tuple(StateBuffer(spec(entry), entry["updated"]) for entry in stored["buffers"])
    structures = {name: Structure(**fields) for name, fields in stored.get("structures", {}).items()}
    return Signature(inputs, outputs, optional, stored["metadata"], buffers, structures)
