"""`tg.place`, with targets of a user's own."""

import json

import numpy as np
import pytest
from onnx.helper import make_node as node
from support.onnx_models import make_model

import tensorglass as tg
from tensorglass.targets.target import Assignment, ProviderError, Rejection


class Npu(tg.Target):
    name = "npu"
    rules = (
        tg.Rule("operator", "it has no {op}", lambda node: True, remedy="avoid {op}", ops={"Sin", "NonZero"}),
        tg.Rule("wide", "it is too wide", lambda node: node.inputs[1].shape[1] > 500 and "over 500", ops={"MatMul"}),
        tg.Rule("dynamic", "not static", lambda node: not all(x.is_static for x in node.reads), about_sizes=True),
    )


class Installed(Npu):
    def __init__(self, answer):
        self.answer = answer

    def unavailable(self):
        return None

    def confirm(self, view):
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


def model(rows=(2, 4), columns=100):
    nodes = [
        node("MatMul", ["x", "a"], ["h"], "first"),
        node("Sin", ["h"], ["s"], "sine"),
        node("Identity", ["b"], ["same"], "copy"),
        node("MatMul", ["s", "same"], ["y"], "second"),
    ]
    constants = {"a": np.ones((8, 16), np.float32), "b": np.ones((16, columns), np.float32)}
    return make_model(nodes, {"x": np.ones((2, 4, 8), np.float32)}, ["y"], constants, shapes={"x": (*rows, 8)})


def test_shares_boundaries_and_traffic():
    result = tg.place(model(), Npu)
    first, sine, second = 2 * 8 * 8 * 16, 8 * 16, 2 * 8 * 16 * 100
    assert [(n.name, n.accepted, n.reason, n.partition) for n in result.nodes] == [
        ("first", True, None, 0),
        ("sine", False, "it has no Sin", None),
        ("second", True, None, 1),
    ]
    assert result.folded == ("copy",) and result.partitions == 2 and not result.confirmed
    assert result.compute_share == pytest.approx((first + second) / (first + sine + second))
    assert [(p.input_bytes, p.output_bytes, p.too_small) for p in result.partition_details] == [
        (256, 512, True),
        (512, 3200, True),
    ]
    assert result.ddr == (256 + 512 + 512 + 6400, 512 + 3200, 0)
    assert json.loads(json.dumps(result.to_json()))["nodes"][1]["reason"] == "it has no Sin"


def test_every_cause_counts_and_the_greatest_comes_first():
    result = tg.place(model(("batch", "tokens"), columns=600), Npu)
    sizes, wide, operator = result.causes
    assert (sizes.sizes, sizes.compute_share, result.partitions) == (("batch", "tokens"), 1, 0)
    assert "--dim batch=N --dim tokens=N" in sizes.remedy
    assert (wide.nodes, wide.example, wide.sole_compute_share) == (("second",), "second: over 500", 0)
    assert (operator.reason, operator.remedy) == ("it has no Sin", "avoid Sin")
    assert result.nodes[2].causes == ("wide", "symbolic-size")
    assert tg.place(model(("batch", "tokens")), Npu, dims={"batch": 1}).causes[0].sizes == ("tokens",)


def test_a_size_that_depends_on_data_is_not_blamed_on_an_input():
    nodes = [node("NonZero", ["x"], ["i"]), node("Neg", ["i"], ["y"])]
    result = tg.place(make_model(nodes, {"x": np.ones(3, np.float32)}), Npu)
    assert result.nodes[1].causes == ("unknown-shape",)


def test_shape_arithmetic_is_blamed_on_the_sizes_that_keep_it_from_folding():
    class NoShapes(tg.Target):
        rules = (
            tg.Rule("operator", "it has no {op}", lambda node: True, ops={"Shape", "Neg"}),
            tg.Rule("non-constant-input", "it varies", lambda node: not node.inputs[1].is_constant, ops={"Expand"}),
        )

    nodes = [node("Shape", ["x"], ["s"]), node("Expand", ["z", "s"], ["e"]), node("Neg", ["e"], ["y"])]
    feeds = {"x": np.ones((2, 3), np.float32), "z": np.ones(3, np.float32)}
    result = tg.place(make_model(nodes, feeds, shapes={"x": ("batch", 3)}), NoShapes)
    assert [n.causes for n in result.nodes] == [("symbolic-size",), ("symbolic-size",), ("operator",)]
    assert result.causes[0].sizes == ("batch",) and "it has no Shape" in result.nodes[0].reason


def test_a_target_may_drop_a_partition():
    class Choosy(Npu):
        def judge_partition(self, partition):
            return Rejection(tg.Rule("trivial", "too little", bool)) if partition.flops < 5000 else None

    result = tg.place(model(), Choosy)
    assert [n.causes for n in result.nodes] == [("trivial",), ("operator",), ()] and result.partitions == 1


def test_the_providers_answer_stands_and_its_differences_are_kept():
    target = Installed(Assignment({"first": False, "sine": True, "second": True}, 1, {"first": "no luck"}, "NPU 1.0"))
    result = tg.place(model(), target)
    assert result.confirmed and (result.partitions, result.predicted_partitions) == (1, 2)
    assert [(n.name, n.accepted) for n in result.differences] == [("first", False), ("sine", True)]
    assert "no luck" in result.nodes[0].reason
    assert not tg.place(model(), target, confirm=False).confirmed


def test_the_prediction_outlives_a_crash_of_the_provider():
    result = tg.place(model(), Installed(ProviderError("the compiler died of SIGSEGV")))
    assert not result.confirmed and "SIGSEGV" in result.provider_error and result.partitions == 2


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("tpu", {}, "no target 'tpu'; the targets are coreml, qnn"),
        ("no_such_module:Npu", {}, "can't be loaded"),
        ("json:loads", {}, "is not a target"),
        ("qnn", {"soc": "SM1"}, "SM8650"),
        ("coreml", {"soc": "SM8650"}, "'soc'.*model_format"),
        (Npu, {"dims": {"bacth": 1}}, "'bacth'; it has 'batch', 'tokens'"),
        (Npu, {"confirm": True}, "no provider to ask"),
        (Npu, {"context_binary": "c.bin"}, "no context binary"),
        (Npu, {"fix": "fixed.txt"}, r"ends in \.onnx"),
        (Npu, {"fix": "no/such/folder/fixed.onnx"}, "there is no folder"),
    ],
)
def test_a_bad_request_says_what_is_valid(target, options, message):
    with pytest.raises(tg.InputError, match=message):
        tg.place(model(("batch", "tokens")), target, **options)


def test_another_format_is_placed_as_convert_would_write_it(tmp_path):
    tg.convert(model(), tmp_path / "m.mil", precision="float32")
    result = tg.place(tmp_path / "m.mil", Npu)
    assert result.partitions == 2 and [n.op_type for n in result.nodes if not n.accepted] == ["Sin"]
