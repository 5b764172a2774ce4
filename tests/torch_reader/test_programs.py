import copy
import math
import zipfile
from collections import namedtuple

import numpy as np
import pytest

import tensorglass as tg

torch = pytest.importorskip("torch")

from support.torch_programs import assert_same, check, export, run  # noqa: E402

from tensorglass.formats.torch.model import TorchModel  # noqa: E402
from tensorglass.ir.types import TensorType  # noqa: E402

nn, Dim, r = torch.nn, torch.export.Dim, torch.randn
Pair = namedtuple("Pair", "low high")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def read(program):
    source = TorchModel(program)
    return source.read({spec.name: TensorType(spec.element, spec.shape) for spec in source.signature().inputs}, {})


def saved(program, folder):
    torch.export.save(program, folder / "m.pt2")
    return folder / "m.pt2"


def rewritten(path, change):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(path.with_name("changed.pt2"), "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return path.with_name("changed.pt2")


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(2, 3))

    def forward(self, x):
        self.total[0] += x
        x.mul_(2)
        return self.total.sum(0)


def test_ports_are_named_for_arguments_and_keys():
    class Nested(nn.Module):
        def forward(self, x, extra, factor, steps):
            return {"sum": x + extra["bias"] * factor, "none": None, "range": Pair(x.min(), x[:steps].max())}

    shapes = (None, {"bias": None}, None, Dim.DYNAMIC)
    model = tg.compile(torch.export.export(Nested(), (r(5), {"bias": r(5)}, 2.0, 3), dynamic_shapes=shapes))
    x = np.arange(5, dtype="f")
    outputs = model.run({"x": x, "extra_bias": x, "steps": np.array(4)})
    assert {k: v.tolist() for k, v in outputs.items()} == {"sum": [0, 3, 6, 9, 12], "range.low": 0, "range.high": 3}


def test_layers_have_module_paths_and_source_lines():
    inner = nn.Sequential(nn.Linear(3, 3), nn.ReLU(inplace=True))
    layers = {layer for node in read(export(nn.Sequential(inner), r(2, 3))).nodes for layer in node.provenance}
    assert {(layer.name, layer.op_type) for layer in layers} == {("0.0", "linear"), ("0.1", "relu_")}
    sources = [layer.source for node in read(export(Counting(), r(3))).nodes for layer in node.provenance]
    assert any(s.startswith("test_programs.py:") and s.endswith(": return self.total.sum(0)") for s in sources)


def test_derived_sizes_and_ranges_are_checked():
    n = Dim("n", min=3, max=8)
    dynamic = ({0: n}, {0: 2 * n + 1})
    program = check(lambda a, b: a + b[1:].view(-1, 2).sum(1), r(4), r(9), dynamic=dynamic, also=[(r(8), r(17))])
    for sizes, message in [((2, 5), "at least"), ((9, 19), "at most"), ((4, 11), "must be 9")]:
        with pytest.raises(tg.Error, match=message):
            run(program, *map(r, sizes), native=True)


def test_a_path_that_tracing_chose_is_guarded(tmp_path):
    program = export(lambda x: x * 2 if x.shape[0] % 2 == 0 else x, r(4), dynamic=[{0: Dim.AUTO}])
    for source in (program, saved(program, tmp_path)):
        model = tg.compile(source)
        assert model.run({model.inputs[0].name: np.ones(6, "f")})["output_0"].tolist() == [2] * 6
        with pytest.raises(tg.Error, match="exported for inputs where"):
            model.run({model.inputs[0].name: np.ones(5, "f")})


def test_sizes_that_depend_on_data():
    def function(x, count):
        n = count.item()
        torch._check(n >= 0)
        return x.nonzero(), torch.ones(n) * x.max().item(), x[x > 0].shape[0], math.floor(x.shape[0] * 1.5)

    also = [(r(7), torch.tensor(0))]
    program = check(function, r(5), torch.tensor(3), dynamic=[{0: Dim.AUTO}, None], also=also, native=True)
    with pytest.raises(tg.Error):
        run(program, r(5), torch.tensor(-1))


