"""Runs a real provider in a child process, which may crash or hang without harm."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorglass.children import child_environment, describe_crash
from tensorglass.targets.target import ProviderError


def ask_child(command: Sequence[str], folder: Path, who: str, seconds: float) -> dict[str, Any]:
    """What the command leaves in `folder` as answer.json, with all that it printed as "log"."""
    try:
        child = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=folder,
            env=child_environment(),
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise ProviderError(f"{who} gave no answer in {seconds:g} s") from None
    log = child.stdout.decode(errors="replace")
    try:
        return {**json.loads((folder / "answer.json").read_bytes()), "log": log}
    except (OSError, ValueError):
        raise ProviderError(f"{who} {describe_crash(child.returncode, log)}") from None
