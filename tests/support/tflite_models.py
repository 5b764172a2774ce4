"""Builds small TFLite files with LiteRT's own bindings, and runs them in LiteRT and in tensorglass."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tensorglass.formats.tflite.model import TfliteModel
from tensorglass.ir.interpreter import Interpreter as OurInterpreter
from tensorglass.ir.types import TensorType


@dataclass(eq=False)
class Tensor:
    type: str = "float32"
    shape: tuple = ()
    """With -1 for a size that varies. LiteRT works out that of a result."""
    data: np.ndarray | bytes | None = None
    """Makes it a constant."""
    feed: np.ndarray | None = None
    """Makes it an input of the model."""
    scale: float | list | None = None
    zero: int = 0
    axis: int = 0
    name: str = ""
    fields: dict = field(default_factory=dict)
    """More fields of the schema's table."""


@dataclass
class Op:
    type: str
    inputs: list
    outputs: list
    options: object = None
    """A table of the schema, or the bytes of a custom operator's options."""
    intermediates: tuple = ()


@dataclass
class Subgraph:
    ops: list
    inputs: list | None = None
    """By default, the tensors that have a feed."""
    outputs: list | None = None
    """By default, those of the last operator."""

    def __post_init__(self):
        if self.inputs is None:
            self.inputs = list({x: None for op in self.ops for x in op.inputs if x and x.feed is not None})
        if self.outputs is None:
            self.outputs = self.ops[-1].outputs


def fed(array, **settings):
    array = _narrowed(array)
    return Tensor(array.dtype.name, settings.pop("shape", array.shape), feed=array, **settings)


def constant(array, **settings):
    array = _narrowed(array)
    return Tensor(array.dtype.name, array.shape, data=array, **settings)


def variable(*shape, type="float32", **settings):
    return Tensor(type, shape, fields={"isVariable": True}, **settings)


def _narrowed(array):
    """Python's numbers become float32 and int32."""
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array)
    array = np.array(array)
    return array.astype({"f": "float32", "i": "int32"}.get(array.dtype.kind, array.dtype))


def options(kind, **values):
    return getattr(schema, f"{kind}OptionsT")(**values)


def build(*subgraphs, signatures=None):
    """`signatures` has, for each name, a subgraph's index, and its inputs and its outputs by name."""
    model = schema.ModelT(version=3, operatorCodes=[], buffers=[schema.BufferT()], subgraphs=[], signatureDefs=[])
    places = [_add_subgraph(model, subgraph) for subgraph in subgraphs]
    for key, (index, *sides) in (signatures or {}).items():
        inputs, outputs = ([schema.TensorMapT(name, places[index][x]) for name, x in side.items()] for side in sides)
        model.signatureDefs.append(schema.SignatureDefT(inputs, outputs, key, index))
    return pack(model)


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def unpack(content):
    return schema.ModelT.InitFromPackedBuf(content, 0)


def _add_subgraph(model, subgraph):
    used = [x for op in subgraph.ops for x in (*op.inputs, *op.outputs, *op.intermediates) if x]
    places = {x: place for place, x in enumerate(dict.fromkeys([*subgraph.inputs, *used, *subgraph.outputs]))}

    def indices(tensors):
        return [places[x] if x else -1 for x in tensors]

    operators = []
    for op in subgraph.ops:
        code = getattr(schema.BuiltinOperator, op.type, schema.BuiltinOperator.CUSTOM)
        custom = op.type if code == schema.BuiltinOperator.CUSTOM else None
        operator = schema.OperatorT(len(model.operatorCodes), indices(op.inputs), indices(op.outputs))
        model.operatorCodes.append(
            schema.OperatorCodeT(min(code, 127), custom, 2 if op.type == "BROADCAST_TO" else 1, code)
        )
        operator.intermediates, kind = indices(op.intermediates), type(op.options).__name__.removesuffix("T")
        if hasattr(schema.BuiltinOptions, kind):
            operator.builtinOptionsType, operator.builtinOptions = getattr(schema.BuiltinOptions, kind), op.options
        elif hasattr(schema.BuiltinOptions2, kind):
            operator.builtinOptions2Type, operator.builtinOptions2 = getattr(schema.BuiltinOptions2, kind), op.options
        elif op.options is not None:
            operator.customOptions = list(op.options)
        operators.append(operator)
    tensors = [_tensor(model, x, f"t{len(model.subgraphs)}.{place}") for x, place in places.items()]
    model.subgraphs.append(schema.SubGraphT(tensors, indices(subgraph.inputs), indices(subgraph.outputs), operators))
    return places


def _tensor(model, tensor, default_name):
    type = getattr(schema.TensorType, tensor.type.upper())
    table = schema.TensorT([abs(size) for size in tensor.shape], type, 0, tensor.name or default_name, **tensor.fields)
    if -1 in tensor.shape:
        table.shapeSignature = list(tensor.shape)
    if tensor.data is not None:
        table.buffer = len(model.buffers)
        content = tensor.data if isinstance(tensor.data, bytes) else tensor.data.tobytes()
        model.buffers.append(schema.BufferT(np.frombuffer(content, np.uint8)))
    if tensor.scale is not None:
        scales = np.ravel(tensor.scale).tolist()
        table.quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=[tensor.zero] * len(scales), quantizedDimension=tensor.axis
        )
    return table


class LiteRt:
    """Its reference kernels, unless `optimised`: a few operators have only the others."""

    def __init__(self, content, optimised=False):
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if optimised else OpResolverType.BUILTIN_REF
        self.interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)

    def run(self, *feeds):
        interpreter = self.interpreter
        inputs = list(zip(interpreter.get_input_details(), feeds, strict=True))
        for details, array in inputs:
            interpreter.resize_tensor_input(details["index"], array.shape)
        interpreter.allocate_tensors()
        for details, array in inputs:
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def interpreted(content, *feeds):
    """The outputs of the graph as it is read, for these shapes."""
    model = TfliteModel(content)
    inputs = dict(zip(model.signature().inputs, feeds, strict=True))
    graph = model.read({spec.name: TensorType(spec.element, x.shape) for spec, x in inputs.items()}, {})
    return list(OurInterpreter().run(graph, {spec.name: x for spec, x in inputs.items()}).values())
