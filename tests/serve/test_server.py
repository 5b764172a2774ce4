"""Limits, bad requests, clients that leave, metrics, shutting down, and Ray Serve."""

import asyncio
import json
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest
from support import local_ray
from support.command_line import X, Y, tensorglass
from support.servers import serving

import tensorglass as tg

INFER, ENDLESS = "/v2/models/dense/infer", {"model": "endless", "prompt": "a", "max_tokens": 999_000}
slow = pytest.mark.slow


def dense(**changes):
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": [3, 8], "data": X.tolist()} | changes]}


def test_what_waits_runs_as_one_batch():
    pytest.importorskip("prometheus_client")
    from tensorglass.serve.metrics import Metrics
    from tensorglass.serve.workers import Worker

    worker, batches, may_finish = Worker("m", Metrics()), [], threading.Event()

    def run(items):
        may_finish.wait()
        batches.append(items)
        return [tg.InputError("bad") if item == 3 else -item for item in items]

    async def clients():
        shares = [1, 0.4, 0.1, 0.4, 0.4]
        calls = [asyncio.ensure_future(worker.call(run, [item], [share])) for item, share in enumerate(shares)]
        await asyncio.sleep(0)
        calls[2].cancel()
        await asyncio.wait([calls.pop(2)])
        may_finish.set()
        return await asyncio.gather(*calls, return_exceptions=True)

    assert list(map(str, asyncio.run(clients()))) == ["[0]", "[-1]", "bad", "[-4]"]
    assert batches == [[0], [1, 3], [4]]


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([], {}, "list of models"),
        (["a/m.onnx", "b/m.onnx"], {}, "two models are named 'm'"),
        (["absent.onnx"], {}, "does not exist"),
        ({"a/b": "m.onnx"}, {}, "can't be a model's name"),
        (["m.onnx"], {"max_queue": 0}, "whole numbers from 1"),
        (["m.onnx"], {"api_key": ""}, "not empty"),
    ],
)
def test_bad_arguments(models, options, message):
    pytest.importorskip("starlette")
    with pytest.raises(tg.Error, match=message):
        tg.server_app(models, **options)


@slow
@pytest.mark.parametrize(
    ("body", "headers", "status", "message"),
    [
        (b"{", {}, 400, "Invalid JSON"),
        (b"[" * 100_000, {}, 400, "Invalid JSON"),
        ({"inputs": []}, {}, 400, "no value was given"),
        (dense(name="y"), {}, 400, "no input named 'y'"),
        (dense(shape=[4, 8]), {}, 400, "of the shape [4, 8]"),
        (dense(shape=[2, 12]), {}, 400, "must have the shape [batch, 8]"),
        (dense(shape=[-3, 8]), {}, 400, "inputs.0.shape.0"),
        (dense(shape=[0, 2**70]), {}, 400, "larger than the limit"),
        (dense(data=[["a"], None]), {}, 400, "does not fit"),
        (dense(parameters={"binary_data_size": 96}), {}, 400, "not FP32"),
        (dense(parameters={"shared_memory_region": "a"}), {}, 400, "shared_memory_region"),
        (dense() | {"outputs": [{"name": "z"}]}, {}, 400, "no output named 'z'"),
        (dense(), {"Inference-Header-Content-Length": "-1"}, 400, "must be a number"),
        (dense(), {"Content-Encoding": "gzip"}, 415, "compressed"),
        (dense(), {"Authorization": "Bearer é"}, 401, "API key"),
        (b"", {"Content-Length": str(10**12)}, 413, "1,000,000 bytes"),
        ([b" " * 100_001] * 10, {}, 413, "Too Large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests(server, body, headers, status, message):
    found, document = server.ask(INFER, body, headers)
    assert (found, message in document["error"]) == (status, True), document


@slow
def test_the_time_by_layer_of_live_traffic(server):
    np.testing.assert_allclose(server.ask(INFER, dense())[1]["outputs"][0]["data"], Y.ravel(), atol=1e-5)
    kernels = server.ask("/v2/models/dense/layers")[1]["kernels"]
    assert ["dense", "relu"] in [kernel["layers"] for kernel in kernels]
    assert server.metric('layer_seconds_total{kernel="matmul",layer="dense",model="dense"}') > 0
    assert server.metric('requests_total{model="dense",route="/v2/models/{name}/infer",status="200"}') >= 1


@slow
@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_until_a_client_leaves(server, stream):
    occupying, gauge = (
        server.send("/v1/completions", ENDLESS | {"n": 40, "stream": stream}),
        'requests_in_flight{model="endless"}',
    )
    server.wait_for(gauge, 40)
    status, document = server.ask("/v1/completions", ENDLESS)
    assert (status, document["error"]["type"]) == (429, "rate_limit_error")
    assert server.ask(INFER, dense())[0] == 200
    occupying.close()
    server.wait_for(gauge, 0)
    assert server.ask("/v1/completions", ENDLESS | {"max_tokens": 2, "temperature": 0})[1]["choices"][0]["text"] == "aa"


@slow
def test_sigterm_lets_a_request_finish(models):
    with serving(f"other={models / 'endless'}") as server:
        running = server.send("/v1/completions", {"prompt": "a", "max_tokens": 4000, "temperature": 0})
        server.wait_for('requests_in_flight{model="other"}', 1)
        server.process.terminate()
        assert json.load(running.getresponse())["choices"][0]["text"] == "a" * 4000
        server.process.wait(60)


@slow
def test_a_port_that_is_taken(models):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = tensorglass("serve", models / "dense.onnx", "--port", taken.getsockname()[1], status=2)
    assert "can't listen on 127.0.0.1" in result.stderr


ON_RAY = """
import json, sys, urllib.request
from ray import serve
import tensorglass as tg

port, *models = sys.argv[1:]
start_ray()
serve.start(http_options={"host": "127.0.0.1", "port": int(port)})
deployment = serve.deployment(num_replicas=2)(serve.ingress(lambda: tg.server_app(models, threads=1))())
serve.run(deployment.bind())
for path, body in json.load(sys.stdin):
    answer = urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", json.dumps(body).encode()).read()
    print("answer", json.dumps(answer.decode()))
serve.shutdown()
"""


@slow
def test_ray_serve(models, tmp_path):
    pytest.importorskip("ray.serve")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    requests = [(INFER, dense()), ("/v1/completions", ENDLESS | {"max_tokens": 3, "temperature": 0, "stream": True})]
    arguments = [sys.executable, "-c", local_ray.START + ON_RAY, str(port), models / "dense.onnx", models / "endless"]
    options = {"capture_output": True, "text": True, "timeout": 300, "env": local_ray.environment(tmp_path)}
    result = subprocess.run(arguments, input=json.dumps(requests), **options)
    assert result.returncode == 0, result.stderr
    tensors, events = (json.loads(line[7:]) for line in result.stdout.splitlines() if line.startswith("answer "))
    np.testing.assert_allclose(json.loads(tensors)["outputs"][0]["data"], Y.ravel(), atol=1e-5)
    *chunks, last = events.removeprefix("data: ").split("\n\ndata: ")
    assert ("".join(json.loads(chunk)["choices"][0]["text"] for chunk in chunks), last) == ("aaa", "[DONE]\n\n")
