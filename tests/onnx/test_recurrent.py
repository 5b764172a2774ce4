import numpy as np
import pytest
from onnx import helper
from support.onnx_graphs import count_control_flow, floats
from support.onnx_models import assert_matches_onnxruntime, assert_same, make_model, read, run, run_onnxruntime

from tensorglass.errors import ModelError, RunError
from tensorglass.ir import ops

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BATCH, FEATURES, HIDDEN = 3, 5, 4


def layer(kind, steps=4, lengths=None, bare=False, symbolic=True, **attributes):
    directions, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * HIDDEN
    states = ["h", "c"] if kind == "LSTM" else ["h"]
    feeds = {"x": floats(steps, BATCH, FEATURES)}
    constants = {"w": floats(directions, rows, FEATURES) / 2, "r": floats(directions, rows, HIDDEN) / 2}
    if not bare:
        feeds |= {name: floats(directions, BATCH, HIDDEN, seed=i) for i, name in enumerate(states)}
        constants |= {"b": floats(directions, 2 * rows), "p": floats(directions, 3 * HIDDEN)}
    if attributes.get("layout"):
        feeds = {name: x.swapaxes(0, 1) for name, x in feeds.items()}
    if lengths is not None:
        feeds["lengths"] = np.array(lengths, np.int32)
    names = ["x", "w", "r", "b", "lengths", *states, *["p"] * (kind == "LSTM")]
    outputs = ["y", *(f"last_{name}" for name in states)]
    inputs = [name if name in feeds | constants else "" for name in names]
    node = helper.make_node(kind, inputs, outputs, **{"hidden_size": HIDDEN, **attributes})
    shapes = {"x": ("first", "second", FEATURES)} if symbolic else {}
    return make_model([node], feeds, outputs, constants, shapes=shapes), feeds


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    "options",
    [{}, {"bare": True}, {"lengths": [4, 0, 2]}, {"clip": 0.4}, {"steps": 1, "symbolic": False, "lengths": [1, 0, 1]}],
)
def test_matches_onnxruntime(kind, direction, options):
    assert_matches_onnxruntime(*layer(kind, direction=direction, **options))


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("LSTM", {"input_forget": 1}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "bare": True, "direction": "bidirectional", "lengths": [1, 4, 3]}),
        ("LSTM", {"activations": ["HardSigmoid", "Softsign", "Elu"], "activation_alpha": [0.3, 0.7],
                  "activation_beta": [0.4]}),
        ("GRU", {"activations": ["Sigmoid", "LeakyRelu", "Sigmoid", "ScaledTanh"], "activation_alpha": [0.1, 1.5],
                 "activation_beta": [0.6], "direction": "bidirectional"}),
        ("RNN", {"activations": ["Affine"], "activation_alpha": [0.5], "activation_beta": [0.1]}),
        ("RNN", {"activations": ["ThresholdedRelu"], "activation_alpha": [0.5]}),
        ("RNN", {"activations": ["Softplus", "Relu"], "direction": "bidirectional"}),
    ],
)  # fmt: skip
def test_attributes(kind, attributes):
    assert_matches_onnxruntime(*layer(kind, **attributes))


@pytest.mark.parametrize("kind", GATES)
def test_batch_first_is_a_transposition(kind):
    options = {"direction": "bidirectional", "lengths": [4, 1, 2]}
    y, *states = run_onnxruntime(*layer(kind, **options))
    assert_same(run(*layer(kind, layout=1, **options)), [np.moveaxis(y, 2, 0), *(s.swapaxes(0, 1) for s in states)])


@pytest.mark.parametrize("symbolic", [False, True])
def test_no_steps_keep_the_state(symbolic):
    model, feeds = layer("LSTM", steps=0, symbolic=symbolic)
    assert_same(run(model, feeds), [floats(0, 1, BATCH, HIDDEN), feeds["h"], feeds["c"]])


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_a_step_is_one_product_with_no_checks(direction):
    (loop,) = (node.op for node in read(*layer("LSTM", direction=direction)).nodes if isinstance(node.op, ops.Loop))
    others = [node.op for node in loop.body.nodes if not isinstance(node.op, ops.View | ops.Pointwise)]
    assert others == [ops.MatMul()]


def test_a_single_step_needs_no_loop():
    assert count_control_flow(read(*layer("GRU", steps=1, symbolic=False))) == 0


def test_a_length_past_the_input_stops_the_run():
    with pytest.raises(RunError, match="sequence_lens must be from 0 to 4"):
        run(*layer("GRU", lengths=[1, 5, 2]))


@pytest.mark.parametrize(
    "attributes", [{"hidden_size": 3}, {"direction": "up"}, {"activations": ["Tanh"]}, {"activations": ["A", "B", "C"]}]
)
def test_invalid_attributes_are_refused(attributes):
    with pytest.raises(ModelError, match="LSTM node"):
        read(*layer("LSTM", **attributes))
