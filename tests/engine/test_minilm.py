import numpy as np
import pytest
from support.compilations import count_compilations

import tensorglass as tg
from tensorglass.sources.locating import locate

SOURCE = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"


@pytest.mark.slow
def test_one_compilation_matches_onnxruntime_at_any_size(monkeypatch):
    reference = pytest.importorskip("onnxruntime").InferenceSession(locate(SOURCE))
    compilations = count_compilations(monkeypatch)
    model, rng = tg.compile(SOURCE, cache=False), np.random.default_rng(0)
    for batch, length in [(1, 1), (7, 1), (1, 2), (3, 7), (16, 16), (2, 33), (5, 127), (1, 300), (2, 511), (2, 512)]:
        mask = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
        feeds = {
            "input_ids": rng.integers(1000, 30000, mask.shape) * mask,
            "attention_mask": mask.astype(np.int64),
            "token_type_ids": rng.integers(0, 2, mask.shape),
        }
        (got,), (want,) = model.run(feeds).values(), reference.run(None, feeds)
        assert np.linalg.norm(got - want) <= 1e-4 * np.linalg.norm(want), (batch, length)
    with pytest.raises(tg.RunError, match="513"):
        model.run(dict.fromkeys(feeds, np.ones((1, 513), np.int64)))
    assert compilations.call_count == 1
