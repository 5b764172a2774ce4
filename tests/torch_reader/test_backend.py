import pytest

torch = pytest.importorskip("torch")

from tensorglass.api import torch_backend  # noqa: E402

nn, r, close = torch.nn, torch.randn, torch.testing.assert_close
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    torch.manual_seed(0)
    torch.compiler.reset()
    graphs, real = [], torch_backend.CompiledGraph
    monkeypatch.setattr(torch_backend, "CompiledGraph", lambda graph, *rest: graphs.append(graph) or real(graph, *rest))
    with torch.no_grad():
        yield graphs


def compiled(function, **options):
    return torch.compile(function, backend=torch_backend.backend, **options)


def test_one_compilation_serves_all_sizes_with_weights_built_in(builds):
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Flatten()
    module = nn.Sequential(*layers, nn.Linear(36, 5)).eval()
    ours = compiled(module, dynamic=True)
    for batch in (2, 5, 7):
        x = r(batch, 3, 8, 8)
        close(ours(x), module(x))
    assert [len(graph.inputs) for graph in builds] == [1]


def test_no_change_of_a_weight_goes_unseen(builds):
    module, x = nn.Linear(4, 3), r(2, 4)
    view = module.bias.detach().numpy()
    ours = compiled(module)
    for change in (
        lambda: None,
        lambda: module.weight.data.mul_(2),
        lambda: view.fill(5),
        lambda: module.weight.add_(1),
        lambda: setattr(module.weight, "data", r(3, 4)),
        lambda: module.weight.zero_(),
    ):
        change()
        close(ours(x), module(x))
    assert len(builds) == 4


def test_updates_in_place_are_kept():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            return self.total.add_(x.mul_(2)) + 1

    module = Counting()
    ours = compiled(module)
    for step in (1, 2, 3):
        x = torch.ones(3)
        assert [ours(x)[0], module.total[0], x[0]] == [2 * step + 1, 2 * step, 2]


def test_numbers_and_graph_breaks():
    def function(x, n):
        y = x.T * n
        torch._dynamo.graph_break()
        return y.T.view(-1)[:n], n + 1

    ours = compiled(function, dynamic=True)
    for x, n in ((r(3, 4), 5), (r(5, 6), 7)):
        close(ours(x, n), function(x, n))


def test_a_call_that_needs_gradients_warns_and_gets_them():
    module, x = nn.Linear(4, 1), r(1, 4)
    with torch.enable_grad(), pytest.warns(UserWarning, match="no_grad"):
        compiled(module)(x).backward()
    close(module.weight.grad, x)
