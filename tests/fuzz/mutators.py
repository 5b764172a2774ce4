"""Ways to damage an ONNX model. Each changes a `Mutant`, and raises IndexError if it finds nothing to work on."""

import functools
import math

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from tensorglass.formats.onnx.program import OPERATORS

WEIGHTS_FILE = "weights.bin"
_SMALL = (0, 0, 1, -1, -1, 2, -2, 3, -3, 4, 5, 7, -7, 17, 64, 255)
_LARGE = (1000, 2**16, 10**6, 2**31 - 1, 2**31, -(2**31), 2**32, 2**40, -(2**40), 2**62, 2**63 - 1, -(2**63))
_REALS = (0.0, -0.0, -1.0, 0.5, 3.0, 1e-7, 1e-45, 1e4, 1e9, 3e38, -3e38, math.inf, -math.inf, math.nan)
_TEXTS = (
    "",
    "?",
    "x",
    "n",
    "{}",
    "%s\n\0",
    '"\\',
    "é" * 300,
    "SAME_UPPER",
    "VALID",
    "reflect",
    "linear",
    "cubic",
    "max",
)
_WORDS = ("ii->i", "...->...", "ij,jk", "i...j->", "->", ",", "ij->iij", "bidirectional", "reverse", "wrap", "max")


class Mutant:
    def __init__(self, model, feeds, random):
        self.model, self.feeds, self.random = onnx.ModelProto(), dict(feeds), random
        self.model.CopyFrom(model)
        self.weights = b""
        self.pick = random.choice

    def integer(self, near=0):
        close = [max(near - 1, -(2**63)), min(near + 1, 2**63 - 1)]
        return self.pick(self.pick([_SMALL, _SMALL, _LARGE, _LARGE, close]))

    def graphs(self):
        found = [self.model.graph]
        for graph in found:
            found += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
        return found

    def nodes(self):
        return [node for body in (*self.graphs(), *self.model.functions) for node in body.node]

    def attributes(self):
        return [a for node in self.nodes() for a in node.attribute]

    def tensors(self):
        stored = [tensor for graph in self.graphs() for tensor in graph.initializer]
        return stored + [a.t for a in self.attributes() if a.HasField("t")]

    def name(self):
        return self.pick([name for node in self.nodes() for name in (*node.input, *node.output)])

    def edit_list(self, items, new):
        """Sets, drops, adds or swaps items of a repeated field of numbers or texts."""
        values, how = list(items), self.random.random()
        at = self.random.randrange(len(values) or 1)
        if not values or how < 0.12:
            values.insert(at, new(0))
        elif how < 0.6:
            values[at] = new(values[at])
        elif how < 0.75:
            values = [new(values[at])] * len(values)
        elif how < 0.85:
            values[at], values[0] = values[0], values[at]
        elif how < 0.96:
            del values[at]
        else:
            values = values * self.pick([0, 2, 40])
        items[:] = values

    def with_odd_numbers(self, array):
        flat = array.flatten()
        number = self.pick(_REALS) if array.dtype.kind in "fV" else self.integer()
        with np.errstate(all="ignore"):
            flat[self.pick([slice(None), *[self.pick(range(flat.size))] * 3])] = np.array(number).astype(array.dtype)
        return flat.reshape(array.shape)


def store_inputs(m):
    """Harmless. It turns a node test's operands into constants, which are folded and packed."""
    graph = m.model.graph
    for value in list(graph.input)[m.pick([0, 1, 1, 1]) :]:
        if value.name in m.feeds:
            graph.initializer.append(numpy_helper.from_array(m.feeds.pop(value.name), value.name))
            graph.input.remove(value)


def free_sizes(m):
    """Harmless. It moves checks from compile time to run time."""
    for value in m.model.graph.input[: m.pick([1, 9])]:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            dim.dim_param = f"{value.name}_{axis}"


def attribute_value(m):
    _change(m, m.pick(m.attributes()))


