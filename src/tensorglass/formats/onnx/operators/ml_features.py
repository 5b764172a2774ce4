"""The operators of ai.onnx.ml that prepare features."""

from __future__ import annotations

import math

import numpy as np

from tensorglass.errors import ModelError
from tensorglass.formats.composite import lookups, strings
from tensorglass.formats.composite.operands import fitting, flat
from tensorglass.formats.composite.reductions import REDUCTIONS
from tensorglass.formats.composite.strings import Strings
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.registry import classical
from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array, DType
from tensorglass.ir.graph import Value
from tensorglass.ir.types import expect

_STRINGS = "Strings are looked up in a NumPy step."


@classical("ArrayFeatureExtractor", strings="move")
def array_feature_extractor(node: OnnxCall) -> Value:
    x, indices = node[0], node[1]
    return tb.gather(tb.unsqueeze(x, 0) if x.rank == 1 else x, flat(indices), -1)


@classical("Binarizer")
def binarizer(node: OnnxCall) -> Value:
    x = node[0]
    return tb.cast((x if x.dtype.is_float else tb.cast(x, DType.F64)) > node.real("threshold", 0.0), x.dtype)


@classical("Scaler")
def scaler(node: OnnxCall) -> Value:
    x = node[0] if node[0].dtype is DType.F64 else tb.cast(node[0], DType.F32)
    offset, scale = (
        fitting(tb.constant(node.reals(name, [default]), x.dtype), x.shape)
        for name, default in (("offset", 0.0), ("scale", 1.0))
    )
    return tb.cast((x - offset) * scale, DType.F32)


@classical("Normalizer")
def normalizer(node: OnnxCall) -> Value:
    x, kind = tb.cast(node[0], DType.F32), node.choice("norm", "MAX", "L1", "L2")
    norm = REDUCTIONS[{"MAX": "max", "L1": "l1_norm", "L2": "l2_norm"}[kind]](x, [-1])
    return tb.where(tb.equal(norm, 0.0), x, x / norm)


@classical("Imputer")
def imputer(node: OnnxCall) -> Value:
    x = node[0]
    fill = fitting(tb.constant(node.one_of("imputed_value_floats", "imputed_value_int64s"), x.dtype), x.shape)
    replaced = node.real("replaced_value_float", 0.0) if x.dtype.is_float else node.integer("replaced_value_int64", 0)
    return tb.where(tb.isnan(x) if math.isnan(replaced) else tb.equal(x, replaced), fill, x)


@classical("FeatureVectorizer")
def feature_vectorizer(node: OnnxCall) -> Value:
    widths, parts = node.integers("inputdimensions"), []
    expect(len(widths) == len(node.inputs), f"it has {len(node.inputs)} inputs, but {len(widths)} inputdimensions")
    for x, width in zip(node.inputs, tb.require_sizes(widths), strict=True):
        rows = tb.reshape(x, (x.shape[0], dims.product(x.shape[1:])) if x.rank > 1 else (1, x.size))
        parts.append(tb.pad_axis(tb.cast(rows, DType.F32), 1, 0, width - rows.shape[1]))
    return tb.concat(parts, 1)


@classical("OneHotEncoder", note=_STRINGS)
def one_hot_encoder(node: OnnxCall) -> Value:
    x, categories = node.elements(0), node.one_of("cats_strings", "cats_int64s")
    places = lookups.find(tb.cast(x, DType.I64) if isinstance(x, Value) else x, categories)
    if not node.flag("zeros", True):
        (unknown,) = tb.dims_of(tb.reduce("sum", tb.cast(tb.equal(places, len(categories)), DType.I64)))
        tb.require(dims.equal(unknown, 0), "{} of its input's elements are in none of its categories", unknown)
    return tb.cast(tb.equal(tb.unsqueeze(places, -1), tb.iota(len(categories))), DType.F32)


def _default(node: OnnxCall, values: Array) -> Array:
    if node.has("default_tensor"):
        return node.one_of("default_tensor")
    if values.dtype.kind == "O":
        return np.array(node.text("default_string", "_Unused"), object)
    return np.array(node.real("default_float", -0.0) if values.dtype.kind == "f" else node.integer("default_int64", -1))


def _either_way(node: OnnxCall, texts: Array, numbers: Array) -> Value | Strings:
    keys, values = (texts, numbers) if isinstance(node.elements(0), Strings) else (numbers, texts)
    return lookups.translate(node.elements(0), keys, values, _default(node, values))


@classical("CategoryMapper", note=_STRINGS)
def category_mapper(node: OnnxCall) -> Value | Strings:
    return _either_way(node, node.one_of("cats_strings"), node.one_of("cats_int64s"))


@classical("LabelEncoder", note=_STRINGS)
def label_encoder(node: OnnxCall) -> Value | Strings:
    if node.has("classes_strings"):
        classes = node.one_of("classes_strings")
        return _either_way(node, classes, np.arange(len(classes)))
    kinds = ("strings", "int64s", "floats", "tensor")
    keys, values = (node.one_of(*(f"{side}_{kind}" for kind in kinds)) for side in ("keys", "values"))
    return lookups.translate(node.elements(0), keys, values, _default(node, values))


def _map(node: OnnxCall) -> lookups.Map:
    given = node.operand(0)
    if not isinstance(given, lookups.Map):
        raise ModelError("its input must be a map")
    return given


def _spread(values: Value | Strings, places: Value, length: Dim, blank: str) -> Value | Strings:
    """One row with each value in its place, and elsewhere 0 or `blank`. A place of `length` drops its value."""
    if isinstance(values, Strings):
        (_, codes), words = strings.with_shared_words([strings.of(blank), values])
        return Strings(_spread(codes, places, length, blank), words)
    row = tb.scatter(tb.full([length + 1], 0, values.dtype), places, values)
    return tb.unsqueeze(tb.narrow(row, 0, 0, length), 0)


@classical("DictVectorizer", note=_STRINGS)
def dict_vectorizer(node: OnnxCall) -> Value | Strings:
    given, vocabulary = _map(node), node.one_of("string_vocabulary", "int64_vocabulary")
    return _spread(given.values, lookups.find(given.keys, vocabulary), len(vocabulary), "")


@classical("CastMap")
def cast_map(node: OnnxCall) -> Value | Strings:
    keys, kinds = _map(node).keys, {"TO_FLOAT": DType.F32, "TO_INT64": DType.I64, "TO_STRING": None}
    if not isinstance(keys, Value):
        raise ModelError("its keys must be integers")
    values = strings.cast(_map(node).values, kinds[node.choice("cast_to", *kinds)], style="f")
    if node.choice("map_form", "DENSE", "SPARSE") == "DENSE":
        return _spread(values, tb.iota(keys.size), keys.size, "")
    (length,) = tb.require_sizes([node.integer("max_map", 1)])
    return _spread(values, tb.where((keys < 0) | (keys > length), length, keys), length, "0.f")
