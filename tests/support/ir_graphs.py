"""Graphs of the IR, built from Python functions."""

from tensorglass.ir import build as tb
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph
from tensorglass.ir.types import TensorType
from tensorglass.ir.verifier import verify


def tensor(*shape, dtype=DType.F32):
    """Text stands for a symbolic size."""
    return TensorType(dtype, tuple(dims.symbol(size) if isinstance(size, str) else size for size in shape))


def trace(function, *types):
    graph = Graph()
    with tb.Builder(graph):
        return finish(graph, function(*map(graph.add_input, types)))


def finish(graph, results):
    graph.exit.set_inputs(results if isinstance(results, list | tuple) else [results])
    graph.input_names = [f"x{i}" for i in range(len(graph.inputs))]
    graph.output_names = [f"y{i}" for i in range(len(graph.outputs))]
    verify(graph)
    return graph
