"""Caches that grow in place give what explicit pasts and presents give."""

import copy
import functools

import numpy as np
import pytest
from onnx import helper
from support.command_line import X, Y, save_dense_model
from support.compilations import count_compilations
from support.decoders import PASTS, PRESENTS, VOCABULARY, WIDTH, decoder, reference_logits
from support.onnx_models import make_model

import tensorglass as tg

TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, (3, 700))
forms = pytest.mark.parametrize("form", ["plain", "merged"])


@functools.cache
def compiled(form):
    return tg.compile(decoder(form).SerializeToString(), threads=1)


def feeds(form, start, end, batch=1):
    given = {
        "input_ids": TOKENS[:batch, start:end],
        "attention_mask": np.ones((batch, end), np.int64),
        "position_ids": np.tile(np.arange(start, end), (batch, 1)),
    }
    return given | ({"use_cache_branch": np.array([start > 0])} if form == "merged" else {})


def check_call(form, state, start, end, batch=1):
    outputs = compiled(form).run(feeds(form, start, end, batch), state=state)
    assert list(outputs) == ["logits"]
    expected = [reference_logits(row[:end])[start:] for row in TOKENS[:batch]]
    np.testing.assert_allclose(outputs["logits"], expected, rtol=1e-4, atol=1e-4)


@forms
@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("ends", [(5, 6, 7, 255, 256, 257, 258), (600, 601), (1, 700)], ids=str)
def test_calls_continue_each_other(form, batch, ends):
    state = compiled(form).new_state()
    assert (state.inputs, state.outputs) == (PASTS, PRESENTS)
    for start, end in zip((0, *ends), ends, strict=False):
        check_call(form, state, start, end, batch)
        assert state[PASTS[0]].shape == (batch, 1, end, WIDTH)


@forms
def test_results_equal_those_of_explicit_pasts(form):
    model, pasts = compiled(form), dict.fromkeys(PASTS, np.zeros((2, 1, 0, WIDTH), np.float32))
    state = model.new_state()
    for start, end in [(0, 4), (4, 5), (5, 300), (300, 301)]:
        explicit = model.run(feeds(form, start, end, 2) | pasts)
        pasts = {past: explicit[present] for past, present in zip(PASTS, PRESENTS, strict=True)}
        np.testing.assert_array_equal(model.run(feeds(form, start, end, 2), state=state)["logits"], explicit["logits"])
        for name, held in pasts.items():
            np.testing.assert_array_equal(state[name], held)


@forms
def test_growing_compiles_nothing(form, monkeypatch):
    state, compilations = compiled(form).new_state(), count_compilations(monkeypatch)
    for start, end in [(0, 3), (3, 4), (4, 600), (600, 601)]:
        check_call(form, state, start, end)
    assert compilations.call_count == 0


@forms
def test_a_step_does_not_copy_the_cache(form):
    def copied_bytes(context):
        """By the kernels that append: with the state, and with explicit pasts."""
        model, step = compiled(form), feeds(form, context, context + 1)
        check_call(form, state := model.new_state(), 0, context)
        arrays = state._arguments(state._executable, {name: np.ascontiguousarray(x) for name, x in step.items()})
        profiles = state._executable.profile(arrays, 1), model.profile(step | {x: state[x] for x in PASTS}, 1)
        return [sum(k.bytes for k in kernels if {op for _, op in k.layers} & {"Concat", "If"}) for kernels in profiles]

    in_place, explicit = np.subtract(copied_bytes(200), copied_bytes(10))
    assert in_place == 0 < explicit


def test_reset_starts_again_with_any_batch():
    state = compiled("plain").new_state()
    check_call("plain", state, 0, 9)
    state.reset()
    check_call("plain", state, 0, 2, batch=3)
    check_call("plain", state, 2, 3, batch=3)


def test_states_are_independent():
    first, second = compiled("plain").new_state(), compiled("plain").new_state()
    check_call("plain", first, 0, 9)
    check_call("plain", second, 0, 2)
    check_call("plain", first, 9, 10)
    first[PASTS[0]][...] = 0
    check_call("plain", first, 10, 11)


def test_the_branch_without_a_past_starts_the_cache_again():
    state = compiled("merged").new_state()
    for start, end in [(0, 9), (0, 4), (4, 5)]:
        check_call("merged", state, start, end)


