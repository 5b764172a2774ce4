"""Each Core ML rule, on a graph that it accepts and one that it rejects.

The verdicts are those of the cited function, under onnxruntime/core/providers/coreml. No device has confirmed them.
"""

import itertools
import json
import re
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tensorglass.formats.onnx.editing.graph import OnnxNode, OnnxValue
from tensorglass.targets.coreml import CoreMlTarget
from tensorglass.targets.coreml.operators import OPERATORS
from tensorglass.targets.coreml.table import ROWS
from tensorglass.targets.preprocessing import build_view
from tensorglass.targets.source import open_source
from tensorglass.targets.view import Node, Unit, ViewTensor

NN, ML = "NeuralNetwork", "MLProgram"
INPUT = "helper.cc: IsInputSupported"
IMAGE = "float[1,2,4,4] x"
NORM = "w=ones[2]"


class Case(NamedTuple):
    rule: str
    source: str
    graph: str
    """`inputs | constants | nodes`. One side of each `<accepted~rejected>` is kept. The writer of y is judged."""
    model_format: str = ML
    version: str = "1.32"
    opset: int = 19


def impl(stem, function="IsOpSupportedImpl"):
    return f"{stem}_op_builder.cc: {function}"


def resize(mode='mode="linear"', scales="1,1,2,2", shape="1,2,4,4"):
    return f"float[{shape}] x | s=floats[{scales}] | y = Resize({mode})(x, , s)"


BRANCH = "g () => (float[2] r) { r = Relu(x) }"