def through_a_view(x):
    y = x + 1
    y[0].zero_()
    return y


def seen_by_a_view(x):
    y = x + 1
    row = y[0]
    return y.relu_(), row


def through_dropout(x):
    y = x + 1
    return nn.functional.dropout(y, training=False).neg_(), y


@pytest.mark.parametrize("function", [through_a_view, seen_by_a_view, through_dropout])
def test_a_write_shows_in_every_alias(function):
    check(function, r(2, 3) - 1)


def test_buffers_and_written_inputs(tmp_path):
    module = Counting()
    model = tg.compile(saved(export(copy.deepcopy(module), r(3)), tmp_path))
    state = model.new_state()
    for x in (r(3), r(3)):
        outputs = model.run({"x": x.numpy()}, state=state)
        assert_same([outputs["output_0"], outputs["x.updated"], state["total"]], [module(x), x, module.total])


def test_branches_and_loops():
    def function(x):
        y = torch.cond(x.sum() > 0, lambda x: x.cos(), lambda x: x * 2, (x,))
        return torch.while_loop(lambda i, y: i < x.sum(), lambda i, y: (i + 1, y + x), (torch.zeros(()), y))

    check(function, torch.ones(3), also=[(-torch.ones(3),)], native=True)


def test_blocks_without_gradients_and_with_autocast():
    def function(x):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            y = x * 2
        with torch.autocast("cpu", torch.bfloat16):
            return y, y @ y

    check(function, r(3, 3), rtol=2**-7)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_weights_are_neither_copied_nor_widened(dtype):
    module = nn.Linear(16, 16, bias=False).to(dtype)
    (weight,) = read(check(module, r(2, 16).to(dtype), rtol=2**-7)).constants()
    assert weight.data.ctypes.data == module.weight.data_ptr()


def test_unknown_operators_are_listed_together():
    program = export(lambda x: (torch.special.airy_ai(x), torch.linalg.matrix_exp(x)), r(3, 3))
    with pytest.raises(tg.Error, match=r"linalg_matrix_exp.*layer.*special_airy_ai"):
        tg.compile(program)


def test_training_mode_is_refused():
    for module in (nn.Dropout(), nn.BatchNorm1d(3)):
        with pytest.raises(tg.Error, match="eval"):
            tg.compile(torch.export.export(module, (r(2, 3),)))


def test_damaged_files_are_refused(tmp_path):
    module = nn.Linear(30, 30)
    path = saved(export(module, r(2, 30), dynamic=[{0: Dim.AUTO}]), tmp_path)
    content, weight = path.read_bytes(), module.weight.detach().numpy().tobytes()
    for damaged in (b"", content[: len(content) // 2], content.replace(weight, weight[::-1])):
        (tmp_path / "bad.pt2").write_bytes(damaged)
        with pytest.raises(tg.Error, match=r"empty|damaged"):
            tg.compile(tmp_path / "bad.pt2", cache=False)
    for old, new, message in [
        (b'"use_pickle": false', b'"use_pickle": true', "pickled"),
        (b"Symbol(", b"print(", "not arithmetic"),
        (b"aten.linear", b"mine.linear", "unknown operator.*mine::linear"),
    ]:
        with pytest.raises(tg.Error, match=message):
            tg.compile(rewritten(path, lambda _, data, old=old, new=new: data.replace(old, new)), cache=False)


def test_pickled_sample_inputs_are_not_opened(tmp_path):
    module, x = nn.Linear(3, 2), r(2, 3)
    path = rewritten(saved(export(module, x), tmp_path), lambda name, data: b"?" if "sample" in name else data)
    assert_same(list(tg.compile(path).run({"input": x.numpy()}).values()), module(x))
