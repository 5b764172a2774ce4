import pytest

torch = pytest.importorskip("torch")

from tensorglass.api import torch_backend, torch_weights  # noqa: E402
from tensorglass.engine import compiler  # noqa: E402
from tensorglass.runtime.file_pages import FilePages  # noqa: E402

nn, r, close = torch.nn, torch.randn, torch.testing.assert_close
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    torch.manual_seed(0)
    torch.compiler.reset()
    graphs, real = [], torch_backend.CachedGraph
    monkeypatch.setattr(torch_backend, "CachedGraph", lambda graph, *rest: graphs.append(graph) or real(graph, *rest))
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


def test_a_mapped_checkpoint_is_neither_copied_nor_compared_and_no_change_goes_unseen(tmp_path, monkeypatch):
    module, x, path = nn.Linear(2048, 3, bias=False), r(2, 2048), tmp_path / "weights"
    module.weight.detach().numpy().tofile(path)
    module.weight.data = torch.from_file(str(path), shared=False, size=3 * 2048).view(3, 2048)
    ours = compiled(module)
    with monkeypatch.context() as patch:
        if FilePages.at(module.weight.data_ptr(), module.weight.nbytes):
            patch.delattr(torch_weights, "_bits")
        for _ in range(2):
            close(ours(x), module(x))
    with path.open("r+b") as file:
        file.write(bytes(4096))
    close(ours(x), module(x))
    module.weight.data[2, -1] = 9
    close(ours(x), module(x))


def test_the_cache_serves_the_same_graph_and_no_other(monkeypatch):
    built, real = [], compiler.build
    monkeypatch.setattr(compiler, "build", lambda *given, **named: built.append(1) or real(*given, **named))
    module, x = nn.Linear(70, 70), r(2, 70)
    for change, total in ((0, 1), (0, 1), (1, 2)):
        torch.compiler.reset()
        module.weight[35, 35] += change
        close(compiled(module)(x), module(x))
        assert len(built) == total


def test_graphs_for_different_sizes_share_their_packed_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORGLASS_CACHE", str(tmp_path))
    module = nn.Linear(64, 203)
    ours = compiled(module, dynamic=False)
    for rows in (1, 5, 40):
        x = r(rows, 64)
        close(ours(x), module(x))
    assert len(list((tmp_path / "weights").iterdir())) == 1
