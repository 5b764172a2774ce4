"""Hold the qnn target's predictions against Qualcomm's real provider and compiler."""

import argparse
import contextlib
import hashlib
import json
import multiprocessing
import re
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from common import write
from onnx import helper, numpy_helper
from zoo import MODELS, ZOO

import tensorglass as tg
from tensorglass.targets.prediction import predict
from tensorglass.targets.preprocessing import build_view
from tensorglass.targets.qnn import QnnTarget, worker
from tensorglass.targets.repair import repair
from tensorglass.targets.source import open_source

TARGET = QnnTarget("SM8650")
OUT_OF_SCOPE = re.compile(
    "training|bernoulli|random|image_decoder|adagrad|adam|momentum|ai_onnx_ml|sequence_map|string|strnorm|tfidf|regex"
)


class Verdicts:
    """The provider's answers, kept in a file of JSON lines if one is named."""

    def __init__(self, path):
        self.path = path
        self.known = dict(map(json.loads, path.read_text().splitlines())) if path and path.exists() else {}

    def get(self, model, ask):
        key = hashlib.sha256(model.SerializeToString()).hexdigest()
        if key not in self.known:
            self.known[key] = ask()
            if self.path:
                with self.path.open("a") as file:
                    print(json.dumps([key, self.known[key]]), file=file)
        return self.known[key]


def node_tests():
    from onnx.backend.test.loader import load_model_tests

    def is_static(value):
        tensor = value.type.tensor_type
        is_numeric = tensor.HasField("shape") and tensor.elem_type != onnx.TensorProto.STRING
        return is_numeric and all(dim.HasField("dim_value") for dim in tensor.shape.dim)

    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in load_model_tests(kind="node") if not OUT_OF_SCOPE.search(case.name)]
    graphs = ((case, case.model.graph) for case in cases)
    return {c.name: c.model for c, g in graphs if len(g.node) == 1 and all(map(is_static, [*g.input, *g.output]))}


