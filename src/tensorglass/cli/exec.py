"""tensorglass exec"""

from __future__ import annotations

import click

import tensorglass as tg


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("script", metavar="SCRIPT.py", type=click.Path(exists=True, dir_okay=False))
@click.argument("args", metavar="[ARG]...", nargs=-1, type=click.UNPROCESSED)
def execute(script: str, args: tuple[str, ...]) -> None:
    """Run a script with tensorglass as onnxruntime.

    All that follows SCRIPT.py is the script's. So are its streams and the exit status.
    """
    from tensorglass.observe.script import run_script, status_of

    tg.replace_onnxruntime()
    click.get_current_context().exit(status_of(run_script(script, args)))
