"""The package's front door, which needs none of its extra until it is called."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tensorglass.errors import InputError
from tensorglass.extras import require_extra
from tensorglass.progress import Progress
from tensorglass.serve.limits import Limits

if TYPE_CHECKING:
    from starlette.applications import Starlette


def server_app(
    models: Sequence[str | os.PathLike[str]] | Mapping[str, str | os.PathLike[str]],
    *,
    api_key: str | None = None,
    variant: str | None = None,
    threads: int | None = None,
    device: str = "cpu",
    math: str | None = None,
    progress: Progress | None = None,
    **limits: int | None,
) -> Starlette:
    """An ASGI application that serves these models. It is returned once they are compiled and warm.

    The `limits` are max_body_bytes, max_tensor_bytes, max_tokens, max_audio_seconds, max_queue and max_batch.
    """
    for module in ("starlette", "pydantic", "prometheus_client", "python_multipart"):
        require_extra("serve", module, "serving")
    from tensorglass.serve.endpoints import Server
    from tensorglass.serve.metrics import Metrics
    from tensorglass.serve.models import Served, by_name
    from tensorglass.serve.routes import application

    given = {name: limit for name, limit in limits.items() if limit is not None}
    for name, limit in given.items():
        if name not in Limits._fields or not isinstance(limit, int) or limit < 1:
            raise InputError(f"{name} is {limit!r}; the limits, {', '.join(Limits._fields)}, are whole numbers from 1")
    if api_key is not None and not (isinstance(api_key, str) and api_key.strip() and api_key.isprintable()):
        raise InputError("the API key must be a text that is not empty")
    options = {"variant": variant, "threads": threads, "device": device, "math": math, "progress": progress}
    chosen, metrics = Limits(**given), Metrics()
    served = {name: Served(name, source, options, chosen, metrics) for name, source in by_name(models).items()}
    return application(Server(served, chosen, metrics, api_key))