def _change(m, a):
    if a.type == AttributeProto.INT:
        a.i = m.integer(a.i)
    elif a.type == AttributeProto.FLOAT:
        a.f = m.pick(_REALS)
    elif a.type == AttributeProto.STRING:
        a.s = m.pick([*(text.encode() for text in _TEXTS + _WORDS), b"\xff", a.s[1:], a.s * 2])
    elif a.type == AttributeProto.INTS:
        m.edit_list(a.ints, m.integer)
    elif a.type == AttributeProto.FLOATS:
        m.edit_list(a.floats, lambda _: m.pick(_REALS))
    elif a.type == AttributeProto.STRINGS:
        m.edit_list(a.strings, lambda _: m.pick([b"", b"Relu", b"Affine", b"\xff"]))
    else:
        raise IndexError


@functools.cache
def _declared_attributes():
    return {s.name: sorted((k, a.type.value) for k, a in s.attributes.items()) for s in onnx.defs.get_all_schemas()}


def added_attribute(m):
    node = m.pick(m.nodes())
    present = {a.name for a in node.attribute}
    name, kind = m.pick([pair for pair in _declared_attributes().get(node.op_type, ()) if pair[0] not in present])
    a = node.attribute.add(name=name, type=kind)
    if kind == AttributeProto.INTS:
        a.ints[:] = [1] * m.pick([1, 2, 2, 4])
    _change(m, a)


def magnified(m):
    """One number goes to several places of a node, so that it still makes sense: a huge window in huge padding."""
    node, number = m.pick(m.nodes()), m.pick([0, 1, 40, 300, 5000, 10**5, 2**20, 2**24, 2**27, 2**31, 2**33, 2**44])
    present = {a.name for a in node.attribute}
    spatial = max([len(a.ints) for a in node.attribute if a.name in ("kernel_shape", "strides")], default=0)
    for name, kind in _declared_attributes().get(node.op_type, ()):
        if name in ("pads", "strides", "dilations") and name not in present and spatial and m.random.random() < 0.6:
            node.attribute.add(name=name, type=kind, ints=[1] * spatial * (1 + (name == "pads")))
    lists = [a for a in node.attribute if a.ints and a.name not in ("axes", "perm")]
    counts = [a for a in node.attribute if a.i > 1 and a.name != "to"]
    stored = [t for t in m.tensors() if t.name in node.input and len(t.raw_data) <= 64 and t.data_type in (1, 6, 7)]
    places = [*lists, *counts, *stored]
    last = m.pick([slice(None), slice(-1, None), slice(1, None, 2)])

    def magnify(array):
        flat = array.flatten()
        flat[last] = np.array(number).astype(array.dtype)
        return flat.reshape(array.shape)

    for place in [m.pick(places), *(place for place in places if m.random.random() < 0.4)]:
        if isinstance(place, TensorProto):
            _rewrite_tensor(place, magnify)
        elif place.ints:
            place.ints[:] = magnify(np.array(place.ints)).tolist()
        else:
            place.i = number


def resized_everywhere(m):
    """A size changes in every input and stored tensor that has it, so that they still fit each other."""
    declared = [dim for value in m.model.graph.input for dim in value.type.tensor_type.shape.dim]
    old = m.pick([*(dim.dim_value for dim in declared), *(size for t in m.tensors() for size in t.dims)])
    new = m.pick([0, 0, 1, 1, 7, 33, 129, 1025, 70_000, 2**24, 2**33])

    def resized(array):
        shape = [new if size == old else size for size in array.shape]
        return np.resize(array, shape) if math.prod(filter(None, shape)) <= 1 << 17 else array

    for dim in declared:
        if dim.dim_value == old > 0:
            dim.dim_value = new
    for tensor in m.tensors():
        _rewrite_tensor(tensor, resized)
    m.feeds = {name: resized(x) for name, x in m.feeds.items()}


