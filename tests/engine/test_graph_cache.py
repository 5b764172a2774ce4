import numpy as np
from support.ir_graphs import tensor, trace

from tensorglass.engine import compiler
from tensorglass.engine.devices import open_device
from tensorglass.engine.graph_cache import CachedGraph, digest_of
from tensorglass.ir import build as tb
from tensorglass.ir.dtypes import DType

WEIGHTS = np.arange(80 * 80, dtype=np.float32).reshape(80, 80) % 13


def matmul_graph(weights):
    return trace(lambda x: tb.matmul(x, tb.constant(weights)), tensor("n", 80))


def test_graphs_that_differ_in_anything_have_different_digests():
    def branching(scale):
        return lambda x: tb.if_(tb.condition_of(tb.reduce("sum", x) > 0), lambda: [x * scale], lambda: [x])

    def graphs():
        changed = WEIGHTS.copy()
        changed[40, 41] += 1
        rows, columns = (np.broadcast_to(x, (80, 80)) for x in (WEIGHTS[0], WEIGHTS[0, :, None]))
        yield from map(matmul_graph, (WEIGHTS, changed, WEIGHTS.T, WEIGHTS[::-1], rows, columns))
        for type in (tensor(2, 2), tensor("n", 2), tensor(2, 2, dtype=DType.F64)):
            for function in (lambda a, b: a - b, lambda a, b: b - a, lambda a, b: a + b):
                yield trace(function, type, type)
        for function in (lambda x: x * 0.0, lambda x: x * -0.0, branching(2), branching(3)):
            yield trace(function, tensor(2, 2))
        for axis in (0, 1):
            yield trace(lambda x, axis=axis: tb.reduce("sum", x, [axis], keep=False), tensor(2, 2))

    digests = list(map(digest_of, graphs()))
    assert len(set(digests)) == len(digests)
    assert list(map(digest_of, graphs())) == digests


def test_a_graph_is_compiled_again_only_if_its_entry_is_damaged(tmp_path, monkeypatch):
    built, real = [], compiler.build
    monkeypatch.setattr(compiler, "build", lambda *given, **named: built.append(1) or real(*given, **named))
    monkeypatch.setenv("TENSORGLASS_CACHE", str(tmp_path))
    x = WEIGHTS[:3]
    for damaged, total in (("none", 1), ("none", 1), ("programs", 2), ("weights", 3), ("none", 3)):
        for path in tmp_path.glob(f"{damaged}/*"):
            path.unlink()
            path.write_bytes(b"damaged")
        (y,) = CachedGraph(matmul_graph(WEIGHTS), open_device("cpu", 1)).run({"x0": x})
        np.testing.assert_array_equal(y, x @ WEIGHTS)
        assert len(built) == total