# fmt: off
CASES = [
    Case("no_builder", "op_builder_factory.cc: CreateOpBuilderRegistrations", "float[2] x || y = <Relu~Neg>(x)"),
    Case("program_only", impl("base", "IsOpSupported"), "float[2] x || y = <Sqrt~Erf>(x)", NN),
    Case("network_only", impl("base", "IsOpSupported"), f"{IMAGE} || y = <Relu~Flatten>(x)"),
    Case("control_flow", "coreml_execution_provider.cc: GetCapability",
         f"float[2] x, bool c || y = <Relu(x)~If(then_branch={BRANCH}, else_branch={BRANCH})(c)>"),
    Case("operator_version", impl("base", "HasSupportedOpSet"),
         f"{IMAGE} || y = <Relu~GlobalMaxPool>(x)", ML, "1.22", 22),
    Case("unknown_rank", INPUT, "float[4] x, int64[n] s || r = Reshape(x, s) y = Relu(<x~r>)"),
    Case("static_required", INPUT, "float[<2~n>] x || y = Relu(x)"),
    Case("input_size", INPUT, "int64[1] x | w=ones[<16384~16385>,1] | y = Gather(w, x)", ML, "1.22"),
    Case("empty_input", INPUT, "float[1,2] x | w=ones[<1~0>,2] | y = Concat(axis=0)(w, x)"),
    Case("input_rank", INPUT, "float[1,2,1,2,<2~2,2>] x || y = Relu(x)"),
    Case("external_weight", impl("base", "HasExternalInitializer"),
         "float[300] x | w=<ones~external>[300] | y = Add(x, w)", ML, "1.22"),
    Case("element_type", impl("base", "HasSupportedInputsImpl"), "<float16~double>[2] x || y = Add(x, x)"),
    Case("conv_weights", impl("conv"), f"{IMAGE}, float[2,2,1,1] v | w=ones[2,2,1,1] | y = Conv(x, <w~v>)", NN),
    Case("conv_bias", impl("conv"), f"{IMAGE}, float[2,2,1,1] w, float[2] v | b=ones[2] | y = Conv(x, w, <b~v>)"),
    Case("conv_rank", impl("conv"), "float[1,1,2,<2~2,2>] x | w=ones[1,1,1,<1~1,1>] | y = Conv(x, w)"),
    Case("conv_size", "helper.cc: CheckShapeForConvMemoryLimit",
         "float[1,1,<16384~16385>] x | w=ones[1,1,1] | y = Conv(x, w)"),
    Case("fused_conv", impl("conv"),
         f'{IMAGE} | w=ones[2,2,1,1] b=ones[2] | y = com.microsoft.FusedConv(activation="Relu")(x, w, <b~b, x>)'),
    Case("transposed_weights", impl("convtranspose"),
         f"{IMAGE}, float[2,2,1,1] v | w=ones[2,2,1,1] | y = ConvTranspose(x, <w~v>)"),
    Case("transposed_padding", impl("convtranspose"),
         f"{IMAGE} | w=ones[2,2,3,3] | y = ConvTranspose(pads=[1,1,1,<1~0>])(x, w)"),
    Case("gemm_weights", impl("gemm"), "float[2,2] x | w=ones[2,2] | y = Gemm(x, <w~x>)"),
    Case("gemm_attributes", impl("gemm"), "float[2,2] x | w=ones[2,2] | y = Gemm(<transB~transA>=1)(x, w)"),
    Case("gemm_bias", impl("gemm"), "float[2,2] x | w=ones[2,3] c=ones[<1~2>,3] | y = Gemm(x, w, c)"),
    Case("matmul_weights", impl("gemm"), "float[2,2] x | w=ones[2,2] | y = MatMul(x, <w~x>)", NN),
    Case("matmul_matrices", impl("gemm"), "float[<2~1,2>,2] x | w=ones[2,2] | y = MatMul(x, w)", NN),
    Case("matmul_vector", impl("gemm"), "float[2] x | w=ones[<2~2,2>] | y = MatMul(x, w)"),
    Case("pool_rank", impl("pool"), "float[1,2,<4,4~4>] x || y = GlobalAveragePool(x)"),
    Case("pool_attributes", impl("pool"), f"{IMAGE} || y = MaxPool(kernel_shape=[2,2], dilations=[1,<1~2>])(x)"),
    Case("pool_ceiling", impl("pool"), f"{IMAGE} || y = MaxPool(kernel_shape=[2,2], ceil_mode=<0~1>)(x)", NN),
    Case("batch_norm_rank", impl("batch_norm"),
         f"float[1,2,<4,4~4>] x | {NORM} | y = BatchNormalization(x, w, w, w, w)"),
    Case("batch_norm_parameters", impl("batch_norm"),
         f"{IMAGE}, float[2] v | {NORM} | y = BatchNormalization(x, w, w, w, <w~v>)"),
    Case("batch_norm_training", impl("batch_norm"),
         f"{IMAGE} | {NORM} | <y~y, m, v> = BatchNormalization(training_mode=<0~1>)(x, w, w, w, w)"),
    Case("norm_parameters", impl("normalization"), f"float[2] x | {NORM} | y = LayerNormalization(x, <w~x>)"),
    Case("norm_training", impl("normalization"),
         f"float[2] x | {NORM} | y = LayerNormalization(stash_type=<1~16>)(x, w)"),
    Case("lrn_rank", impl("LRN"), "float[1,2,2,<2~2,2>] x || y = LRN(size=1)(x)", NN),
    Case("reduction_axes", impl("reduction"), "float[2,2] x, int64[1] v | a=ints[1] | y = ReduceSum(x, <a~v>)"),
    Case("reduction_of_nothing", impl("reduction"), "float[2] x || y = ReduceSum(noop_with_empty_axes=<0~1>)(x)", NN),
    Case("softmax_shape", impl("softmax"), "float[<2~n>,2] x || y = Softmax(x)", ML, "1.22"),
    Case("argmax_last", impl("argmax"), "float[2] x || y = ArgMax(select_last_index=<0~1>)(x)"),
    Case("argmax_shared", impl("argmax"), "float[2] x || y = ArgMax(x) z = Cast(to=<1~6>)(y) u = Neg(y)", NN),
    Case("cast_after_argmax", impl("cast"), "float[2] x, int64[2] v || a = ArgMax(x) y = Cast(to=6)(<a~v>)", NN),
    Case("cast_of_input", impl("cast"), "float[2] x || a = Relu(x) y = Cast(to=6)(<a~x>)", ML, "1.26"),
    Case("cast_result", impl("cast", "HasSupportedInputsImpl"), "float[2] x || y = Cast(to=<9~11>)(x)"),
    Case("pow_types", impl("binary", "HasSupportedInputsImpl"), "float[2] x, <float~int64>[2] e || y = Pow(x, e)"),
    Case("clip_bounds", impl("clip"), "float[2] x, float v | w=ones[] | y = Clip(x, <w~v>)"),
    Case("clip_to_a_point", impl("clip"), "float[2] x | w=ones[] | y = Clip(x, <w~w, w>)"),
    Case("prelu_rank", impl("activation", "IsPReluOpSupported"), "float[<2,2~2>,2] x | w=ones[1] | y = PRelu(x, w)"),
    Case("prelu_channels", impl("activation", "IsPReluOpSupported"),
         "float[<n,2~2,n>,2,2] x | w=ones[1] | y = PRelu(x, w)"),
    Case("prelu_slope", impl("activation", "IsPReluOpSupported"), f"{IMAGE} | w=ones[<2~1,2>,1,1] | y = PRelu(x, w)"),
    Case("reshape_shape", impl("reshape"), "float[4] x, int64[2] v | s=ints[2,2] | y = Reshape(x, <s~v>)"),
    Case("reshape_input", impl("reshape"), "float[<4~n>] x | s=ints[2,-1] | y = Reshape(x, s)"),
    Case("reshape_scalar", impl("reshape"), "<float[1]~float> x | s=ints[1,1] | y = Reshape(x, s)"),
    Case("reshape_rank", impl("reshape"), "float[4] x | s=ints[1,1,1,2,<2~2,1>] | y = Reshape(x, s)"),
    Case("flatten_scalar", impl("flatten"), "<float[1]~float> x || y = Flatten(axis=0)(x)", NN),
    Case("squeeze_axes", impl("squeeze"), "float[1,2] x, int64[1] v | a=ints[0] | y = Squeeze(x, <a~v>)"),
    Case("unsqueeze_rank", impl("squeeze"), f"{IMAGE} | a=ints[<0~0,1>] | y = Unsqueeze(x, a)"),
    Case("concat_of_one", impl("concat"), "float[2] x || y = Concat(axis=0)(<x, x~x>)"),
    Case("concat_channels", impl("concat"), f"{IMAGE} || y = Concat(axis=<-3~2>)(x, x)", NN),
    Case("gather_scalar", impl("gather"), "float[2,2] x, <int64[1]~int64> i || y = Gather(x, i)", ML, "1.26"),
    Case("gather_scalar_shape", impl("gather"), "float[2,<2~n>] x, int64 i || y = Gather(x, i)"),
    Case("gather_scalar_rank", impl("gather"), "float[2,2,2,<2~2,2>] x, int64 i || y = Gather(x, i)"),
    Case("gather_rank", impl("gather"), f"{IMAGE}, int64[1,<1~1,1>] i || y = Gather(x, i)"),
    Case("gather_nd_indices", impl("gather_nd"), "float[2,2] x, int64[1] v | i=ints[0] | y = GatherND(x, <i~v>)"),
    Case("gather_nd_batch", impl("gather_nd"), "float[2,2] x | i=ints[[0],[1]] | y = GatherND(batch_dims=<0~1>)(x, i)"),
    Case("gather_nd_shape", impl("gather_nd"), "float[<2,n~n,2>] x | i=ints[0] | y = GatherND(x, i)"),
    Case("slice_input", impl("slice"), "float[4,<2~n>] x | a=ints[0] b=ints[2] | y = Slice(x, a, b)"),
    Case("slice_bounds", impl("slice"), "float[4] x, int64[1] v | a=ints[0] b=ints[2] | y = Slice(x, a, <b~v>)"),
    Case("slice_of_nothing", impl("slice", "ValidateSliceComputeMetadataForCoreML"),
         "float[4] x | a=ints[<1~2>] b=ints[2] | y = Slice(x, a, b)"),
    Case("split_sizes", impl("split"), "float[4] x, int64[2] v | s=ints[1,3] | y, z = Split(x, <s~v>)"),
    Case("split_axis", impl("split"), "float[<4,n~n,4>] x || y, z = Split(num_outputs=2)(x)"),
    Case("split_parts", impl("split"), "float[4] x | s=ints[<1,3~4,0>] | y, z = Split(x, s)"),
    Case("shape_range", impl("shape"), "float[n,2] x || y = Shape(<start=0~end=1>)(x)", NN),
    Case("shape_of_nothing", impl("shape"), "float[n,m] x || y = Shape(start=1, end=<2~1>)(x)"),
    Case("depth_mode", impl("depthtospace"),
         'float[1,4,2,2] x || y = DepthToSpace(blocksize=2, mode="<DCR~CRD>")(x)', NN),
    Case("depth_shape", impl("depthtospace"), 'float[n,4,2,2] x || y = DepthToSpace(blocksize=2, mode="<DCR~CRD>")(x)'),
    Case("tile_repeats", impl("tile"), "float[2] x, int64[1] v | r=ints[2] | y = Tile(x, <r~v>)", NN),
    Case("tile_of_nothing", impl("tile"), "float[2] x | r=ints[<2~0>] | y = Tile(x, r)"),
    Case("pad_parameters", impl("pad"), "float[2] x, int64[2] v | p=ints[1,1] | y = Pad(x, <p~v>)"),
    Case("pad_mode", impl("pad"), 'float[2] x | p=ints[1,1] | y = Pad(mode="<reflect~edge>")(x, p)'),
    Case("pad_value", impl("pad"), "float[2,2] x | p=ints[1,1,1,1] w=ones[] | y = Pad(x, <p, w~p>)", NN),
    Case("pad_negative", impl("pad"), "float[2] x | p=ints[1,<1~-1>] | y = Pad(x, p)"),
    Case("pad_axes", impl("pad"), "float[2,2,2] x | p=ints[0,1,1,<0~1>,1,1] w=ones[] | y = Pad(x, p, w)", NN),
    Case("pad_reflection", impl("pad"), 'float[3] x | p=ints[0,<2~3>] | y = Pad(mode="reflect")(x, p)'),
    Case("resize_rank", impl("resize"), resize(scales="<1,2~2>,2", shape="<1,4~4>,4")),
    Case("resize_parameters", impl("resize"),
         f'{IMAGE}, float[4] v | s=floats[1,1,2,2] | y = Resize(mode="linear")(x, , <s~v>)'),
    Case("resize_shape", impl("resize"), resize(shape="<n,2,4,4~1,2,4,n>")),
    Case("resize_mode", impl("resize"), resize('mode="<linear~cubic>"')),
    Case("resize_coordinates", impl("resize"),
         resize('nearest_mode="floor", coordinate_transformation_mode="<asymmetric~half_pixel>"')),
    Case("resize_axes", impl("resize", "GetValidatedResizeScales"), resize(scales="1,<1~2>,2,2")),
    Case("resize_factors", impl("resize"), resize(scales="1,1,0.5,<0.25~0.75>")),
    Case("grid_rank", impl("gridsample"),
         "float[1,1,2,<2~2,2>] x, float[1,2,2,<2~2,3>] g || y = GridSample(x, g)", opset=20),
    Case("grid_mode", impl("gridsample"),
         f'{IMAGE}, float[1,2,2,2] g || y = GridSample(padding_mode="reflection", align_corners=<1~0>)(x, g)'),
]
# fmt: on


