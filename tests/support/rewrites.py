"""Holds what passes make of a graph to an expected graph."""

import numpy as np

from support.ir_graphs import trace
from tensorglass.ir import build as tb
from tensorglass.ir.verifier import verify
from tensorglass.passes.driver import Driver
from tensorglass.passes.rule import Pass


def weights(*shape, seed=0):
    return tb.constant(np.random.default_rng([seed, *shape]).uniform(0.5, 1.5, shape).astype(np.float32))


def only(*rules):
    return [Pass("test", rules)]


def rewritten(passes, function, *types):
    graph, driver = trace(function, *types), Driver()
    driver.run(graph, passes)
    verify(graph)
    return graph, driver.log


def _expression(value, graph):
    if value.is_constant:
        return value.type, value.data.tobytes()
    if value.producer is None:
        return graph.inputs.index(value)
    return value.producer.op, *(_expression(operand, graph) for operand in value.producer.inputs)


def assert_becomes(passes, before, after, *types):
    """Returns the last pass's log."""
    (got, log), want = rewritten(passes, before, *types), trace(after, *types)
    assert [_expression(value, got) for value in got.outputs] == [_expression(value, want) for value in want.outputs]
    return log[-1]


def assert_stays(passes, function, *types, reason=None):
    log = assert_becomes(passes, function, function, *types)
    assert reason is None or any(reason in refusal.reason for refusal in log.refusals)
