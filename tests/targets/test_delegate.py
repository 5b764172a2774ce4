"""Mixed execution. ONNX Runtime's CPU provider, held to some operators, stands in for an accelerator."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from support.onnx_graphs import floats, function, parse

import tensorglass as tg
from tensorglass.cli import main
from tensorglass.formats.onnx.blocks import walk_nodes
from tensorglass.targets.delegates import providers

pytest.importorskip("onnxruntime", "1.24")


class StandIn(providers.Delegate):
    """It refuses the operators in `refuses` by name, and those in `hides` without one."""

    name, provider = "standin", "CPUExecutionProvider"

    def open(self, model):
        if self.survey(model).left:
            return None
        return providers.ProviderSession(self._session(model, exclusive=False), self.lock)

    def survey(self, model):
        refuses, hides = (self.options.get(key, "").split() for key in ("refuses", "hides"))
        nodes = list(walk_nodes(model.graph.node))
        left = [f"{node.name}_token_1" for node in nodes if node.op_type in refuses]
        left += ["" for node in nodes if node.op_type in hides]
        if any(node.op_type in self.options.get("wraps", "").split() for node in nodes):
            left.append("Transpose_token_0")
        return providers.Survey([node.name for node in nodes if node.op_type not in refuses + hides], left)

    def _attach(self, settings):
        return [self.provider]


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    monkeypatch.setitem(providers.DELEGATES, "standin", StandIn)


def mixed(source, refuses="", dims=None, values=None, **options):
    options["refuses"] = refuses
    return tg.compile(source, None, dims, values, threads=1, delegate="standin", delegate_options=options)


def check(model, proto, feeds):
    outputs = model.run(feeds)
    assert list(outputs) == [y.name for y in proto.graph.output]
    for actual, expected in zip(outputs.values(), ReferenceEvaluator(proto).run(None, feeds), strict=True):
        assert isinstance(actual, np.ndarray)
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, strict=True)
    return outputs


def layout(model):
    """Such as "standin: Relu Add | cpu: Neg", for nodes that have no names of their own."""
    parts = (f"{p.device}: {' '.join(name.split('_')[0] for name in p.layers)}" for p in model.partitions)
    return " | ".join(parts)


DIAMOND = "g (float[n,3] x) => (float[n,3] y) { a = Relu(x)  b = Neg(a)  y = Add(a, b) }"
CHAIN = "g (float[n,3] x) => (float[n,3] y) { a = Sin(x)  b = Abs(a)  c = Neg(b)  d = Exp(c)  y = Mul(d, a) }"


def test_a_diamond_is_cut_so_that_no_partition_waits_for_itself():
    proto = parse(DIAMOND.replace("Add", "Mul"))
    model = mixed(proto, "Neg")
    assert isinstance(model, tg.Model)
    assert layout(model) == "standin: Relu | cpu: Neg | standin: Mul"
    assert model.outputs[0].shape == ("n", 3)
    for rows in (2, 5, 0):
        check(model, proto, {"x": floats(rows, 3)})


@pytest.mark.parametrize("how", ["refuses", "hides", "wraps"])
def test_a_refusal_is_traced_to_its_layer_with_or_without_a_name(how):
    model = mixed(parse(CHAIN), **{how: "Neg"})
    assert layout(model) == "standin: Sin Abs | cpu: Neg | standin: Exp Mul"
    check(model, parse(CHAIN), {"x": floats(2, 3)})


@pytest.mark.parametrize("refuses", ["Neg", "If", "Relu"])
def test_a_subgraph_gets_the_outer_values_that_it_captures(refuses):
    proto = parse("""g (float[3] x, bool c) => (float[3] y) <float[3] w = {1, 2, 3}> {
        a = Relu(x)
        b = Sin(x)
        y = If(c) <then_branch = t () => (float[3] p) { p = Mul(a, w) },
                   else_branch = e () => (float[3] q) { q = Neg(b) }> }""")
    model = mixed(proto, refuses)
    assert ("cpu: Relu" if refuses == "Relu" else "cpu: If") in layout(model)
    for condition in (True, False):
        check(model, proto, {"x": floats(3), "c": np.array(condition)})


def test_outputs_that_are_inputs_constants_or_read_again_belong_to_the_caller():
    proto = parse("""g (float[3] x, float unused) => (float[3] x, float[3] w, float[3] a, float[3] y, float[3] z)
        <float[3] w = {1, 2, 3}> { a = Add(x, w)  y = Mul(a, w)  z = Identity(x)  dead = Exp(a) }""")
    model, feeds = mixed(proto, "Mul"), {"x": floats(3), "unused": floats()}
    assert layout(model) == "standin: Add Identity | cpu: Mul"
    for array in check(model, proto, feeds).values():
        array[...] = 7
    np.testing.assert_array_equal(feeds["x"], floats(3))
    check(model, proto, feeds)


def test_scalars_bools_and_sizes_that_depend_on_data_cross():
    proto = parse("""g (float[n] x) => (float s, int64[1,k] y) {
        m = ReduceMean <keepdims = 0> (x)  s = Neg(m)  b = Greater(x, s)  i = NonZero(b)  y = Add(i, i) }""")
    model = mixed(proto, "Neg NonZero")
    assert len(model.partitions) == 5
    for size in (4, 9):
        check(model, proto, {"x": floats(size)})


def test_shape_arithmetic_crosses_when_symbolic_and_is_folded_when_pinned():
    proto = parse("""g (float[n,6] x) => (float[n,2,3] y) <int64[2] rest = {2, 3}> {
        a = Relu(x)  n = Shape <end = 1> (a)  shape = Concat <axis = 0> (n, rest)
        b = Reshape(a, shape)  y = Sin(b) }""")
    for refuses in ("Shape Concat", "Reshape"):
        model = mixed(proto, refuses)
        for rows in (1, 4):
            check(model, proto, {"x": floats(rows, 6)})
    pinned = mixed(proto, "Shape Concat", dims={"n": 4})
    assert layout(pinned) == "standin: Relu Reshape Sin"
    check(pinned, proto, {"x": floats(4, 6)})


def test_a_sequence_never_crosses():
    proto = parse("""g (float[2,3] x) => (float[1,3] y) <int64 zero = {0}, int64 one = {1}> {
        s = SplitToSequence(x)  a = SequenceAt(s, zero)  b = Relu(a)
        t = SequenceInsert(s, b, one)  c = SequenceAt(t, one)  y = Sin(c) }""")
    model = mixed(proto)
    assert [part.device for part in model.partitions] == ["cpu", "standin", "cpu", "standin"]
    check(model, proto, {"x": floats(2, 3)})


def test_each_side_dequantizes_for_itself():
    proto = parse("""g (float[3] x) => (float[3] y) <float s = {0.25}, int8 z = {0}> {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  a = Neg(d)  y = Mul(a, d) }""")
    model = mixed(proto, "Neg")
    assert layout(model) == "standin: QuantizeLinear | cpu: DequantizeLinear Neg | standin: DequantizeLinear Mul"
    check(model, proto, {"x": floats(3)})
    assert layout(mixed(proto, "DequantizeLinear")) == "standin: QuantizeLinear | cpu: DequantizeLinear Neg Mul"


def test_external_weights_and_what_prepares_them_reach_both_sides(tmp_path):
    proto = parse("g (float[2,40] x) => (float[2,40] y) { t = Transpose(w)  a = MatMul(x, t)  y = Gemm(a, t) }")
    proto.graph.initializer.append(numpy_helper.from_array(floats(40, 40) / 40, "w"))
    onnx.save(onnx.ModelProto.FromString(proto.SerializeToString()), tmp_path / "m.onnx", save_as_external_data=True)
    model = mixed(tmp_path / "m.onnx", "Gemm")
    assert layout(model) == "standin: Transpose MatMul | cpu: Transpose Gemm"
    check(model, proto, {"x": floats(2, 40)})


def test_functions_defaults_pinned_values_and_like_named_sizes():
    text = "g (float[n] x, float[n] u, float[1] k) => (float[m] y) <float[1] k = {2}> "
    text += "{ a = local.twice(x)  b = Mul(u, k)  y = Concat <axis = 0> (a, b) }"
    proto = parse(text + function("twice (p) => (q) { q = Add(p, p) }"))
    model, feeds = mixed(proto, "Mul"), {"x": floats(2), "u": floats(2, seed=1)}
    check(model, proto, feeds)
    check(model, proto, {"x": floats(2), "u": floats(5), "k": floats(1)})
    expected = np.concatenate([2 * feeds["x"], 3 * feeds["u"]])
    np.testing.assert_array_equal(mixed(proto, "Mul", values={"k": [3.0]}).run(feeds)["y"], expected)


def test_another_format_goes_through_the_onnx_writer(tmp_path):
    tg.convert(parse(CHAIN), tmp_path / "m.mil", dims={"n": 2}, precision="float32")
    model = mixed(tmp_path / "m.mil", "Exp")
    assert [part.device for part in model.partitions] == ["standin", "cpu", "standin"]
    check(model, parse(CHAIN), {"x": floats(2, 3)})


def test_a_state_carries_a_cache():
    proto = parse("""g (float[1,n] x, float[1,old] past) => (float[1,1] y, float[1,total] present) {
        a = Abs(x)  present = Concat <axis = 1> (past, a)  y = ReduceSum(present) }""")
    model = mixed(proto, "Abs")
    state = model.new_state()
    totals = [model.run({"x": x}, state=state)["y"].item() for x in ([[1.0, -2.0]], [[-4.0]], [[8.0]])]
    assert totals == [3, 7, 15]
    assert state["past"].tolist() == [[1, 2, 4, 8]]


def test_threads_share_a_model_and_a_profile_shows_both_sides():
    model = mixed(parse(CHAIN), "Neg")
    samples = [floats(rows, 3) for rows in range(1, 30)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(samples, pool.map(lambda x: model.run({"x": x})["y"], samples), strict=True):
            np.testing.assert_allclose(y, np.exp(-np.abs(np.sin(x))) * np.sin(x), rtol=1e-5)
    kernels = model.profile({"x": samples[3]}, runs=2)
    assert [(k.kernel == "standin", len(k.layers)) for k in kernels] == [(True, 2), (False, 1), (True, 2)]


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_cut_at_random(seed):
    random, names, lines = np.random.default_rng(seed), ["x"], []
    for number in range(14):
        op = random.choice(["Add", "Sub", "Max", "Min", "Sin", "Neg"])
        operands = random.choice(names[-4:], 1 if op in ("Sin", "Neg") else 2)
        lines.append(f"v{number} = {op}({', '.join(operands)})")
        names.append(f"v{number}")
    proto = parse(f"g (float[5] x) => (float[5] y, float[5] v6) {{ {' '.join(lines)} y = Sum(v11, v12, v13) }}")
    check(mixed(proto, "Sub Min Sin"), proto, {"x": floats(5)})


def test_bad_inputs_and_failed_runs_name_the_culprit():
    proto = parse("g (float[3] x, int64[1] i) => (float[1] y) { a = Neg(x)  y = Gather(a, i) }")
    proto.graph.node[1].name = "lookup"
    model = mixed(proto, "Neg")
    with pytest.raises(tg.InputError, match="input 'x' must be float32"):
        model.run({"x": np.zeros(3), "i": [0]})
    with pytest.raises(tg.RunError, match=r"the delegate 'standin' failed: .*'lookup'"):
        model.run({"x": floats(3), "i": [3]})


def test_a_delegate_that_takes_nothing_is_an_error_and_one_that_takes_little_warns():
    with pytest.raises(tg.UnsupportedError, match=r"takes none of 3 layers, refusing Relu, Neg, Add; .* pin 'n'"):
        mixed(parse(DIAMOND), "Relu Neg Add")
    chain = " ".join(f"v{n + 1} = Neg(v{n})" for n in range(10))
    with pytest.warns(UserWarning, match="takes 1 of 11 layers"):
        mixed(parse(f"g (float[3] v0) => (float[3] y) {{ {chain} y = Relu(v10) }}"), "Neg")


def test_a_delegate_that_is_unknown_missing_or_broken_is_an_error(monkeypatch):
    import onnxruntime

    proto = parse(DIAMOND)
    with pytest.raises(tg.InputError, match="unknown delegate 'tpu'; choose from coreml, cuda, migraphx, qnn, webgpu"):
        tg.compile(proto, delegate="tpu")
    with pytest.raises(tg.InputError, match="without one"):
        tg.compile(proto, delegate_options={"device_id": 0})
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(tg.InputError, match="CUDAExecutionProvider; install onnxruntime-gpu"):
        tg.compile(proto, delegate="cuda")

    def no_driver(*_, **__):
        raise RuntimeError("the driver is too old")

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(providers.Cuda, "_session", no_driver)
    with pytest.raises(tg.Error, match="the delegate 'cuda' failed: the driver is too old"):
        tg.compile(proto, delegate="cuda")


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_does_not_start_is_not_replaced_by_the_cpu(monkeypatch):
    class Absent(providers.Cuda):
        def _find(self):
            pass

        def _attach(self, settings):
            return ["CPUExecutionProvider"]

    monkeypatch.setitem(providers.DELEGATES, "cuda", Absent)
    with pytest.raises(tg.Error, match="'cuda' is installed but did not start"):
        tg.compile(parse(DIAMOND), delegate="cuda")


def test_the_command_tells_what_ran_where(tmp_path):
    onnx.save(parse(DIAMOND), tmp_path / "m.onnx")
    arguments = [
        str(tmp_path / "m.onnx"),
        "--delegate",
        "standin",
        "--delegate-option",
        "refuses=Neg",
        "--threads",
        "1",
    ]
    parts = json.loads(CliRunner().invoke(main, ["run", *arguments, "--json"], catch_exceptions=False).stdout)[
        "partitions"
    ]
    assert parts[1] == {"device": "cpu", "layers": ["Neg_1"]}
    assert "runs on" in CliRunner().invoke(main, ["run", *arguments]).stdout