def constant(name, kind, text):
    numbers = np.array(json.loads(text))
    if kind in ("ones", "external"):
        return numpy_helper.from_array(np.full(numbers.astype(int), 0.5, np.float32), name)
    return numpy_helper.from_array(numbers.astype(np.int64 if kind == "ints" else np.float32), name)


def refusals(graph, folder, opset=19, **options):
    """The reasons for which the node that writes y is refused."""
    inputs, constants, nodes = graph.split("|")
    nodes = re.sub(r"\(([^()]*=.*?)\)\(", r"<\1>(", nodes)
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => () {{ {nodes} }}")
    model.graph.initializer.extend(constant(*parts) for parts in re.findall(r"(\w+)=(\w+)(\S+)", constants))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for node in model.graph.node for name in node.output)
    onnx.save(model, folder / "m.onnx", save_as_external_data="external" in constants, location="m.data")
    target = CoreMlTarget(**options)
    view = build_view(open_source(folder / "m.onnx"), target.runtime_version)
    (node,) = (node for node in view.nodes if node.writes[0].name == "y")
    return [rejection.rule.reason for rejection in target.judge(Unit(node, (node,)))]


def judge(case, side, folder):
    graph = re.sub(r"<([^<>~]*)~((?:[^<>]|=>)*)(?<!=)>", lambda match: match[side], case.graph)
    options = {"model_format": case.model_format, "ort_version": case.version}
    return refusals(graph, folder, case.opset, **options, static_shapes=case.rule == "static_required")


