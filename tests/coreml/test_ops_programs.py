"""MIL operators that make sense only together, random ones, and what coremltools itself converts and compresses."""

import warnings

import numpy as np
import pytest
from support.mil_cases.case import by_torch, ints, real, torch, whole
from support.mil_cases.weights import narrow
from support.mil_programs import ct, mb, program_of, run, save, target

import tensorglass as tg
from tensorglass.formats.coreml.model import CoreMlModel
from tensorglass.formats.coreml.package import main_file
from tensorglass.ir import dims
from tensorglass.ir.dtypes import DType
from tensorglass.ir.interpreter import Interpreter
from tensorglass.ir.types import TensorType

nn = torch.nn


def test_lists_grow_and_are_read_back():
    x, places = real(3, 2), ints(4, 0, 2)

    def body(x, places):
        items = mb.make_list(init_length=2, elem_shape=(2,), dtype="fp32")
        items = mb.list_scatter(ls=items, indices=places, value=x)
        items = mb.list_write(ls=items, index=5, value=mb.reduce_sum(x=x, axes=[0]))
        length = mb.expand_dims(x=mb.list_length(ls=items), axes=[0])
        return mb.list_gather(ls=items, indices=[0, 2, 4]), mb.list_read(ls=items, index=5), length

    gathered, read, length = run(body, {"x": x, "places": places}, native=False)
    np.testing.assert_array_equal(gathered, x[[1, 2, 0]])
    np.testing.assert_allclose(read, x.sum(0), rtol=1e-6)
    assert length == [6]


def test_a_loop_fills_a_list():
    def body(x):
        def step(i, items):
            row = mb.gather(x=x, indices=i, axis=0)
            return mb.add(x=i, y=1), mb.list_write(ls=items, index=i, value=mb.square(x=row))

        empty = mb.make_list(init_length=1, elem_shape=(2,), dtype="fp32")
        _, items = mb.while_loop(_cond=lambda i, _: mb.less(x=i, y=3), _body=step, loop_vars=(0, empty))
        return mb.list_gather(ls=items, indices=[0, 1, 2])

    x = real(3, 2)
    np.testing.assert_array_equal(run(body, {"x": x}, native=False)[0], x * x)


def test_random_numbers_have_their_distributions():
    count, chances = 20_000, np.float32([[0.1, 0.6, 0.3]])

    def body(shape, chances):
        return (
            mb.random_uniform(shape=shape, low=2.0, high=6.0, seed=1),
            mb.random_normal(shape=shape, mean=-1.0, stddev=2.0, seed=2),
            mb.random_bernoulli(shape=shape, prob=0.2, seed=3),
            mb.random_categorical(x=chances, mode="probs", size=count, seed=4),
            mb.random_categorical(x=mb.log(x=chances), size=count, seed=5),
        )

    uniform, normal, coins, *classes = run(body, {"shape": ints(count), "chances": chances}, native=False)
    assert 2 <= uniform.min() < uniform.max() <= 6
    moments = [uniform.mean(), uniform.std(), normal.mean(), normal.std()]
    np.testing.assert_allclose(moments, [4, 4 / 12**0.5, -1, 2], atol=0.06)
    for drawn, expected in ((coins, [0.8, 0.2]), *((drawn, chances[0]) for drawn in classes)):
        np.testing.assert_allclose(np.bincount(drawn.astype(int).ravel()) / count, expected, atol=0.015)


def test_sparse_weights_that_are_compressed_again():
    mask, indices, tables = real(4, 6) > 0, whole(0, 4, 4, 6), real(1, 1, 4, 2)
    codes, scales = whole(-100, 100, 4, 6, dtype=np.int8), real(4, 2)

    def body(zero):
        bits = narrow(mask, "uint1")
        looked_up = mb.constexpr_lut_to_sparse(
            indices_mask=bits, indices_nonzero_data=narrow(indices[mask], "uint2"), lut=tables, vector_axis=1
        )
        scaled = mb.constexpr_sparse_blockwise_shift_scale(data_mask=bits, nonzero_data=codes[mask], scale=scales)
        dense = [mb.constexpr_sparse_to_dense(nonzero_data=data, mask=bits) for bits, data in (looked_up, scaled)]
        return [mb.add(x=weight, y=zero) for weight in dense]

    looked_up, scaled = run(body, {"zero": np.float32([0])}, native=False)
    np.testing.assert_array_equal(looked_up, (tables[0, 0][indices] * mask[..., None]).reshape(4, 12))
    np.testing.assert_array_equal(scaled, codes * scales.repeat(3, 1) * mask)


def test_sizes_computed_from_shapes_stay_symbolic(tmp_path):
    def body(x):
        length = mb.slice_by_index(x=mb.shape(x=x), begin=[0], end=[1])
        halves = mb.concat(values=[mb.floor_div(x=length, y=2), [-1]], axis=0)
        return mb.reshape(x=x, shape=halves), mb.range_1d(start=0, end=mb.squeeze(x=length), step=1)

    x, n = real(6, 3), dims.symbol("n")
    path = save(program_of(body, {"x": x}, shapes={"x": ("n", 3)}), tmp_path / "m.mlpackage")
    graph = CoreMlModel(main_file(path)).read({"x": TensorType(DType.F32, (n, 3))}, {})
    assert [output.shape[0] for output in graph.outputs] == [n // 2, n]
    folded, places = Interpreter().run(graph, {"x": x}).values()
    np.testing.assert_array_equal(folded, x.reshape(3, 6))
    np.testing.assert_array_equal(places, np.arange(6))


def test_an_index_out_of_range_is_an_error():
    with pytest.raises(tg.Error, match="out of range"):
        run(lambda x, i: mb.gather(x=x, indices=i), {"x": real(3, 2), "i": ints(3)}, native=False)


class Vision(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(8), nn.Hardswish()),
            *(nn.MaxPool2d(3, 2, ceil_mode=True), nn.ConvTranspose2d(8, 8, 3, 2, 1, 1), nn.GroupNorm(2, 8), nn.SiLU()),
            *(nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.PixelShuffle(2), nn.Upsample(scale_factor=2)),
            *(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(8, 5)),
        )

    def forward(self, x):
        return self.layers(x)


