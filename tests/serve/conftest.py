import numpy as np
import onnx
import pytest
from support.command_line import save_dense_model
from support.decoders import VOCABULARY
from support.float_models import with_weights
from support.onnx_graphs import parse
from support.servers import serving
from support.text_models import SPECIAL, TEMPLATE, save_embedder, save_folder

ECHO = """echo (string[n] text, bool[n] flag, float16[n] half, int64[n] whole)
    => (string[n] t, bool[n] f, float16[n] h, int64[n] w) {
    t = Identity(text) f = Not(flag) h = Neg(half) w = Neg(whole) }"""
CENTRED = """centred (float[batch, 2] x) => (float[batch, 2] y) {
    h = MatMul(x, w) a = Constant<value_ints = [0]>() m = ReduceMean(h, a) y = Sub(h, m) }"""
ENDLESS = "endless (int64[1, n] input_ids) => (float[1, n, 260] logits) { logits = Gather(rows, input_ids) }"


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    for module in ("starlette", "uvicorn", "tokenizers"):
        pytest.importorskip(module)
    folder = tmp_path_factory.mktemp("served")
    onnx.save(parse(ECHO), folder / "echo.onnx")
    onnx.save(with_weights(CENTRED, w=[[1, 2], [3, 4]]), folder / "centred.onnx")
    save_dense_model(folder / "dense.onnx")
    config = {"eos_token_id": SPECIAL["</s>"], "architectures": ["TinyForCausalLM"], "n_positions": 1000}
    save_folder(folder / "chat", {"chat_template.jinja": TEMPLATE, "config.json": config})
    save_folder(
        folder / "endless", {"onnx/model.onnx": with_weights(ENDLESS, rows=np.eye(VOCABULARY)[[97] * VOCABULARY])}
    )
    save_embedder(folder / "vectors")
    return folder


@pytest.fixture(scope="session")
def server(models):
    limits = ["--max-body-bytes", 1_000_000, "--max-tensor-bytes", 500_000, "--max-queue", 40, "--max-tokens", 10**6]
    with serving(*sorted(models.iterdir()), *limits) as running:
        yield running
