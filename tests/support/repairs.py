"""Small targets, and the check that a repaired model gives what ONNX Runtime gave for the original."""

import numpy as np
import onnx
from onnx import helper

from support.onnx_models import assert_same, make_model, run_onnxruntime
from tensorglass.targets.prediction import predict
from tensorglass.targets.preprocessing import build_view
from tensorglass.targets.repair import repair
from tensorglass.targets.source import open_source
from tensorglass.targets.target import Rule, Target


class Refusing(Target):
    def __init__(self, rejects):
        self.rules = [Rule("test", "it is refused", rejects)]


def without(ops):
    return Refusing(lambda node: node.op_type in ops.split() or bool(node.domain))


def up_to_rank(rank):
    return Refusing(lambda node: any(x.rank > rank for x in (*node.reads, *node.writes)))


def up_to_size(size):
    return Refusing(lambda node: any(max(x.shape, default=0) > size for x in node.reads))


def reals(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def single(op, operands, fed=1, outputs=1, opset=20, domain="", **attributes):
    """The first `fed` operands are inputs, and the rest constants."""
    arrays = {f"x{i}": np.asarray(x) for i, x in enumerate(operands) if x is not None}
    names = [f"x{i}" if x is not None else "" for i, x in enumerate(operands)]
    fed_names = names[:fed] if isinstance(fed, int) else [names[i] for i in fed]
    feeds = {name: arrays.pop(name) for name in fed_names if name}
    results = [f"y{i}" for i in range(outputs)]
    model = make_model(
        [helper.make_node(op, names, results, "n", domain=domain or None, **attributes)], feeds, results, arrays, opset
    )
    model.opset_import.extend([helper.make_opsetid(domain, 1)] if domain else [])
    return model, feeds


def refused_ops(model, target):
    view = build_view(open_source(model), target.runtime_version)
    return [node.op_type for node in predict(view, target).rejections]


def repair_and_compare(path, model, feeds, target, tolerance=1e-5):
    """Returns the written model, the report, and the op types that are still refused."""
    report = repair(open_source(model), target, path, feeds)
    result = onnx.load(path)
    onnx.checker.check_model(result, full_check=True)
    assert_same(run_onnxruntime(result, feeds), run_onnxruntime(model, feeds), tolerance)
    return result, report, refused_ops(result, target)
