"""The ASGI application: which function answers each address."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

import prometheus_client
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import Route

from tensorglass.serve import completions, embeddings, inference, transcriptions
from tensorglass.serve.endpoints import Endpoint, Exchange, Server, error_response
from tensorglass.serve.models import Served


def application(server: Server) -> Starlette:
    def route(method: str, path: str, handler: Callable[[Exchange], Awaitable[Any]]) -> Route:
        return Route(path, Endpoint(server, path, handler, is_open=handler is inference.health), methods=[method])

    routes = [
        route("POST", "/v1/chat/completions", completions.chat),
        route("POST", "/v1/completions", completions.complete),
        route("POST", "/v1/embeddings", embeddings.embed),
        route("POST", "/v1/audio/transcriptions", transcriptions.transcribe),
        route("GET", "/v1/models", _all_models),
        route("GET", "/v1/models/{name:path}", _one_model),
        route("GET", "/v2", inference.server_metadata),
        *(route("GET", path, inference.health) for path in ("/v2/health/live", "/v2/health/ready", "/health")),
        route("GET", "/metrics", _metrics),
    ]
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        routes += [
            route("POST", f"{model}/infer", inference.infer),
            route("GET", model, inference.model_metadata),
            route("GET", f"{model}/ready", inference.model_ready),
            route("GET", f"{model}/layers", inference.layer_times),
        ]
    return Starlette(routes=routes, exception_handlers={HTTPException: error_response})


def _described(served: Served) -> dict[str, Any]:
    return {"id": served.name, "object": "model", "created": served.created, "owned_by": "tensorglass"}


async def _all_models(exchange: Exchange) -> Any:
    return {"object": "list", "data": list(map(_described, exchange.server.models.values()))}


async def _one_model(exchange: Exchange) -> Any:
    return _described(exchange.model(exchange.request.path_params["name"]))


async def _metrics(exchange: Exchange) -> Response:
    text = prometheus_client.generate_latest(exchange.server.metrics.registry)
    return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)