def is_refused(model):
    """None if the provider gives no verdict: the model does not load, or its node is folded away."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        try:
            answer = worker.open_session(model, TARGET.soc.name, "assign")
        except Exception:
            return None
    return bool(answer["refused"]) if answer["refused"] or answer["partitions"] else None


def operators(arguments, verdicts):
    """Precision and recall of rejections. The rules were written from half 0, and later corrected from half 1."""
    # A pool replaces a worker that crashes, but never answers for the task that it had.
    with multiprocessing.get_context("spawn").Pool(1) as pool:

        def ask(model):
            try:
                return pool.apply_async(is_refused, [model.SerializeToString()]).get(30)
            except multiprocessing.TimeoutError:
                return None

        counts, misses = Counter(), []
        for name, model in node_tests().items():
            if hashlib.sha256(name.encode()).digest()[0] % 2 != arguments.half:
                continue
            real = verdicts.get(model, lambda model=model: ask(model))
            if real is None:
                counts["without a verdict"] += 1
                continue
            try:
                predicted = bool(predict(build_view(open_source(model)), TARGET).rejections)
            except tg.Error:
                predicted = not real  # no prediction counts as a wrong one
            counts[("wrongly " if predicted != real else "rightly ") + ("refused" if predicted else "accepted")] += 1
            if predicted != real:
                misses.append(f"{name} ({'refused' if real else 'accepted'} by QNN)")
    right = counts["rightly refused"]
    precision, recall = (right / (right + counts[wrong]) for wrong in ("wrongly refused", "wrongly accepted"))
    print(*misses, dict(counts), f"precision {precision:.1%}, recall {recall:.1%}", sep="\n")
    return {"counts": counts, "precision": precision, "recall": recall, "misses": misses}


def files_of(name):
    """A model and its sample inputs, from a zoo name or a folder with model.onnx and inputs.npz."""
    if name in MODELS:
        return ZOO / f"{name}.onnx", ZOO / f"{name}.npz"
    return Path(name, "model.onnx"), Path(name, "inputs.npz")


def agreement(source, verdicts):
    view = build_view(open_source(source))

    def ask():
        assignment = TARGET.confirm(view)
        return assignment.accepted, assignment.partitions

    real, partitions = verdicts.get(view.source.proto, ask)
    prediction = predict(view, TARGET)
    judged = [node for node in view.nodes if node.name in real]
    wrong = [node for node in judged if real[node.name] != (node in prediction.accepted)]
    return {
        "nodes": len(view.nodes),
        "agreeing": len(judged) - len(wrong),
        "taken": sum(real.values()),
        "partitions": partitions,
        "predicted_partitions": sum(part.accepted for part in prediction.partitions),
        "misses": dict(Counter(f"{node.op_type} {'taken' if real[node.name] else 'refused'}" for node in wrong)),
    }


def models(arguments, verdicts):
    """The share of nodes on which prediction and provider agree, as published and as repaired."""
    rows = {}
    for name in arguments.models:
        model, sample = files_of(name)
        for form in arguments.forms:
            label = f"{Path(name).name} {form}"
            try:
                with tempfile.TemporaryDirectory() as folder:
                    source = model
                    if form == "repaired":
                        shapes = {key: array.shape for key, array in np.load(sample).items()}
                        repair(open_source(model, shapes), TARGET, source := Path(folder, "repaired.onnx"))
                    rows[label] = agreement(source, verdicts)
                print(label, rows[label], flush=True)
            except tg.Error as error:
                print(label, error, flush=True)
    agreeing, nodes = (sum(row[key] for row in rows.values()) for key in ("agreeing", "nodes"))
    print(f"{agreeing} of {nodes} nodes agree ({agreeing / max(nodes, 1):.2%})")
    return rows


def convolutions(channels, side, count):
    generator = np.random.default_rng(0)
    weights = generator.normal(0, 0.05, (count, channels, channels, 3, 3)).astype(np.float32)
    nodes = [helper.make_node("Conv", [f"t{i}", f"w{i}"], [f"t{i + 1}"], pads=[1] * 4) for i in range(count)]
    ends = [[helper.make_tensor_value_info(f"t{i}", 1, [1, channels, side, side])] for i in (0, count)]
    stored = [numpy_helper.from_array(weight, f"w{i}") for i, weight in enumerate(weights)]
    graph = helper.make_graph(nodes, "convolutions", *ends, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def ddr(arguments, verdicts):
    """Our estimate beside the compiler's summary, which needs onnxruntime-qnn 2.3 to 2.5."""
    rows = {}
    for name in arguments.models:
        if name.startswith("conv:"):
            source = convolutions(*map(int, name.removeprefix("conv:").split(",")))
        else:
            source = name if name.endswith(".onnx") else files_of(name)[0]
        view = build_view(open_source(source))
        parts = [TARGET.traffic(part) for part in predict(view, TARGET).partitions if part.accepted]
        estimate = {key: sum(getattr(part, key) for part in parts) for key in ("read", "written", "spilled")}
        with tempfile.TemporaryDirectory() as folder:
            compiled = TARGET.compile_context(view, Path(folder, "context.bin"))
        rows[name] = {"estimate": estimate, "vendor": compiled.ddr, "partitions": compiled.partitions}
        print(name, rows[name], flush=True)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, metavar="F.jsonl", help="keep one provider version's verdicts here")
    parser.add_argument("--json", type=Path, metavar="F.json", help="also write the results here")
    commands = parser.add_subparsers(required=True)
    parsers = {run: commands.add_parser(run.__name__, help=run.__doc__) for run in (operators, models, ddr)}
    for run, command in parsers.items():
        command.set_defaults(run=run)
    parsers[operators].add_argument("--half", type=int, choices=(0, 1), default=1)
    parsers[models].add_argument("models", nargs="+", help="a zoo name, or a folder with model.onnx and inputs.npz")
    forms = ["published", "repaired"]
    parsers[models].add_argument("--forms", nargs="+", choices=forms, default=forms)
    parsers[ddr].add_argument("models", nargs="+", help="a zoo name, an .onnx file, or conv:CHANNELS,SIDE,LAYERS")
    arguments = parser.parse_args()
    results = arguments.run(arguments, Verdicts(arguments.cache))
    if arguments.json:
        write(arguments.json, json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
