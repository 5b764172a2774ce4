"""Runs a real provider in a child process, which may crash or hang without harm."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorglass.targets.target import ProviderError


def ask_child(command: Sequence[str], folder: Path, who: str, seconds: float) -> dict[str, Any]:
    """What the command leaves in `folder` as answer.json, with all that it printed as "log"."""
    search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path if entry)
    try:
        child = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=folder,
            env={**os.environ, "PYTHONPATH": search_path, "ORT_DISABLE_TELEMETRY": "1"},
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise ProviderError(f"{who} gave no answer in {seconds:g} s") from None
    log, status = child.stdout.decode(errors="replace"), child.returncode
    try:
        return {**json.loads((folder / "answer.json").read_bytes()), "log": log}
    except (OSError, ValueError):
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        last_line = one_line(log.strip().rpartition("\n")[2])
        raise ProviderError(f"{who} crashed ({cause})" + (last_line and f": {last_line}")) from None


def one_line(text: str) -> str:
    plain = " ".join(re.sub(r"\x1b\[[\d;]*m", "", text).split())
    return "".join(filter(str.isprintable, plain))[:400]
