"""tensorglass generate"""

from __future__ import annotations

import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from tensorglass.cli import options
from tensorglass.cli.terminal import progress_bar, show_json, warn
from tensorglass.cli.text import figure, milliseconds

if TYPE_CHECKING:
    from tensorglass.generate.generation import Generation

# Control codes, and the marks that reorder a line. Joiners and wide spaces are part of ordinary writing.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_CUT_SHORT = {"max_tokens": "; stopped by --max-tokens", "context": "; stopped by the model's context length"}


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("--prompt", metavar="TEXT", required=True, help="What to answer or continue; - reads standard input.")
@click.option("--system", metavar="TEXT", help="A system message for the chat template.")
@click.option("--image", metavar="F", help="An image, for a model with a vision encoder.")
@click.option("--raw", is_flag=True, help="Continue the prompt as it is, with no chat template.")
@click.option("--max-tokens", type=int, default=256, show_default=True, metavar="N", help="The most tokens to make.")
@click.option("--stop", multiple=True, metavar="TEXT", help="End before this text or special token. May be repeated.")
@click.option("--temperature", type=float, metavar="T", help="0 is greedy. The default is 0, or 1 with top-k or top-p.")
@click.option("--top-k", type=int, metavar="K", help="Sample from the K likeliest tokens.")
@click.option("--top-p", type=float, metavar="P", help="Sample from the likeliest tokens that together reach P.")
@click.option("--seed", type=int, metavar="N", help="Makes sampling repeatable.")
@click.option("--variant", metavar="NAME", help="Which files to take: q4 takes model_q4.onnx.")
@options.device
@options.threads
@options.as_json
def generate(source: str, prompt: str, as_json: bool, **settings: Any) -> None:
    """Stream text from a language model.

    MODEL is a folder or hf:owner/repo, with a tokenizer and a decoder as ONNX or as a checkpoint.
    """
    from tensorglass.generate.text_model import generate_text

    if prompt == "-":
        prompt = sys.stdin.buffer.read().decode("utf-8-sig", errors="surrogateescape")
    with progress_bar() as progress:
        generation = generate_text(source, prompt, progress=progress, **settings)
    with _ending_on_interrupt():
        for piece in generation:
            if not as_json:
                click.echo(_CONTROLS.sub(lambda match: ascii(match[0])[1:-1], piece), nl=False)
    if as_json:
        show_json({"model": source, **generation.to_json()})
    else:
        click.echo(nl=not generation.text.endswith("\n"))
        warn(_summary(generation))


@contextmanager
def _ending_on_interrupt() -> Iterator[None]:
    """Python would notice Ctrl-C only after the native call, which takes seconds for a long prompt or an image."""
    previous = signal.getsignal(signal.SIGINT)
    if previous is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _summary(generation: Generation) -> str:
    first = milliseconds(generation.first_token_seconds or 0)
    line = f"prompt: {generation.prompt_length} tokens; first token: {first} ms"
    if rate := generation.tokens_per_second:
        line += f"; {len(generation.tokens)} tokens at {figure(rate)} tokens/s"
    return line + _CUT_SHORT.get(generation.finish_reason or "", "")
