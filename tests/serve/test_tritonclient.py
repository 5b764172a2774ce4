"""NVIDIA's client for the Open Inference Protocol, against a real server."""

import numpy as np
import pytest
from support.command_line import WEIGHTS, X, Y
from support.onnx_graphs import floats
from support.servers import KEY

pytestmark = pytest.mark.slow
triton = pytest.importorskip("tritonclient.http")

HEADERS = {"Authorization": f"Bearer {KEY}"}


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}", concurrency=16) as opened:
        yield opened


def inputs(binary=True, **arrays):
    from tritonclient.utils import np_to_triton_dtype

    blank = {name: triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)) for name, x in arrays.items()}
    return [blank[name].set_data_from_numpy(x, binary) for name, x in arrays.items()]


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("dense", "1", HEADERS)
    assert not client.is_model_ready("other", headers=HEADERS)
    assert client.get_server_metadata(HEADERS)["extensions"] == ["binary_tensor_data"]
    metadata = client.get_model_metadata("dense", headers=HEADERS)
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 8]}]


@pytest.mark.parametrize("binary_in", [False, True])
@pytest.mark.parametrize("binary_out", [False, True])
def test_types(client, binary_in, binary_out):
    text, flag, whole = np.array(["é", ""], object), np.array([True, False]), np.array([2**62 + 1, -3])
    given = inputs(binary_in, text=text, flag=flag, whole=whole) + inputs(half=np.float16([0.1, np.inf]))
    wanted = [triton.InferRequestedOutput(name, binary_out) for name in "wtfh"]
    result = client.infer("echo", given, outputs=wanted, request_id="7", headers=HEADERS)
    assert result.get_response()["id"] == "7"
    assert result.as_numpy("t").tolist() == (["é".encode(), b""] if binary_out else ["é", ""])
    for name, expected in {"f": ~flag, "w": -whole, "h": np.float16([-0.1, -np.inf])}.items():
        np.testing.assert_array_equal(result.as_numpy(name), expected, strict=True)


@pytest.mark.parametrize(
    ("name", "width", "expected"),
    [("dense", 8, lambda x: np.maximum(x @ WEIGHTS, 0)), ("centred", 2, lambda x: (x - x.mean(0)) @ [[1, 2], [3, 4]])],
)
def test_requests_are_batched_and_stay_apart(client, server, name, width, expected):
    arrays = [floats(n % 5 + 1, width, seed=n) for n in range(200)]
    pending = [client.async_infer(name, inputs(x=x), headers=HEADERS) for x in arrays]
    for x, request in zip(arrays, pending, strict=True):
        np.testing.assert_allclose(request.get_result().as_numpy("y"), expected(x), atol=1e-5)
    assert server.metric(f'batch_size_sum{{model="{name}"}}') >= len(arrays)


def test_errors(client):
    with pytest.raises(triton.InferenceServerException, match="must be FP32"):
        client.infer("dense", inputs(x=X.astype(np.float64)), headers=HEADERS)
    with pytest.raises(triton.InferenceServerException, match="API key"):
        client.infer("dense", inputs(x=X))
    np.testing.assert_allclose(client.infer("dense", inputs(x=X), headers=HEADERS).as_numpy("y"), Y, atol=1e-5)