class Sequential(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(8, 8, bidirectional=True), nn.GRU(16, 16)
        self.norm, self.heads = nn.LayerNorm(16), nn.Linear(16, 48)

    def forward(self, x):
        y = self.norm(self.gru(self.lstm(x)[0])[0]).transpose(0, 1)
        q, k, v = self.heads(y).reshape(2, 5, 3, 2, 8).permute(2, 0, 3, 1, 4).unbind(0)
        return nn.functional.gelu(nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True))


def converted(module, x, opset):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ct.convert(
            torch.jit.trace(module, torch.tensor(x)),
            inputs=[ct.TensorType("x", x.shape, np.float32)],
            minimum_deployment_target=target(opset),
            skip_model_load=True,
        )


def distance(path, x, expected):
    (y,) = tg.compile(path).run({"x": x}).values()
    return np.linalg.norm(y - expected) / np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "shape", "opset"), [(Vision, (1, 3, 12, 12), 15), (Sequential, (5, 2, 8), 18)])
def test_a_converted_module_matches_pytorch(tmp_path, kind, shape, opset):
    torch.manual_seed(0)
    module, x = kind().eval(), real(*shape)
    converted(module, x, opset).save(str(tmp_path / "m.mlpackage"))
    assert distance(tmp_path / "m.mlpackage", x, module(torch.tensor(x)).detach().numpy()) < 5e-3


def compressed(model, step):
    tools = ct.optimize.coreml
    compress, config = {
        "int8": (tools.linear_quantize_weights, tools.OpLinearQuantizerConfig(mode="linear")),
        "int4": (tools.linear_quantize_weights, tools.OpLinearQuantizerConfig(dtype="int4", granularity="per_block")),
        "tables": (tools.linear_quantize_weights, tools.OpLinearQuantizerConfig(granularity="per_tensor")),
        "palette": (tools.palettize_weights, tools.OpPalettizerConfig(mode="uniform", nbits=6)),
        "groups": (tools.palettize_weights, tools.OpPalettizerConfig("uniform", 3, granularity="per_grouped_channel")),
        "sparse": (tools.prune_weights, tools.OpMagnitudePrunerConfig(target_sparsity=0.6)),
    }[step.removeprefix("+")]
    return compress(model, tools.OptimizationConfig(config), joint_compression=step.startswith("+"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("opset", "steps"),
    [(16, "int8"), (16, "palette"), (16, "sparse"), (18, "int4"), (18, "groups +tables"), (18, "sparse +int8")],
)
def test_compressed_weights_match_their_decompression(tmp_path, opset, steps):
    torch.manual_seed(0)
    x = real(3, 128)
    model = converted(nn.Linear(128, 64, bias=False).eval(), x, opset)
    for step in steps.split():
        model = compressed(model, step)
    model.save(str(tmp_path / "m.mlpackage"))
    weights = ct.optimize.coreml.get_weights_metadata(ct.optimize.coreml.decompress_weights(model))
    (weight,) = (entry.val for entry in weights.values())
    assert distance(tmp_path / "m.mlpackage", x, x @ weight.T) < 2e-3


@pytest.mark.parametrize("blocks", [1, 2])
def test_quantized_weights_reach_the_scaled_kernel(tmp_path, blocks):
    x, codes, scales = real(3, 64), narrow(whole(-8, 8, 32, 64), "int4"), real(32, blocks)

    def body(x):
        return mb.linear(x=x, weight=mb.constexpr_blockwise_shift_scale(data=codes, scale=scales))

    path = save(program_of(body, {"x": x}), tmp_path / "m.mlpackage")
    assert distance(path, x, x @ (codes * scales.repeat(64 // blocks, 1)).T) < 1e-5
    assert [time.kernel for time in tg.compile(path).profile({"x": x}, runs=1)] == ["4-bit matmul"]


def test_quantized_activations_reach_the_integer_kernel(tmp_path):
    x, codes, scales = real(1, 16, 6, 6), whole(-60, 60, 16, 16, 3, 3, dtype=np.int8), np.abs(real(16)) / 64

    def body(x):
        stored = mb.quantize(input=x, scale=1 / 32, zero_point=np.uint8(128), output_dtype="uint8")
        rounded = mb.dequantize(input=stored, scale=1 / 32, zero_point=np.uint8(128))
        weight = mb.constexpr_affine_dequantize(quantized_data=codes, scale=scales, zero_point=np.int8(0), axis=0)
        return mb.conv(x=rounded, weight=weight)

    path = save(program_of(body, {"x": x}), tmp_path / "m.mlpackage")
    expected = by_torch(nn.functional.conv2d, np.rint(x * 32).clip(-128, 127) / 32, codes * scales.reshape(-1, 1, 1, 1))
    assert distance(path, x, expected) < 1e-5
    kernels = [time.kernel for time in tg.compile(path).profile({"x": x}, runs=1)]
    assert any("int8" in kernel for kernel in kernels), kernels
