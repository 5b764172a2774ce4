import numpy as np
import pytest
from support import gpu, text_models
from support.gpu import GPU, needs_triton
from support.native import interpret

import tensorglass as tg
from tensorglass.generate.sampling import Sampler
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Graph
from tensorglass.ir.signature import SAMPLING
from tensorglass.ir.types import TensorType
from tensorglass.passes import sampling
from tensorglass.sources.pins import Variant, input_types

SETTINGS = [
    (0, None, None),
    (1, None, None),
    (1e-60, None, None),
    (0.7, None, 0.9),
    (1.3, 5, None),
    (1e9, 2, None),
    (2, 40, 0.5),
    (1, 10**30, 1e-9),
]


def sampler_graph(vocabulary):
    decoder = Graph()
    decoder.exit.set_inputs([decoder.add_input(TensorType(DType.F32, (1, 2, vocabulary)))])
    decoder.output_names = ["logits"]
    graph = sampling.sampler(decoder, "logits", input_types(Variant((SAMPLING,), {}))[SAMPLING.name])
    graph.input_names, graph.output_names = ["logits", "settings"], ["row", "token"]
    return graph


def logits_with_ties(vocabulary, seed):
    random = np.random.default_rng(seed)
    logits = np.round(random.normal(0, 3, (1, 2, vocabulary)), 1).astype(np.float32)
    logits[..., random.integers(vocabulary, size=vocabulary // 4)] = random.choice([-np.inf, -3e38])
    return logits


def assert_chooses_as_numpy(run, vocabulary, settings, seed):
    logits = logits_with_ties(vocabulary, seed)
    row, token = run(logits, np.float64(Sampler(*settings, seed).next_settings()))
    assert (row.size, token.item()) == (0, Sampler(*settings, seed).choose(logits[0, -1]))


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("vocabulary", [1, 16, 257])
def test_the_graph_chooses_as_numpy_does(vocabulary, settings):
    graph = sampler_graph(vocabulary)
    for seed in range(8):
        assert_chooses_as_numpy(lambda *inputs: interpret(graph, *inputs), vocabulary, settings, seed)


@pytest.mark.parametrize("settings", [[0], [1, 0.5], [1, 0.5, 0.5, 2]])
@pytest.mark.parametrize("row", [[1, np.nan, 2], [1, np.inf, 2], [-np.inf] * 3])
def test_logits_that_are_not_finite_give_no_token(row, settings):
    assert interpret(sampler_graph(3), np.float32([[row, row]]), np.float64(settings))[1] == -1


def test_with_no_settings_it_gives_the_last_row():
    logits = logits_with_ties(9, 0)
    np.testing.assert_array_equal(interpret(sampler_graph(9), logits, np.empty(0))[0], logits[0, 1:])


@needs_triton
@pytest.mark.slow
def test_its_kernels_choose_as_numpy_does_in_a_large_vocabulary():
    run = gpu.compile_guarded(sampler_graph(32003), decodes=True)
    for settings in SETTINGS[0], SETTINGS[1], SETTINGS[6]:
        assert_chooses_as_numpy(run, 32003, settings, 1)


@needs_triton
@pytest.mark.slow
def test_a_gpu_gives_the_tokens_of_the_cpu_and_keeps_the_logits(tmp_path, monkeypatch):
    pytest.importorskip("tokenizers")
    on_cpu, on_gpu = (tg.TextModel(text_models.save_folder(tmp_path), device=device) for device in ("cpu", GPU))

    def answers(model, **options):
        first = model.generate("abc", raw=True, max_tokens=3, seed=5, **options)
        return [(list(choice) and 0, choice.tokens, [x["token"] for x in choice.logprobs]) for choice in first.choices]

    for options in {"logprobs": 1}, {"repetition_penalty": 2.0}, {"beams": 2}:
        assert answers(on_gpu, **options) == answers(on_cpu, **options)
    sampled = {}, {"temperature": 1.5, "n": 2}, {"temperature": 2, "top_k": 20, "top_p": 0.8}
    wanted = [answers(on_cpu, **options) for options in sampled]
    monkeypatch.delattr(Sampler, "choose")
    assert [answers(on_gpu, **options) for options in sampled] == wanted
