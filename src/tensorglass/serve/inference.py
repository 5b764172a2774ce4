"""The routes of the Open Inference Protocol, which is also called KServe v2."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import pydantic_core
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from tensorglass.engine.model import Model
from tensorglass.errors import InputError
from tensorglass.ir.dtypes import Array
from tensorglass.samples.fitting import require_known
from tensorglass.serve import tensors
from tensorglass.serve.endpoints import Exchange, Refusal
from tensorglass.serve.models import Served
from tensorglass.version import __version__

T = TypeVar("T")

_HEADER_LENGTH = "Inference-Header-Content-Length"
_QUICK_BYTES = 32 << 10
"""Up to this much is converted on the event loop, which takes less time than a change of threads."""
_BATCH_BYTES = 8 << 20
"""Larger inputs keep the processor busy on their own, so a batch would only take more memory."""


class _Output(BaseModel):
    name: str
    parameters: tensors.Parameters = tensors.Parameters()


class _Request(BaseModel):
    id: str | None = None
    inputs: list[tensors.Input]
    outputs: list[_Output] | None = None
    parameters: tensors.Parameters = tensors.Parameters()


async def server_metadata(exchange: Exchange) -> Any:
    return {"name": "tensorglass", "version": __version__, "extensions": ["binary_tensor_data"]}


async def health(exchange: Exchange) -> Any:
    """An application exists only once its models are compiled and warm."""
    return {"live": True, "ready": True}


async def model_ready(exchange: Exchange) -> Any:
    return {"name": _served(exchange).name, "ready": True}


async def model_metadata(exchange: Exchange) -> Any:
    served = _served(exchange)
    sides = (served.tensors.inputs, served.tensors.outputs) if served.tensors else ((), ())
    inputs, outputs = (list(map(tensors.describe, specs)) for specs in sides)
    return {"name": served.name, "versions": ["1"], "platform": "tensorglass", "inputs": inputs, "outputs": outputs}


async def layer_times(exchange: Exchange) -> Any:
    return _served(exchange).worker.layer_times.to_json()


async def infer(exchange: Exchange) -> Response:
    served, headers = _served(exchange), exchange.request.headers
    if served.tensors is None:
        raise InputError(f"{served.name} generates text; use the routes under /v1, or serve its model's file")
    if headers.get("content-encoding", "identity") != "identity":
        raise Refusal(415, "a compressed body is not supported")
    exchange.enter_context(served.slots())
    body, most = await exchange.request.body(), served.limits.max_tensor_bytes
    request, feeds = await _off_the_loop(len(body), _parse, body, headers.get(_HEADER_LENGTH), served.tensors, most)
    share = max(1 / served.limits.max_batch, _nbytes(feeds) / _BATCH_BYTES) if served.shares_work else 1
    (outputs,) = await exchange.while_connected(served.worker.call(served.run_tensors, [feeds], [share]))
    wanted = request.outputs or [_Output(name=name) for name in outputs]
    outputs = {output.name: outputs[output.name] for output in wanted}
    if (nbytes := _nbytes(outputs)) > most:
        raise InputError(f"the outputs have {nbytes:,} bytes, and the limit is {most:,}; send smaller inputs")
    return await _off_the_loop(nbytes, _response, served.name, request, wanted, outputs)


def _served(exchange: Exchange) -> Served:
    if exchange.request.path_params.get("version", "1") != "1":
        raise Refusal(404, "each model has only the version 1")
    return exchange.model(exchange.request.path_params["name"])


async def _off_the_loop(nbytes: int, function: Callable[..., T], *arguments: object) -> T:
    work = functools.partial(function, *arguments)
    return work() if nbytes <= _QUICK_BYTES else await run_in_threadpool(work)


def _nbytes(arrays: Mapping[str, Any]) -> int:
    return sum(x.nbytes for x in arrays.values() if isinstance(x, np.ndarray))


def _parse(body: bytes, stated_length: str | None, model: Model, most_bytes: int) -> tuple[_Request, dict[str, Array]]:
    if stated_length is not None and not (stated_length.isdecimal() and len(stated_length) < 20):
        raise InputError(f"{_HEADER_LENGTH} must be a number")
    end = len(body) if stated_length is None else int(stated_length)
    request = _Request.model_validate_json(body[:end])
    specs = {spec.name: spec for spec in (*model.inputs, *model.optional_inputs)}
    require_known("input", [given.name for given in request.inputs], specs)
    require_known("output", [output.name for output in request.outputs or ()], [spec.name for spec in model.outputs])
    if sum(given.most_elements * specs[given.name].dtype.itemsize for given in request.inputs) > most_bytes:
        raise InputError(f"the inputs are larger than the limit of {most_bytes:,} bytes")
    feeds = {}
    for given in request.inputs:
        if given.name in feeds:
            raise InputError(f"input {given.name!r} is given twice")
        size = given.parameters.binary_data_size
        feeds[given.name] = tensors.decode(
            given, specs[given.name], None if size is None else memoryview(body)[end:][:size]
        )
        given.data, end = None, end + (size or 0)
    if end != len(body):
        raise InputError(f"the body has {len(body):,} bytes, but its header describes {end:,}")
    return request, feeds


def _response(name: str, request: _Request, wanted: list[_Output], outputs: Mapping[str, Any]) -> Response:
    forms = {output.name: output.parameters.binary_data for output in wanted}
    usual = request.parameters.binary_data_output
    encoded = [tensors.encode(key, x, usual if forms[key] is None else bool(forms[key])) for key, x in outputs.items()]
    document = {"model_name": name, "model_version": "1", "outputs": [entry for entry, _ in encoded]}
    header = pydantic_core.to_json(document | ({} if request.id is None else {"id": request.id}))
    if all("data" in entry for entry, _ in encoded):
        return Response(header, media_type="application/json")
    content = b"".join([header, *(raw for _, raw in encoded)])
    return Response(content, headers={_HEADER_LENGTH: str(len(header))}, media_type="application/octet-stream")
