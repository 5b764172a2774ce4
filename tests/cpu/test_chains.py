"""Kernels that take turns on bands of rows give the same bits as those that run one after another."""

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import c_programs, chain_cases, native
from support.chain_cases import always_chaining, chains_of
from support.onnx_graphs import floats, parse
from support.onnx_models import read
from support.supervisor import Supervisor

import tensorglass as tg
from tensorglass.backends.cpu.isa import INSTRUCTION_SETS, CpuTarget
from tensorglass.schedule.planner import plan_memory

BLOCK = """
    [expand] a = Conv(x, wide)
    [filter] b = Conv<group = 96, pads = [1, 1, 1, 1]>(a, taps)
    [project] y = Conv(b, narrow)
"""
WEIGHTS = {"wide": floats(96, 16, 1, 1), "taps": floats(96, 1, 3, 3), "narrow": floats(16, 96, 1, 1)}
TARGET = CpuTarget(INSTRUCTION_SETS["avx2"], 32 << 10, 512 << 10, threads=2)


def block(side, body=BLOCK, outputs="float[] y"):
    model = parse(f"g (float[1,16,{side},{side}] x) => ({outputs}) {{ {body} }}")
    for output in model.graph.output:
        output.ClearField("type")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in WEIGHTS.items())
    return model, {"x": floats(1, 16, side, side)}


def by_numpy(x):
    a = np.pad(np.einsum("nchw,fc->nfhw", x, WEIGHTS["wide"][..., 0, 0]), [(0, 0), (0, 0), (1, 1), (1, 1)])
    b = np.einsum("nchwij,cij->nchw", sliding_window_view(a, (3, 3), (2, 3)), WEIGHTS["taps"][:, 0])
    return np.einsum("nchw,fc->nfhw", b, WEIGHTS["narrow"][..., 0, 0])


@pytest.fixture(scope="module")
def child():
    with Supervisor() as supervisor:
        yield supervisor


@native.seeds(12)
def test_random_layers_between_guard_pages(child, seed):
    assert child.call(chain_cases.check, seed)


def test_tensors_that_would_leave_the_cache_are_never_whole():
    plan = native.schedule(read(*block(64)), TARGET)
    assert chains_of(plan)[0][-3:] == ["conv 1x1", "depthwise conv", "conv 1x1"]
    assert plan_memory(plan).arena_bytes < 96 * 64 * 64 * 4


def test_tensors_that_stay_in_the_cache_are_left_alone():
    assert not chains_of(native.schedule(read(*block(14)), TARGET))
    assert not chains_of(native.schedule(read(*block(64)), TARGET._replace(threads=64)))


def test_a_tensor_that_is_read_again_ends_a_chain():
    model = block(64, BLOCK + "z = ReduceMax(a)", "float[] y, float[] z")
    with always_chaining():
        assert ["depthwise conv", "conv 1x1"] in [
            names[:2] for names in chains_of(native.schedule(read(*model), TARGET))
        ]


def test_each_part_keeps_its_own_time_and_error(tmp_path):
    model, feeds = block(64)
    with always_chaining():
        times = tg.compile(model, cache=False).profile(feeds, 2)
        onnx.save(model, path := tmp_path / "block.onnx")
        assert "in turn on bands of rows" in tg.inspect(path, stage="scheduled").stage_text
        tg.report(path, output=tmp_path / "report.html")
    convolutions = [time for time in times if "conv" in time.kernel]
    assert [time.layers[0][0] for time in convolutions] == ["expand", "filter", "project"]
    assert all(time.seconds > 0 and time.calls == 1 for time in convolutions)


@pytest.mark.slow
@pytest.mark.parametrize("cpu", [None, "cortex-a76"])
def test_in_a_c_program(tmp_path, cpu):
    model, feeds = block(40)
    with always_chaining():
        native.assert_close(c_programs.run_in_c(model, feeds, tmp_path, cpu)["y"], by_numpy(feeds["x"]), 1e-5)
