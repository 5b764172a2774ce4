"""What the ONNX specification says of an operator: its versions, its attributes, and the body that defines it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx
from onnx import defs, helper

from tensorglass.errors import ModelError, UnsupportedError
from tensorglass.ir.types import TensorType

OLDEST_OPSET, NEWEST_OPSET = 7, 29


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


class Schema(NamedTuple):
    definition: Any
    """An `OpSchema`, whose type stubs leave out its function bodies."""
    attributes: frozenset[str]

    @property
    def has_body(self) -> bool:
        return bool(self._versions(self.definition.function_opset_versions) or self._contextual_versions)

    @property
    def _contextual_versions(self) -> list[int]:
        return self._versions(self.definition.context_dependent_function_opset_versions)

    @staticmethod
    def _versions(versions: Iterable[int]) -> list[int]:
        return [version for version in versions if version <= NEWEST_OPSET]

    @property
    def defaults(self) -> dict[str, onnx.AttributeProto]:
        return {name: a.default_value for name, a in self.definition.attributes.items() if a.default_value.type}

    def check(self, node: onnx.NodeProto, attributes: Iterable[str]) -> None:
        """Refuses surplus inputs and unknown attributes, which an operator's function would silently ignore."""
        if len(node.input) > self.definition.max_input and any(node.input[self.definition.max_input :]):
            raise ModelError(f"it has {len(node.input)} inputs, but takes at most {self.definition.max_input}")
        for name in attributes:
            if name not in self.attributes and name[:1] != "_":
                raise ModelError(f"this version of the operator has no attribute {name!r}")

    def body(
        self, node: onnx.NodeProto, attributes: Mapping[str, onnx.AttributeProto], types: Sequence[TensorType | None]
    ) -> onnx.FunctionProto:
        """Every version of a body has the same meaning, and each states the opset in which it is written."""
        self._check_complete(attributes, types)
        if not self._contextual_versions:
            version = max(self._versions(self.definition.function_opset_versions))
            return onnx.FunctionProto.FromString(self.definition.get_function_with_opset_version(version))
        call = onnx.NodeProto(op_type=node.op_type, domain=node.domain, input=node.input, output=node.output)
        for name, attribute in (self.defaults | dict(attributes)).items():
            call.attribute.append(attribute)
            call.attribute[-1].name = name
        try:
            body = self.definition.get_context_dependent_function_with_opset_version(
                max(self._contextual_versions), call.SerializeToString(), [_encoded(type) for type in types]
            )
        except (RuntimeError, defs.SchemaError, onnx.shape_inference.InferenceError) as error:
            raise ModelError(f"its inputs or attributes are not valid: {str(error)!r}") from None
        if not body:
            raise ModelError("its inputs or attributes are not valid")
        return onnx.FunctionProto.FromString(body)

    def _check_complete(
        self, attributes: Mapping[str, onnx.AttributeProto], types: Sequence[TensorType | None]
    ) -> None:
        """The native code that writes a body takes a valid node for granted."""
        for position, formal in enumerate(self.definition.inputs):
            is_given = position < len(types) and types[position] is not None
            if not is_given and formal.option != defs.OpSchema.FormalParameterOption.Optional:
                raise ModelError(f"input {position} is required")
        for name, declared in self.definition.attributes.items():
            if name not in attributes and declared.required:
                raise ModelError(f"the attribute {name!r} is required")
            if name in attributes and attributes[name].type != declared.type.value:
                raise ModelError(f"the attribute {name!r} must be of type {declared.type.name}")


@functools.cache
def find_schema(domain: str, op_type: str, opset: int) -> Schema | None:
    if not isinstance(domain, str) or not isinstance(op_type, str) or not 0 < opset < 2**31:
        return None
    try:
        definition = defs.get_schema(op_type, opset, domain)
    except defs.SchemaError:
        return None
    return Schema(definition, frozenset(definition.attributes))


def check_opset(op_type: str, opset: int | None) -> None:
    """For the default domain. An opset before the oldest is fine for an operator that did not change in between."""
    if opset is None:
        raise ModelError("the model states no opset for the standard operators")
    if opset > NEWEST_OPSET:
        raise UnsupportedError(
            f"opset {opset} is newer than {NEWEST_OPSET}, the newest supported; "
            "export with an older opset, or upgrade tensorglass"
        )
    oldest = find_schema("", op_type, OLDEST_OPSET) if opset < OLDEST_OPSET else None
    if oldest and oldest.definition.since_version > opset:
        raise UnsupportedError(
            f"opset {opset} is older than {OLDEST_OPSET}, the oldest supported, and {op_type} has changed since; "
            "convert the model with onnx.version_converter"
        )


def _encoded(type: TensorType | None) -> bytes:
    if type is None:
        return b""
    shape = [size if isinstance(size, int) else str(size) for size in type.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(type.dtype.numpy), shape).SerializeToString()