def retyped_everywhere(m):
    declared = [value.type.tensor_type for graph in m.graphs() for value in graph.input]
    old = m.pick([*(tensor.elem_type for tensor in declared), *(tensor.data_type for tensor in m.tensors())])
    new = m.pick([code for code in TensorProto.DataType.values() if code not in (0, 8, 14, 15)])
    for tensor in declared:
        tensor.elem_type = new if tensor.elem_type == old else tensor.elem_type
    for tensor in m.tensors():
        if tensor.data_type == old:
            _rewrite_tensor(tensor, lambda x: x.astype(np.float32).astype(helper.tensor_dtype_to_np_dtype(new)))


def attribute_form(m):
    node = m.pick([node for node in m.nodes() if node.attribute])
    a, how = m.pick(node.attribute), m.random.random()
    if how < 0.45:
        node.attribute.remove(a)
    elif how < 0.8:
        a.type = m.pick(AttributeProto.AttributeType.values())
    elif how < 0.9:
        a.ref_attr_name = m.pick([a.name, "absent"])
    else:
        node.attribute.append(m.pick(m.attributes()))


def _edit_shape(m, shape):
    sizes = list(shape)
    m.edit_list(sizes, lambda size: m.pick([0, 1, 1, 2, 3, size + 1, 2 * size, 33]))
    if len(sizes) > 8 or math.prod(sizes) > 1 << 16:
        raise IndexError
    return sizes


def declared_shape(m):
    tensor = m.pick([v for g in m.graphs() for v in (*g.input, *g.input, *g.input, *g.output)]).type.tensor_type
    how = m.random.random()
    if how < 0.45:
        dim = m.pick(tensor.shape.dim)
        dim.dim_value = m.integer(dim.dim_value)
    elif how < 0.55:
        m.pick(tensor.shape.dim).dim_param = m.pick(_TEXTS)
    elif how < 0.6:
        tensor.ClearField("shape")
    else:
        sizes = [dim.dim_value for dim in tensor.shape.dim]
        m.edit_list(sizes, lambda _: m.pick([1, 2, 3]))
        tensor.shape.CopyFrom(helper.make_tensor_type_proto(1, sizes).tensor_type.shape)


def declared_type(m):
    value = m.pick([value for graph in m.graphs() for value in graph.input])
    value.type.tensor_type.elem_type = m.pick([*TensorProto.DataType.values(), -1, 99])


def _rewrite_tensor(tensor, change):
    try:
        array = numpy_helper.to_array(tensor) if tensor.data_location != TensorProto.EXTERNAL else None
    except (ValueError, TypeError, KeyError):  # an earlier mutation broke it
        array = None
    if array is None or array.dtype.kind in "Oc":
        raise IndexError
    with np.errstate(all="ignore"):
        tensor.CopyFrom(numpy_helper.from_array(change(array), tensor.name))


def stored_numbers(m):
    _rewrite_tensor(m.pick(m.tensors()), m.with_odd_numbers)


def stored_shape(m):
    _rewrite_tensor(m.pick(m.tensors()), lambda array: np.resize(array, _edit_shape(m, array.shape)))


def stored_type(m):
    _rewrite_tensor(m.pick(m.tensors()), lambda array: array.astype(np.float64).astype(m.pick("?bBhiIlLefd")))


def stored_fields(m):
    """The shape, the type and the data no longer agree."""
    tensor, how = m.pick(m.tensors()), m.random.random()
    if how < 0.4:
        m.edit_list(tensor.dims, m.integer)
    elif how < 0.7:
        tensor.data_type = m.pick([*TensorProto.DataType.values(), -1, 99])
    elif how < 0.9:
        tensor.raw_data = m.pick([b"", tensor.raw_data[:-1], tensor.raw_data * 2])
    else:
        tensor.ClearField("raw_data")
        m.edit_list(m.pick([tensor.int32_data, tensor.int64_data]), lambda _: m.pick(_SMALL))


