"""Models whose inputs and outputs may be strings, sequences, maps or optionals, and random decision trees."""

import numpy as np
import onnx
import onnx.parser
from onnx import helper

import tensorglass as tg
from support import onnx_models
from support.onnx_models import assert_same, run_onnxruntime
from tensorglass.engine import structures
from tensorglass.formats.onnx import OnnxModel
from tensorglass.ir.interpreter import Interpreter

ML = "ai.onnx.ml"
MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")
EDGES = np.array([-np.inf, -2, -1, -1e-45, -0.0, 0.0, 1e-45, 0.1, 1, 1 + 2**-23, 3, np.inf], np.float32)


def texts(*items):
    return np.array(items, object)


def parsed(text, ml=3):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "{ML}": {ml}, "com.microsoft": 1]> {text}')


def one_node(op_type, inputs, outputs=1, domain=ML, version=3, **attributes):
    """The model, in which the first size of each input is symbolic, and its feeds."""
    feeds = {f"x{position}": x for position, x in enumerate(inputs)}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None, *x.shape[1:]][: x.ndim])
        for name, x in feeds.items()
    ]
    names = [f"y{position}" for position in range(outputs)]
    node = helper.make_node(op_type, list(feeds), names, domain=domain, **attributes)
    graph = helper.make_graph([node], "test", declared, [onnx.ValueInfoProto(name=name) for name in names])
    opsets = [helper.make_opsetid(*opset) for opset in (("", 21), (ML, version), ("com.microsoft", 1))]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def assert_alike(got, want, tolerance=1e-5):
    assert type(got) is type(want)
    if isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_alike(*pair, tolerance)
    elif isinstance(want, dict):
        assert list(got) == list(want)
        assert_same([list(got.values())], [list(want.values())], tolerance)
    elif want is not None and want.dtype == object:
        assert (got.dtype, got.shape, got.tolist()) == (want.dtype, want.shape, want.tolist())
    elif want is not None:
        assert_same([got], [want], tolerance)


def run(model, feeds):
    """In native code, or in the interpreter where `onnx_models.with_native` is off."""
    if onnx_models.with_native:
        return tg.InferenceSession(model).run(None, feeds)
    signature = OnnxModel(model).signature()
    specs = {spec.name: spec for spec in signature.inputs}
    parts = structures.split(feeds, specs, {k: v for k, v in signature.structures.items() if k in specs})
    results = Interpreter().run(onnx_models.read(model, parts), parts)
    return list(structures.assembler(tuple(results))(list(results.values())).values())


def assert_as_onnxruntime(model, *all_feeds, tolerance=1e-5):
    for feeds in all_feeds:
        assert_alike(run(model, feeds), run_onnxruntime(model, feeds), tolerance)


def random_trees(random, prefix, trees=11, depth=4, targets=(0,), modes=MODES, boosted=False, low=-1.0, features=3):
    """The attributes of an ensemble. Each tree votes for one of the targets if `boosted`, and else for all."""
    nodes, votes = [], []

    def grow(tree, first, depth_left):
        position = len(nodes)
        nodes.append([tree, position - first, 0, 0.0, "LEAF", 0, 0, 0])
        if depth_left and random.random() < 0.85:
            test = [random.integers(features), float(random.choice(EDGES)), str(random.choice(modes))]
            nodes[position][2:] = *test, grow(tree, first, depth_left - 1), grow(tree, first, depth_left - 1), 0
            nodes[position][-1] = random.integers(2)
        else:
            own = [targets[tree % len(targets)]] if boosted else targets
            votes.extend((tree, position - first, target, random.uniform(low, 1) * 2 / trees) for target in own)
        return position - first

    for tree in range(trees):
        grow(tree, len(nodes), depth)
    of_nodes = ("treeids", "nodeids", "featureids", "values", "modes", "truenodeids", "falsenodeids")
    names = [f"nodes_{name}" for name in (*of_nodes, "missing_value_tracks_true")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, map(list, [*zip(*nodes, strict=True), *zip(*votes, strict=True)]), strict=True))


def edge_rows(random, rows=70, features=3):
    return random.choice(np.append(EDGES, np.float32([np.nan, -np.nan, 0.5])), (rows, features))
