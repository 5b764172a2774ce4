"""What every route has in common: the key, the limit on bodies, errors, metrics, and clients that leave."""

from __future__ import annotations

import asyncio
import hmac
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeVar

import pydantic
import pydantic_core
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from tensorglass.errors import Error
from tensorglass.serve.limits import Limits
from tensorglass.serve.metrics import Metrics
from tensorglass.serve.models import Served

T = TypeVar("T")

_CLIENT_LEFT = 499
_LONGEST_MESSAGE = 1000
_CODES = {401: "invalid_api_key", 404: "not_found", 413: "request_too_large", 429: "rate_limit_exceeded"}


class Server(NamedTuple):
    models: Mapping[str, Served]
    limits: Limits
    metrics: Metrics
    api_key: str | None


class Exchange(ExitStack):
    """One request. Whatever it enters ends before its last byte is sent, so the client's next one finds room."""

    def __init__(self, server: Server, request: Request) -> None:
        super().__init__()
        self.server, self.request, self.model_name = server, request, ""

    def model(self, name: str | None) -> Served:
        """A request may leave out the name if there is only one model."""
        models = self.server.models.values()
        for served in models:
            if name in served.aliases or (name is None and len(models) == 1):
                self.model_name = served.name
                return served
        message = f"there is no model {str(name)[:100]!r}; the models are {', '.join(self.server.models)}"
        raise Refusal(404, message, "model_not_found")

    async def while_connected(self, work: Awaitable[T]) -> T:
        """Cancels the work if the client leaves. The body must have been read."""

        async def departure() -> None:
            while (await self.request.receive())["type"] != "http.disconnect":
                pass

        working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(departure())
        try:
            await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                raise ClientDisconnect
            return working.result()
        finally:
            working.cancel()
            leaving.cancel()


class Refusal(HTTPException):
    def __init__(self, status: int, message: str, code: str | None = None, field: str | None = None) -> None:
        super().__init__(status, message[:_LONGEST_MESSAGE])
        self.code, self.field = code, field


class Endpoint:
    """An ASGI application for one route."""

    def __init__(
        self, server: Server, route: str, handler: Callable[[Exchange], Awaitable[Any]], is_open: bool = False
    ) -> None:
        """The handler gives a response, or a document to send as JSON. An open route needs no key."""
        self._server, self._route, self._handler, self._is_open = server, route, handler, is_open

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, most = Request(scope), self._server.limits.max_body_bytes
        key = self._server.api_key
        offered = request.headers.get("authorization", "").encode("latin-1")
        if key and not self._is_open and not hmac.compare_digest(offered, f"Bearer {key}".encode()):
            refusal = HTTPException(401, "send the API key as a bearer token", {"WWW-Authenticate": "Bearer"})
        elif int(request.headers.get("content-length") or 0) > most:  # the middleware would answer this in plain text
            refusal = HTTPException(413, f"a request's body can have at most {most:,} bytes")
        else:
            return await RequestBodyLimitMiddleware(self._respond, most)(scope, receive, send)
        self._server.metrics.requests.labels(self._route, "", refusal.status_code).inc()
        await error_response(request, refusal)(scope, receive, send)

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, metrics = time.perf_counter(), self._server.metrics
        with Exchange(self._server, Request(scope, receive)) as exchange:
            try:
                result = await self._handler(exchange)
                response = result if isinstance(result, Response) else json_response(result)
            except Exception as error:
                response = error_response(exchange.request, error)
            if not isinstance(response, StreamingResponse):
                exchange.close()
            try:
                await response(scope, receive, send)
            except ClientDisconnect:
                response.status_code = _CLIENT_LEFT
        metrics.requests.labels(self._route, exchange.model_name, response.status_code).inc()
        metrics.seconds.labels(self._route, exchange.model_name).observe(time.perf_counter() - began)


def json_response(document: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(pydantic_core.to_json(document), status, headers, "application/json")


def event_stream(exchange: Exchange, documents: AsyncIterator[Any]) -> Response:
    """Server-sent events, as OpenAI's API has them. An error after the first byte can only be another event."""

    async def events() -> AsyncIterator[bytes]:
        try:
            async for document in documents:
                yield b"data: %s\n\n" % pydantic_core.to_json(document)
        except Exception as error:
            yield b"data: %s\n\n" % pydantic_core.to_json(_openai_error(_as_refusal(error)))
        exchange.close()
        yield b"data: [DONE]\n\n"

    return StreamingResponse(events(), headers={"Cache-Control": "no-cache"}, media_type="text/event-stream")


def error_response(request: Request, error: Exception) -> Response:
    refusal = _as_refusal(error)
    document = _openai_error(refusal) if "/v1/" in request.url.path else {"error": refusal.detail}
    return json_response(document, refusal.status_code, refusal.headers)


def _as_refusal(error: Exception) -> HTTPException:
    match error:
        case HTTPException():
            return error
        case pydantic.ValidationError():
            first = error.errors(include_url=False, include_input=False)[0]
            field = ".".join(map(str, first["loc"]))
            return Refusal(400, f"{field or 'the body'}: {first['msg']}", field=str(first["loc"][0]) if field else None)
        case Error():
            return Refusal(400, str(error).encode(errors="backslashreplace").decode())
        case ClientDisconnect():
            return Refusal(_CLIENT_LEFT, "the client has left")
    logging.getLogger("tensorglass").error("a request failed", exc_info=error)
    return Refusal(500, "the server failed; its log has the details")


def _openai_error(refusal: HTTPException) -> dict[str, Any]:
    status = refusal.status_code
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    code, field = getattr(refusal, "code", None) or _CODES.get(status), getattr(refusal, "field", None)
    return {"error": {"message": refusal.detail, "type": kind, "param": field, "code": code}}