@forms
def test_a_failed_call_changes_nothing(form):
    model, state = compiled(form), compiled(form).new_state()
    with pytest.raises(tg.RunError, match="out of range"):
        model.run(feeds(form, 0, 1, batch=2) | {"input_ids": [[VOCABULARY]] * 2}, state=state)
    check_call(form, state, 0, 4)
    for wrong in ({"input_ids": [[VOCABULARY]]}, {"attention_mask": [[1, 1]]}, feeds(form, 4, 5, batch=2)):
        with pytest.raises(tg.Error):
            model.run(feeds(form, 4, 5) | wrong, state=state)
    check_call(form, state, 4, 6)


def test_misuse_is_explained():
    model, state = compiled("plain"), compiled("plain").new_state()
    with pytest.raises(tg.InputError, match="leave it out"):
        model.run(feeds("plain", 0, 1) | {PASTS[0]: np.zeros((1, 1, 0, WIDTH), np.float32)}, state=state)
    with pytest.raises(tg.InputError, match="this model's"):
        model.run(feeds("plain", 0, 1), state=compiled("merged").new_state())
    with pytest.raises(tg.InputError, match="nothing named"):
        state["logits"]


def test_a_model_without_caches_has_an_empty_state(tmp_path):
    model = tg.compile(save_dense_model(tmp_path / "dense.onnx"))
    state = model.new_state()
    assert state.inputs == ()
    np.testing.assert_allclose(model.run({"x": X}, state=state)["y"], Y, atol=1e-5)


@pytest.mark.parametrize(("queries", "mask_rows"), [(3, 3), (3, 1), (1, 3)])
def test_a_mask_with_sizes_of_its_own_still_gives_one_attention_kernel(queries, mask_rows):
    """In the last case it is the scores that stretch, which takes the general variant."""
    random = np.random.default_rng(0)
    shapes = {"q": (2, queries, 8), "k": (2, 8, 5), "v": (2, 5, 8), "mask": (mask_rows, 5)}
    given = {name: random.standard_normal(shape).astype(np.float32) for name, shape in shapes.items()}
    steps = [("MatMul", "q k", "s"), ("Add", "s mask", "m"), ("Softmax", "m", "p"), ("MatMul", "p v", "y")]
    nodes = [helper.make_node(op, inputs.split(), [output]) for op, inputs, output in steps]
    declared = {"q": [2, "new", 8], "k": [2, 8, "all"], "v": [2, "all", 8], "mask": ["rows", "columns"]}
    model = tg.compile(make_model(nodes, given, shapes=declared))
    powers = np.exp(given["q"] @ given["k"] + given["mask"])
    np.testing.assert_allclose(model.run(given)["y"], powers / powers.sum(-1, keepdims=True) @ given["v"], atol=1e-5)
    assert any("attention" in kernel.kernel for kernel in model.profile(given, 1)) == (queries >= mask_rows)


def test_a_state_says_what_it_holds():
    state = compiled("plain").new_state()
    assert PASTS[0] not in state
    check_call("plain", state, 0, 5)
    assert [name in state for name in (PASTS[0], PRESENTS[0], "other", 0, [])] == [True, False, False, False, False]
    with pytest.raises(TypeError, match="not iterable"):
        list(state)


@forms
@pytest.mark.parametrize("duplicate", [tg.State.copy, copy.copy, copy.deepcopy])
def test_a_copy_goes_its_own_way(form, duplicate):
    state = compiled(form).new_state()
    check_call(form, duplicate(state), 0, 2)
    check_call(form, state, 0, 4)
    twin = duplicate(state)
    twin.truncate(2)
    compiled(form).run(feeds(form, 2, 9) | {"input_ids": TOKENS[1:2, 2:9]}, state=twin)
    assert (state.length, twin.length) == (4, 9)
    check_call(form, state, 4, 6)


@pytest.mark.parametrize(("length", "kept"), [(3, 3), (-2, 5), (0, 0), (7, 7)])
def test_truncating(length, kept):
    state = compiled("plain").new_state()
    compiled("plain").run(feeds("plain", 0, 7), state=state)
    state.truncate(length)
    check_call("plain", state, kept, 8)
    with pytest.raises(tg.InputError, match="hold 8 positions"):
        state.truncate(9)


def test_rows_join_and_leave():
    model = compiled("plain")
    state, other = model.new_state(), model.new_state()
    model.run(feeds("plain", 0, 4, 2) | {"input_ids": TOKENS[[2, 0], :4]}, state=state)
    with pytest.raises(tg.InputError, match="same model and length"):
        state.add_rows(other)
    model.run(feeds("plain", 0, 4) | {"input_ids": TOKENS[1:2, :4]}, state=other)
    state.add_rows(other)
    with pytest.raises(tg.InputError, match="positions in the batch"):
        state.keep_rows([3])
    state.keep_rows([1, 2])
    check_call("plain", state, 4, 6, batch=2)
