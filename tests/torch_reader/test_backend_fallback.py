"""What `torch.compile` leaves to PyTorch."""

import warnings

import pytest

torch = pytest.importorskip("torch")

from tensorglass.api import torch_backend  # noqa: E402

r, close = torch.randn, torch.testing.assert_close
pytestmark = pytest.mark.slow


@torch.library.custom_op("fallback_test::halve", mutates_args=["x"])
def halve(x: torch.Tensor) -> None:
    x.numpy()[...] /= 2


@pytest.fixture
def check(monkeypatch):
    """Compares with eager mode on each tuple of arguments. Returns our warnings, and the graphs that were compiled."""
    graphs, real = [], torch_backend.CachedGraph
    monkeypatch.setattr(torch_backend, "CachedGraph", lambda graph, *rest: graphs.append(graph) or real(graph, *rest))

    def check(function, *calls, **options):
        ours = torch.compile(function, backend=torch_backend.backend, **options)
        with torch.no_grad(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for arguments in calls:
                mine, theirs = ([x.clone() for x in arguments] for _ in range(2))
                close([ours(*mine), mine], [function(*theirs), theirs], rtol=1e-4, atol=1e-5)
        return [str(w.message) for w in caught if "tensorglass" in str(w.message)], graphs

    torch.manual_seed(0)
    torch.compiler.reset()
    return check


def test_the_rest_is_compiled_and_one_warning_names_all_that_is_not(check):
    layer = torch.nn.Linear(4, 4)

    def function(x):
        return layer(torch.special.bessel_j0(layer(x)).digamma().tanh())

    (message,), graphs = check(function, [r(2, 4)], [r(2, 4)], [r(5, 4)], [r(7, 4)])
    assert "special_bessel_j0" in message and "digamma" in message
    assert len(graphs) == 4  # before and after, for the first size and then for any
    assert all(len(graph.inputs) == 1 for graph in graphs)


def test_a_known_operator_on_operands_that_it_does_not_take(check):
    (message,), graphs = check(lambda z: (z * 2).acos() + z.real.tanh().acos(), [r(3, 3, dtype=torch.complex64)])
    assert "acos (it is not supported on complex tensors)" in message and len(graphs) == 2


def test_several_results_in_pytorchs_own_order_of_axes(check):
    def function(x):
        q, upper = torch.linalg.qr(x.T * 2)
        return q.T.view(-1) + 1, q @ upper, upper[0]

    assert len(check(function, [r(3, 4)], [r(4, 6)], dynamic=True)[0]) == 1


def test_a_custom_operator_that_writes_in_place(check):
    def function(x):
        y = x + 1
        halve(y[0])
        halve(x)
        return y * x

    (message,), _ = check(function, [r(2, 3)], [r(2, 3)])
    assert "fallback_test::halve" in message


def test_sizes_that_depend_on_data_cross_between_the_two(check):
    def function(x):
        kept = x[x > 0].lgamma()
        distinct = torch.unique((kept * 2).round())
        return kept.sum() + distinct * kept.shape[0]

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check(function, [r(20)], [r(20)], [-r(20).abs()], fullgraph=True)


def test_a_branch_that_holds_an_unknown_operator(check):
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x.digamma(), lambda x: x * 2, [x]) + 1

    (message,), _ = check(function, [torch.ones(3)], [-torch.ones(3)], fullgraph=True)
    assert "digamma" in message


def test_a_tensor_that_moves_to_another_device(check):
    (message,), _ = check(lambda x: (x + 1, (x * 2).to("meta") + 1), [r(3)])
    assert "on meta" in message


def test_complex_arguments_weights_and_results_need_no_fallback(check):
    layer = torch.nn.Linear(3, 2, dtype=torch.complex64)
    calls = ([r(rows, 3, dtype=torch.complex64)] for rows in (2, 0))
    assert check(lambda z: (layer(z) * 1j, (z + 1).conj(), z.T.abs()), *calls)[0] == []


def test_an_encoder_that_drops_padding_by_nested_tensors(check):
    """PyTorch itself turns that off under `torch.compile`, so only the real positions are those of eager mode."""
    module = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    check(lambda x: module(x, src_key_padding_mask=padding)[~padding], [r(2, 5, 8)])