def external_data(m):
    tensor = m.pick([tensor for tensor in m.tensors() if tensor.raw_data])
    m.weights += bytes(m.pick([0, 1, 64]))
    entries = {"location": WEIGHTS_FILE, "offset": len(m.weights), "length": len(tensor.raw_data)}
    m.weights += tensor.raw_data
    key = m.pick([*entries, "checksum"])
    places = ["", ".", "absent.bin", "model.onnx", "a/../" + WEIGHTS_FILE, WEIGHTS_FILE + "/x", "a\0b", "x" * 5000]
    entries[key] = m.pick(places if key == "location" else [m.integer(), m.integer(), "", "1e3", "٣", "9" * 5000])
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def sparse_data(m):
    graph = m.model.graph
    dense = m.pick(graph.initializer)
    count = min(abs(math.prod(dense.dims)), 1 << 16)
    sparse = graph.sparse_initializer.add(values=dense, dims=dense.dims)
    sparse.values.dims[:] = [count]
    sparse.indices.CopyFrom(numpy_helper.from_array(np.arange(count)))
    graph.initializer.remove(dense)
    m.edit_list(m.pick([sparse.dims, sparse.dims, sparse.indices.dims]), m.integer)


def fed_numbers(m):
    name = m.pick([name for name, x in m.feeds.items() if x.dtype.kind != "f" or x.size < 9])
    m.feeds[name] = m.with_odd_numbers(m.feeds[name])


def fed_shape(m):
    free_sizes(m)
    name = m.pick(list(m.feeds))
    m.feeds[name] = np.resize(m.feeds[name], _edit_shape(m, m.feeds[name].shape))


def node_inputs(m):
    """A name from later in the graph makes a cycle."""
    node = m.pick(m.nodes())
    m.edit_list(node.input, lambda _: m.pick(["", m.name(), m.pick(node.input), m.pick(node.input)]))


def node_outputs(m):
    node = m.pick(m.nodes())
    m.edit_list(node.output, lambda _: m.pick(["", "fresh", "fresh", m.name()]))
    if "fresh" in node.output:
        m.model.graph.output.add(name="fresh")


def graph_ports(m):
    body = m.pick([*m.graphs(), *m.model.functions])
    ports = m.pick([body.input, body.output])
    if isinstance(body, onnx.FunctionProto):
        m.edit_list(ports, lambda _: m.name())
    elif (how := m.random.random()) < 0.3:
        ports.remove(m.pick(ports))
    elif how < 0.6:
        ports.append(m.pick(ports))
    else:
        m.pick(ports).name = m.pick([m.name(), m.name(), ""])


def node_order(m):
    nodes = m.pick([*m.graphs(), *m.model.functions]).node
    node, how = m.pick(nodes), m.random.random()
    if how < 0.6:
        nodes.append(node)
    if how > 0.2:
        nodes.remove(node)


def operator(m):
    node = m.pick(m.nodes())
    if m.random.random() < 0.8:
        node.ClearField("attribute")
    own = [(function.domain, function.name) for function in m.model.functions]
    node.domain, node.op_type = m.pick(m.pick([sorted(OPERATORS)] * 5 + [[*own, ("", ""), ("x", node.op_type)]]))


def opset(m):
    entry = m.pick(m.model.opset_import)
    if m.random.random() < 0.1:
        m.model.opset_import.remove(entry)
    else:
        entry.version = m.pick([*range(1, 28), m.integer()])


WEIGHTS = {
    magnified: 25,
    resized_everywhere: 12,
    retyped_everywhere: 9,
    attribute_value: 18,
    added_attribute: 12,
    attribute_form: 4,
    declared_shape: 7,
    declared_type: 1.5,
    stored_numbers: 14,
    stored_shape: 9,
    stored_type: 2,
    stored_fields: 2,
    external_data: 2,
    sparse_data: 1,
    fed_numbers: 5,
    fed_shape: 3,
    node_inputs: 4,
    node_outputs: 1.5,
    graph_ports: 1,
    node_order: 0.7,
    operator: 3,
    opset: 1.2,
}
