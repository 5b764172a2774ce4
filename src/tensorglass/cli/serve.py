"""tensorglass serve"""

from __future__ import annotations

import signal
import socket
from typing import Any

import click

from tensorglass.cli import options
from tensorglass.cli.terminal import progress_bar, warn
from tensorglass.errors import InputError
from tensorglass.extras import require_extra
from tensorglass.serve.limits import Limits
from tensorglass.systems import system

_LIMITS = {
    "max_body_bytes": "A larger request gets 413.",
    "max_tensor_bytes": "For a request's inputs, and for its outputs.",
    "max_tokens": "For a prompt and its answer.",
    "max_audio_seconds": "For a recording.",
    "max_queue": "The requests that a model may have waiting or running. Another gets 429.",
    "max_batch": "The requests that run together.",
}
_limits = options.together(
    *(
        click.option(
            f"--{name.replace('_', '-')}",
            type=click.IntRange(min=1),
            metavar="N",
            help=f"{meaning} The default is {Limits._field_defaults[name]}.",
        )
        for name, meaning in _LIMITS.items()
    )
)


@click.command()
@click.argument("sources", metavar="[NAME=]MODEL...", nargs=-1, required=True)
@click.option("--host", default="127.0.0.1", show_default=True, metavar="H", help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, metavar="N", help="0 is any.")
@click.option("--api-key", envvar="TENSORGLASS_API_KEY", show_envvar=True, metavar="KEY", help="Require this key.")
@click.option("--variant", metavar="NAME", help="Which files of a text model to take: q4 takes model_q4.onnx.")
@_limits
@options.device
@options.threads
def serve(sources: tuple[str, ...], host: str, port: int, **settings: Any) -> None:
    """Serve models over HTTP, with the Open Inference Protocol and OpenAI's API."""
    require_extra("serve", "uvicorn", "serving")
    import uvicorn

    from tensorglass.serve.app import server_app

    with _bound(host, port) as listener:  # first, so that a port that is taken costs no compilation
        with progress_bar() as progress:
            app = server_app(sources, progress=progress, **settings)
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False, ws="none", lifespan="off"))
        # Once it has finished the running requests, uvicorn raises the signal again, which is then no failure.
        signal.signal(signal.SIGTERM, server.handle_exit)
        listener.listen()
        address, port = listener.getsockname()[:2]
        warn(f"serving on http://{f'[{address}]' if ':' in address else address}:{port}")
        server.run([listener])


def _bound(host: str, port: int) -> socket.socket:
    """It does not listen yet, so a client is refused until the models are ready."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        system.prepare_listener(listener)
        listener.bind(address)
    except (OSError, ValueError) as error:
        raise InputError(f"can't listen on {host}, port {port}: {getattr(error, 'strerror', error)}") from None
    return listener