def test_every_rule_has_a_case_that_cites_its_source():
    assert sorted(case.rule for case in CASES) == sorted(row.name for row in ROWS)
    sources = {row.name: row.source.rpartition("/")[2] for row in ROWS}
    assert {case.rule: case.source for case in CASES} == sources


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.rule)
def test_accepted(case, tmp_path):
    assert judge(case, 1, tmp_path) == []


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.rule)
def test_rejected_by_that_rule_alone(case, tmp_path):
    assert judge(case, 2, tmp_path) == [row.reason for row in ROWS if row.name == case.rule]


@pytest.mark.parametrize(
    ("graph", "first"),
    [
        ("float[16385] x || y = Relu(x)", 23),
        ("int64[2] x || y = Add(x, x)", 23),
        ("float[n] x || y = Softmax(x)", 23),
        ("float[2] x || y = Exp(x)", 24),
        ("float16[2] x, int64[1] i || y = Gather(x, i)", 24),
        ("float[2] x || y = HardSigmoid(x)", 26),
        ("float[2] x | p=ints[1,1] | y = Pad(x, p)", 26),
        ("float[2] x || y = Sin(x)", 27),
        ("float[2] x, int64 i || y = Gather(x, i)", 27),
        ("float[2] x, bool[2] c || y = Where(c, x, x)", 28),
    ],
)
def test_the_release_that_first_accepts(graph, first, tmp_path):
    for release in (22, first - 1, first, 32, 40):
        refused = refusals(graph, tmp_path, model_format=ML, ort_version=f"1.{release}")
        assert bool(refused) == (release < first), release


def unknown(name):
    return ViewTensor(OnnxValue(name=name)).onnx


def test_no_rule_fails_on_a_node_of_which_nothing_is_known():
    for model_format, version in itertools.product((NN, ML), ("1.22", "1.32")):
        target = CoreMlTarget(model_format, version)
        for op, count in itertools.product(OPERATORS, (1, 2, 5)):
            node = Node(OnnxNode(op, [unknown("x")] * count, [unknown("y")], name="n"), since_version=19)
            assert "symbolic-size" in {rejection.rule.cause for rejection in target.judge(Unit(node, (node,)))}
