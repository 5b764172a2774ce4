"""Records an ML Program, and writes it as MIL text or as a package, with neither coremltools nor tensorglass."""

import json
import struct
from typing import NamedTuple

import numpy as np

_TYPES = {"bool": 1, "string": 2, "fp16": 10, "fp32": 11, "int32": 23}
_BLOB_TYPES = {"fp16": (1, np.float16), "fp32": (2, np.float32)}
_WEIGHTS = "@model_path/weights/weight.bin"


class Variable(NamedTuple):
    name: str
    dtype: str
    value: np.ndarray
    """What it holds for the recorded input, as NumPy computes it."""


class Program:
    """Floats have the type `precision`. Constant arrays of them go to the weights file."""

    def __init__(self, precision, input_name, input_value):
        self._precision, self._operations, self._blobs, self._offsets = precision, [], b"", {}
        self.input = Variable(input_name, "fp32", input_value)

    def op(self, op_type, value, name=None, **operands):
        """`value` is the result. An operand is a variable, a tuple of variables, or the value of a constant."""
        bound = {key: self._variables(x) for key, x in operands.items()}
        value = np.asarray(value)
        dtype = {"b": "bool", "U": "string", "i": "int32", "f": self._precision}[value.dtype.kind]
        result = Variable(name or f"var_{len(self._operations)}", dtype, value)
        self._operations.append((op_type, result, bound))
        return result

    def constant(self, value):
        value = np.asarray(value)
        if value.dtype.kind != "f":
            return self.op("const", value)
        code, dtype = _BLOB_TYPES[self._precision]
        stored = value.astype(dtype)
        result = self.op("const", stored.astype(np.float64))
        if value.ndim:
            offset = self._offsets[result.name] = 64 + len(self._blobs)
            record = struct.pack("<IIQQ40x", 0xDEADBEEF, code, stored.nbytes, offset + 64)
            self._blobs += record + stored.tobytes() + bytes(-stored.nbytes % 64)
        return result

    def _variables(self, x):
        return (x,) if isinstance(x, Variable) else x if isinstance(x, tuple) else (self.constant(x),)

    def op_types(self):
        return [op_type for op_type, _, _ in self._operations]

    def _save_weights(self, folder):
        (folder / "weights").mkdir(parents=True)
        (folder / "weights/weight.bin").write_bytes(struct.pack("<II56x", len(self._offsets), 2) + self._blobs)

    def save_compiled(self, folder, outputs):
        """As an .mlmodelc, in the spelling of program(1.0)."""
        lines = ["program(1.0)", "{", f"func main<ios16>({_type_text(self.input)} {self.input.name}) {{"]
        for op_type, y, operands in self._operations:
            arguments = ", ".join(f"{key} = {_names_text(xs)}" for key, xs in operands.items())
            value = f", val = {_type_text(y)}({self._value_text(y)})" if op_type == "const" else ""
            attributes = f'name = tensor<string, []>("{y.name}"){value}'
            lines.append(f"{_type_text(y)} {y.name} = {op_type}({arguments})[{attributes}];")
        lines += [f"}} -> ({', '.join(y.name for y in outputs)});", "}"]
        self._save_weights(folder)
        (folder / "model.mil").write_text("\n".join(lines))
        return folder

    def _value_text(self, x):
        if offset := self._offsets.get(x.name):
            return f'BLOBFILE(path = tensor<string, []>("{_WEIGHTS}"), offset = tensor<uint64, []>({offset}))'
        return float(x.value).hex() if x.dtype in _BLOB_TYPES else json.dumps(x.value.tolist())

    def save_package(self, folder, outputs):
        """As an .mlpackage of float32. The field numbers are those of Core ML's Model.proto and MIL.proto."""
        block = _message(*((2, y.name) for y in outputs), *((3, self._operation(*op)) for op in self._operations))
        function = _message((1, _named_type(self.input)), (2, "CoreML5"), (3, _entry("CoreML5", block)))
        description = _message((1, _feature(self.input)), *((10, _feature(y)) for y in outputs))
        data = folder / "Data/com.apple.CoreML"
        self._save_weights(data)
        program = _message((1, 1), (2, _entry("main", function)))
        (data / "model.mlmodel").write_bytes(_message((1, 6), (2, description), (502, program)))
        items = {
            name: {"author": "com.apple.CoreML", "description": "", "name": name, "path": f"com.apple.CoreML/{name}"}
            for name in ("model.mlmodel", "weights")
        }
        manifest = {"fileFormatVersion": "1.0.0", "itemInfoEntries": items, "rootModelIdentifier": "model.mlmodel"}
        (folder / "Manifest.json").write_text(json.dumps(manifest))
        return folder

    def _operation(self, op_type, y, operands):
        inputs = [(2, _entry(key, _message(*((1, _message((1, x.name))) for x in xs)))) for key, xs in operands.items()]
        attributes = {"name": Variable("", "string", np.array(y.name))} | ({"val": y} if op_type == "const" else {})
        values = [(5, _entry(key, self._value(x))) for key, x in attributes.items()]
        return _message((1, op_type), *inputs, (3, _named_type(y)), *values)

    def _value(self, x):
        if offset := self._offsets.get(x.name):
            return _message((2, _type(x)), (5, _message((1, _WEIGHTS), (2, offset))))
        if x.dtype == "string":
            field, elements = 4, str(x.value)
        elif x.dtype == "fp32":
            field, elements = 1, x.value.astype("<f4").tobytes()
        else:
            field, elements = 2 if x.dtype == "int32" else 3, b"".join(_varint(int(n)) for n in x.value.flat)
        return _message((2, _type(x)), (3, _message((1, _message((field, _message((1, elements))))))))


def _type_text(x):
    return f"tensor<{x.dtype}, {list(x.value.shape)}>"


def _names_text(xs):
    return xs[0].name if len(xs) == 1 else f"({', '.join(x.name for x in xs)})"


def _type(x):
    sizes = [(3, _message((1, _message((1, n))))) for n in x.value.shape]
    return _message((1, _message((1, _TYPES[x.dtype]), (2, x.value.ndim), *sizes)))


def _named_type(x):
    return _message((1, x.name), (2, _type(x)))


def _feature(x):
    float32 = 65568
    return _message((1, x.name), (3, _message((5, _message((1, b"".join(map(_varint, x.value.shape))), (2, float32))))))


def _entry(key, value):
    return _message((1, key), (2, value))


def _message(*fields):
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += _varint(number << 3) + _varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += _varint(number << 3 | 2) + _varint(len(data)) + data
    return encoded


def _varint(n):
    n %= 1 << 64
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + _varint(n >> 7)
