"""The graph that every writer starts from."""

from __future__ import annotations

from tensorglass.collector import collector_paused
from tensorglass.ir.graph import Graph
from tensorglass.passes import pipeline
from tensorglass.passes.driver import Driver
from tensorglass.sources.model_source import ModelSource
from tensorglass.sources.pins import Variant


def simplified(source: ModelSource, variant: Variant) -> Graph:
    """Each buffer of the model becomes an input, and its next value an output."""
    buffers = (buffer.spec for buffer in source.signature().buffers if buffer.spec not in variant.inputs)
    with collector_paused(), source.naming_errors():
        graph = source.read(variant._replace(inputs=(*variant.inputs, *buffers)))
        Driver().run(graph, pipeline.SIMPLIFY)
    return graph
