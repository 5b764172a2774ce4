"""A Core ML file: opening it, and what it declares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.formats.coreml import features
from tensorglass.formats.coreml.decoder import decode
from tensorglass.formats.coreml.parser import parse
from tensorglass.formats.coreml.program import (
    ELEMENTS,
    Blob,
    Feature,
    MilContainerType,
    MilProgram,
    MilTensorType,
    MilVariable,
    plain,
)
from tensorglass.formats.coreml.reader import Reader, require_known_operators
from tensorglass.formats.coreml.tensors import BlobReader, fixed_shape
from tensorglass.formats.parsed import IncompleteModelError
from tensorglass.formats.stored import checked_shape, map_model
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Graph
from tensorglass.ir.signature import Signature, StateBuffer, TensorSpec
from tensorglass.ir.types import TensorType

_VERSION_KEY = 8
"""The first byte of the binary form."""
_OPSETS = range(15, 27)
"""iOS 26 follows 18, and adds only element types to operators."""


class CoreMlModel:
    def __init__(self, source: Path | bytes, function: str | None = None) -> None:
        """`source` is MIL text or a .mlmodel. `package.main_file` finds the one in a folder."""
        content, path = map_model(source), source if isinstance(source, Path) else None
        is_message = content[0] == _VERSION_KEY or (path and path.suffix.lower() == ".mlmodel")
        self._program = decode(content.data) if is_message else parse(content.tobytes())
        name = _choose(self._program, function or self._program.default_function)
        self._function = self._program.functions[name]
        self._features = self._program.features.get(name) or features.from_attributes(self._function)
        self._blobs = BlobReader(path and path.parent)

    @property
    def external_files(self) -> list[Path]:
        return list(self._blobs.files)

    def signature(self) -> Signature:
        if not self._program.has_types:
            raise IncompleteModelError(
                "its types are missing: all that stood between < and > is gone, as happens to text that is pasted "
                "into a web page; use the original model.mil"
            )
        body = self._function.body
        for name, count in Counter(name for name, _ in body.inputs).items():
            if count > 1:
                raise ModelError(f"{count} inputs are named {name!r}")
        inputs = [_spec(x, self._feature(x.name)) for x in body.inputs if not _is_state(x)]
        declared = {x.name: x for x in body.inputs} | self._results()
        for name in body.outputs:
            if name not in declared:
                raise ModelError(f"nothing defines the output {name!r}")
        return Signature(
            inputs=tuple(spec for spec in inputs if self._feature(spec.name).default is None),
            outputs=tuple(_spec(declared[name], Feature()) for name in body.outputs),
            optional_inputs=tuple(spec for spec in inputs if self._feature(spec.name).default is not None),
            metadata=self._all_metadata(),
            buffers=tuple(StateBuffer(_spec(x, Feature()), f"{x.name}.next") for x in body.inputs if _is_state(x)),
        )

    def op_counts(self) -> dict[str, int]:
        return dict(Counter(operation.type for operation in self._function.body.walk()).most_common())

    def initial_buffers(self) -> dict[str, Array]:
        states = {x.name: _tensor(x) for x in self._function.body.inputs if _is_state(x)}
        return {name: _filled(fixed_shape(type), 0, ELEMENTS[type.element].dtype) for name, type in states.items()}

    def read(
        self,
        inputs: Mapping[str, TensorType],
        values: Mapping[str, Array],
        speculative: bool = False,
        any_rank: bool = False,
    ) -> Graph:
        signature = self.signature()
        self._open_weights()
        if self._function.opset not in _OPSETS:
            raise UnsupportedError(f"it is for iOS {self._function.opset}, whose operators are not known")
        require_known_operators(self._function)
        defaults = {spec.name: self._default(spec) for spec in signature.optional_inputs if spec.name not in inputs}
        stored = {**self.initial_buffers(), **defaults, **values}
        return Reader(self._function, self._blobs).read(inputs, stored, signature.buffers, speculative)

    def _open_weights(self) -> None:
        """Opens the weight files first, so that a missing file is not blamed on an operation."""
        operands = (x for op in self._function.body.walk() for arguments in op.operands.values() for x in arguments)
        for path in sorted(
            {x.content.path for x in operands if not isinstance(x, str) and isinstance(x.content, Blob)}
        ):
            self._blobs.open(path)

    def _feature(self, name: str) -> Feature:
        return self._features.get(name, Feature())

    def _default(self, spec: TensorSpec) -> Array:
        feature = self._feature(spec.name)
        shape = feature.shape or spec.shape or ()
        sizes = [size for size in shape if isinstance(size, int)]
        if len(sizes) != len(shape):
            raise ModelError(f"the input {spec.name!r} has a default value, but no default shape")
        return _filled(checked_shape(sizes, spec.element), feature.default or 0, spec.element)

    def _results(self) -> dict[str, MilVariable]:
        results: dict[str, MilVariable] = {}
        for operation in self._function.body.operations:
            outputs = operation.outputs
            if operation.type == "classify":
                types = (MilTensorType("int64"), MilTensorType("fp32", (None,)))
                outputs = [x._replace(type=type) for x, type in zip(outputs, types, strict=False)]
            results |= {x.name: x for x in outputs}
        return results

    def _all_metadata(self) -> dict[str, Any]:
        metadata = self._program.metadata | {"functions": list(self._program.functions)}
        for operation in self._function.body.operations:
            for classes in operation.inputs.get("classes", ()) if operation.type == "classify" else ():
                metadata["classes"] = None if isinstance(classes, str) else plain(classes)
        return metadata


def _choose(program: MilProgram, wanted: str) -> str:
    names = list(program.functions)
    if not names:
        raise ModelError("it holds no function")
    name = wanted or (names[0] if len(names) == 1 else "main")
    if name not in names:
        listed = ", ".join(map(repr, names))
        raise ModelError(f"it has no function {name!r}; add #NAME to its path to choose one of {listed}")
    return name


def _filled(shape: tuple[int, ...], value: float, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return np.broadcast_to(np.asarray(value).astype(dtype.numpy), shape)


def _is_state(variable: MilVariable) -> bool:
    return isinstance(variable.type, MilContainerType) and variable.type.kind == "state"


def _tensor(variable: MilVariable) -> MilTensorType:
    name, type = variable
    if isinstance(type, MilContainerType) and type.kind == "state" and type.parts:
        type = type.parts[0]
    if not isinstance(type, MilTensorType) or type.element not in ELEMENTS:
        raise UnsupportedError(f"{name!r} is not a tensor of numbers, as a model's inputs and outputs must be")
    return type


def _spec(variable: MilVariable, feature: Feature) -> TensorSpec:
    element, declared = _tensor(variable)
    dtype = ELEMENTS[element].dtype
    if declared is None:
        return TensorSpec(variable.name, dtype, None)
    checked_shape([size or 1 for size in declared], dtype)
    shape = tuple(
        f"{variable.name}.{axis}" if size is None or axis in feature.flexible_axes else size
        for axis, size in enumerate(declared)
    )
    return TensorSpec(variable.name, dtype, shape)
