import numpy as np
import pytest
from support.onnx_models import assert_same, interpret, read, run, run_native
from support.single_nodes import Stored, check_node, ints, noise, single_node

from tensorglass.errors import Error, ModelError, RunError
from tensorglass.ir import dims


@pytest.mark.parametrize("target", [(0, -1), (-1, 0, 2), (4, 6), (0, 0, 0), (-1,)])
def test_reshape(target):
    check_node("Reshape", noise(2, 3, 4), ints(*target))
    check_node("Reshape", noise(2, 3, 4), Stored(ints(*target)))


@pytest.mark.parametrize("target", [(-1, -1), (5, -1), (-2, -12), (1, 1, 24, 0), (2**62, 4)])
@pytest.mark.parametrize("kind", [np.asarray, Stored])
def test_reshape_refuses_a_bad_target(target, kind):
    with pytest.raises(Error):
        run(*single_node("Reshape", noise(2, 3, 4), kind(ints(*target))))


def test_reshape_keeps_symbols():
    graph = read(*single_node("Reshape", noise(2, 3, 4), Stored(ints(0, -1)), symbolic=True))
    assert graph.outputs[0].shape == (dims.symbol("x0_0"), dims.symbol("x0_1") * dims.symbol("x0_2"))


@pytest.mark.parametrize("length", [0, 1, 5])
@pytest.mark.parametrize(
    "span", [(1, 2**31 - 1, 1), (-9, -20, -1), (-1, -(2**63), -2), (9, -(2**31), -1), (3, 1, 1), (-3, 2**63 - 1, 2)]
)
def test_slice(length, span):
    start, stop, step = span
    for kind in (np.asarray, Stored):
        check_node("Slice", noise(2, length), kind(ints(start)), kind(ints(stop)), Stored(ints(-1)), Stored(ints(step)))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("pads", [(1, 2, 0, 3), (-1, 2, 2, -1)])
def test_pad(mode, pads):
    x = noise(5, 6)
    kept = x[tuple(slice(max(-pads[i], 0), x.shape[i] + min(pads[i + 2], 0)) for i in range(2))]
    want = np.pad(kept, np.maximum(np.reshape(pads, (2, 2)).T, 0), mode)
    for kind in (np.asarray, Stored):
        assert_same(run(*single_node("Pad", x, kind(ints(*pads)), mode=mode, symbolic=True)), [want])


def test_pad_reflects_repeatedly():
    x = noise(3)
    assert_same(run(*single_node("Pad", x, ints(7, 9), mode="reflect")), [np.pad(x, (7, 9), "reflect")])


def test_attributes_of_old_opsets():
    check_node("Pad", noise(2, 3), pads=[0, 1, 2, 0], value=1.5, opset=7)
    check_node("Slice", noise(4, 5), starts=[1], ends=[-1], axes=[1], opset=9)
    check_node("Split", noise(4, 5), split=[2, 3], axis=1, outputs=2, opset=11)
    check_node("Squeeze", noise(1, 5, 1), axes=[-1], opset=11)
    check_node("Unsqueeze", noise(5), axes=[2, 0], opset=11)


def test_squeeze_without_axes_never_gives_the_wrong_rank():
    model, feeds = single_node("Squeeze", noise(1, 5), symbolic=True)
    with pytest.raises(RunError, match="pin"):
        interpret(model, feeds)
    assert run_native(model, feeds)[0].shape == (5,)  # it compiles again for these sizes


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Flatten", {"axis": 5}),
        ("Transpose", {"perm": [0, 0, 1, 2]}),
        ("DepthToSpace", {"blocksize": 0}),
        ("SpaceToDepth", {"blocksize": 2}),
        ("Split", {"num_outputs": 3}),
    ],
)
def test_invalid_attributes(op_type, attributes):
    with pytest.raises(ModelError):
        read(*single_node(op_type, noise(1, 4, 3, 4), **attributes))
