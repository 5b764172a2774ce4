"""Models as the ONNX writer gives them back."""

import onnx

from support.onnx_models import read
from tensorglass.formats.onnx.writer import write_model
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver


def written(model, feeds, passes=pipeline.SIMPLIFY):
    """The checked model, and its feeds, which lack any input whose value the reader built in."""
    graph = read(model, feeds)
    Driver().run(graph, passes)
    result = write_model(graph)
    onnx.checker.check_model(result, full_check=True)
    return result, {name: feeds[name] for name in graph.input_names}


def op_types(model):
    return [node.op_type for node in model.graph.node]
