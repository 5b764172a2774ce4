"""An ordinary ExecuTorch script, and PyTorch graphs recorded by hand."""

import copy
import importlib.util
import runpy
import sys

import numpy as np
import pytest

import tensorglass as tg

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("executorch"), reason="needs executorch"),
]

SCRIPT = """
import sys
import numpy as np
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.pass_base import ExportPass
from torch import nn
from torch.export import export
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.act = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True)
        self.head = nn.Linear(4 * 6 * 6, 5)
        self.norm.running_var.fill_(4)

    def forward(self, x):
        return torch.erf(self.head(self.act(self.norm(self.conv(x))).flatten(1)))

torch.manual_seed(0)
net, example = Net().eval(), (torch.randn(1, 3, 8, 8),)
quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(is_per_channel=True))
prepared = prepare_pt2e(export(net, example).module(), quantizer)
samples = [torch.randn(1, 3, 8, 8) for _ in range(4)]
for x in samples:
    prepared(x)
quantized = convert_pt2e(prepared)
lowered = to_edge_transform_and_lower(export(quantized, example), [ExportPass()], [XnnpackPartitioner()])
with open(sys.argv[1] + ".pte", "wb") as file:
    lowered.to_executorch().write_to_file(file)
with torch.no_grad():
    outputs = {name: torch.cat([f(x) for x in samples]) for name, f in (("float", net), ("quantized", quantized))}
np.savez(sys.argv[1], samples=torch.stack(samples), **outputs)
"""


def facts(stage):
    return {fact.name: fact.value for found in stage.findings for fact in found.facts}


def names(archive, places):
    return [archive.layers[place].name for place in places]


def relative_error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("script")
    (folder / "export.py").write_text(SCRIPT)
    report, status = tg.observe_script(folder / "export.py", [str(folder / "observed")], folder / "r.json")
    assert status == 0
    return folder, report.archive


def test_each_stage_is_recorded_once_and_measured(observed):
    _, archive = observed
    assert [stage.name for stage in archive.stages] == [
        *("exported", "annotated", "calibrated", "quantized", "re-exported"),
        *("edge", "transformed", "partitioned", "executorch"),
    ]
    assert [found.failure for stage in archive.stages for found in stage.findings if found.failure] == []
    assert {facts(stage)["samples"] for stage in archive.stages} == {4}


def test_the_script_computes_the_same_and_the_figures_are_its_own(observed, monkeypatch):
    import torch
    from executorch.runtime import Runtime

    folder, archive = observed
    monkeypatch.setattr(sys, "argv", ["export.py", str(folder / "plain")])
    runpy.run_path(str(folder / "export.py"), run_name="__main__")
    plain, seen = np.load(folder / "plain.npz"), np.load(folder / "observed.npz")
    for name in plain:
        np.testing.assert_array_equal(seen[name], plain[name])
    assert (folder / "observed.pte").read_bytes() == (folder / "plain.pte").read_bytes()

    program = Runtime.get().load_program(folder / "plain.pte")
    method = program.load_method("forward")
    native = np.concatenate([method.execute([torch.from_numpy(x)])[0].numpy().copy() for x in plain["samples"]])
    errors = {stage.name: facts(stage).get("relative error") for stage in archive.stages}
    assert errors["calibrated"] < 1e-5
    assert errors["quantized"] == pytest.approx(relative_error(plain["quantized"], plain["float"]), rel=1e-4)
    assert errors["executorch"] == pytest.approx(relative_error(native, plain["float"]), rel=1e-4)


def test_layers_are_followed_into_their_delegates(observed):
    _, archive = observed
    for stage in archive.stages[1:]:
        (conv,) = (node for node in stage.nodes if node.op.startswith("conv"))
        assert names(archive, conv.layers) == ["conv", "norm"], stage.name
    for stage in archive.stages[-2:]:
        (column,) = (c for found in stage.findings for c in found.columns if c.name == "runs on" and c.over == "layers")
        places = dict(zip((layer.name for layer in archive.layers), column.values, strict=True))
        assert (places["conv"], places["head"], places["erf"]) == ("XnnpackBackend", "XnnpackBackend", "not delegated")
    assert 0 < archive.summary.errors[0].value < 0.05


def test_a_faulty_transform_is_found_on_the_older_road():
    import torch
    from executorch.exir import to_edge
    from executorch.exir.dialects._ops import ops
    from executorch.exir.pass_base import ExportPass
    from torch.export import export

    class Faulty(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            return super().call_operator(
                ops.edge.aten.sin.default if op == ops.edge.aten.tanh.default else op, args, kwargs, meta
            )

    net, code = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2)), export.__code__
    with tg.observing() as observer:
        to_edge(export(net, (torch.arange(8.0).reshape(2, 4),))).transform([Faulty()]).to_backend({})
    archive = observer.report.archive
    assert [stage.name for stage in archive.stages] == ["exported", "edge", "transformed", "partitioned"]
    assert names(archive, archive.summary.errors[0].layers) == ["1"]
    assert "transformed" in archive.summary.verdict
    assert export.__code__ is code


def test_measuring_leaves_buffers_and_random_numbers_alone():
    import torch

    net, x = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Dropout()).train(), torch.randn(3, 4)
    state, random = copy.deepcopy(net.state_dict()), torch.get_rng_state()
    with tg.observing() as observer:
        observer.record("again", torch.export.export(net, (x,)).module())
        observer.record("traced", torch.fx.symbolic_trace(net), inputs=[x])
    assert [facts(stage)["samples"] for stage in observer.report.archive.stages] == [1, 1, 1]
    assert torch.equal(torch.get_rng_state(), random)
    assert all(torch.equal(value, state[name]) for name, value in net.state_dict().items())


def test_a_crash_of_the_runtime_is_a_finding(tmp_path, monkeypatch):
    import torch
    from executorch.exir import to_edge

    (tmp_path / "dying_runtime.py").write_text("import os, signal\nos.kill(os.getpid(), signal.SIGKILL)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("tensorglass.observe.pte.WORKER", "dying_runtime")
    with tg.observing() as observer:
        to_edge(torch.export.export(torch.nn.ReLU(), (torch.ones(2),))).to_executorch()
    archive = observer.report.archive
    assert any("crashed" in found.failure for found in archive.stages[-1].findings)
    assert facts(archive.stages[1])["relative error"] == 0
    assert archive.summary.status == "warning"
    assert "crashed" in archive.summary.verdict


def test_a_buffer_that_is_written_to_is_not_an_output(monkeypatch):
    import torch
    from executorch.exir import to_edge

    class Counting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, x):
            self.calls.add_(1)
            return x * 2, x.sum()

    monkeypatch.setattr(
        "tensorglass.observe.pte.WORKER", "absent_runtime"
    )  # the graphs are enough, so start no runtime
    with tg.observing() as observer:
        to_edge(torch.export.export(Counting(), (torch.ones(3),))).to_executorch()
    for stage in observer.report.archive.stages:
        assert [node.type for node in stage.nodes if node.kind == "output"] == ["float32[3]", "float32[]"]
