import numpy as np
import pytest
from support import onnx_models
from support.contrib_models import case, reals
from support.onnx_models import assert_same, run, run_onnxruntime

import tensorglass as tg
from tensorglass.formats.onnx import OnnxModel
from tensorglass.ir import dims
from tensorglass.ir.caches import find_caches
from tensorglass.ir.dtypes import DType
from tensorglass.ir.interpreter import Interpreter
from tensorglass.ir.types import TensorType

HEADS, KV_HEADS, SIZE = 4, 2, 32


def attention(length, held, ends, *, packed=False, pairs=0, positions=None, bias=False, sink=False, **attributes):
    batch, total = len(ends), max(ends)
    q, k, v = (reals(batch, length, n * SIZE, seed=i) for i, n in enumerate((HEADS, KV_HEADS, KV_HEADS)))
    operands = [np.concatenate([q, k, v], 2), None, None] if packed else [q, k, v]
    pasts = [None if held is None else reals(batch, KV_HEADS, held, SIZE, seed=i) for i in (0, 1)]
    tables = [f(reals(12, pairs)) if pairs else None for f in (np.cos, np.sin)]
    extras = [positions, reals(1, HEADS, length, total) if bias else None, reals(HEADS) if sink else None]
    fed = {i: ("b", "s", x.shape[2]) for i, x in enumerate(operands) if x is not None}
    fed |= dict.fromkeys((3, 4), ("b", KV_HEADS, "past", "size")) | {5: ("b",), 6: ()}
    inputs = [*operands, *pasts, np.int32(ends) - 1, np.array(total, np.int32), *tables, *extras]
    attributes |= {"num_heads": HEADS, "kv_num_heads": KV_HEADS, "do_rotary": int(pairs > 0)}
    return case("GroupQueryAttention", *inputs, fed=fed, outputs=("y", "keys", "values"), **attributes)


def read_speculativeally(model, feeds):
    source = OnnxModel(model)
    shapes = {
        x.name: tuple(dims.symbol(n) if isinstance(n, str) else n for n in x.shape) for x in source.signature().inputs
    }
    return source.read({name: TensorType(DType.of(x.dtype), shapes[name]) for name, x in feeds.items()}, {}, True)


VARIANTS = [
    {},
    {"packed": True, "pairs": 16},
    {"pairs": 8, "rotary_interleaved": 1, "scale": 0.3},
    {"local_window_size": 2},
    {"softcap": 1.5, "bias": True},
    {"smooth_softmax": 1},
    {"sink": True, "local_window_size": 3},
    {"causal": 0},
]


@pytest.mark.parametrize("options", VARIANTS, ids=str)
@pytest.mark.parametrize(("length", "held", "batch"), [(4, None, 2), (4, 0, 2), (1, 5, 2), (3, 4, 1)])
def test_a_full_cache(length, held, batch, options):
    model, feeds = attention(length, held, [(held or 0) + length] * batch, **options)
    want = run_onnxruntime(model, feeds)
    assert_same(run(model, feeds), want)
    assert_same(Interpreter().run(read_speculativeally(model, feeds), feeds).values(), want)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
@pytest.mark.parametrize(("length", "held", "ends"), [(4, 0, [4, 2]), (4, 7, [3, 4]), (1, 5, [3, 6]), (3, 12, [5])])
def test_padding_and_spare_room(length, held, ends, options):
    model, feeds = attention(length, held, ends, **options)
    for name in ("x3", "x4"):
        for sample, end in enumerate(ends):
            feeds[name][sample, :, max(end - length, 0) :] = np.nan

    def valid(y, keys, values):
        assert keys.shape[2] == values.shape[2] == max(held, *ends)
        return [x[sample, ..., :end, :] for sample, end in enumerate(ends) for x in (y, keys, values)]

    want = valid(*run_onnxruntime(model, feeds))
    assert_same(valid(*onnx_models.interpret(model, feeds)), want)
    if onnx_models.with_native:
        assert_same(valid(*onnx_models.run_native(model, feeds)), want)


@pytest.mark.parametrize(
    ("held", "positions"), [(0, [[2, 3, 4], [2, 3, 4]]), (0, [[2, 7, 1], [5, 0, 3]]), (4, [[7], [2]]), (2, [[7, 1, 3]])]
)
def test_position_ids(held, positions):
    batch, length = np.shape(positions)
    model, feeds = attention(length, held, [held + length] * batch, pairs=16, positions=np.int64(positions))
    assert_same(run(model, feeds), run_onnxruntime(model, feeds))


def test_the_usual_case_grows_its_cache_in_place():
    assert len(find_caches(read_speculativeally(*attention(1, 5, [6], packed=True, pairs=16)))) == 2


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((1, 12, [13]), {"pairs": 16}, "rotary tables"),
        ((1, 2, [9]), {}, "total_sequence_length is 9"),
        ((1, 2, [3, 0]), {}, "seqlens_k must be"),
        ((1, 2, [3]), {"sliding_window_cache": 1}, "sliding_window_cache"),
        ((1, 2, [3]), {"k_quant_type": "PER_TENSOR"}, "k_quant_type"),
    ],
)
def test_refusals(arguments, options, message):
    with pytest.raises(tg.Error, match=message):
        run(*attention(*arguments, **options))
