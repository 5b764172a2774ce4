"""The architecture page shows real output, and names files that exist."""

import re
import shlex
from pathlib import Path

from click.testing import CliRunner

from tensorglass.cli import main
from tensorglass.engine import inspection
from tensorglass.runtime.cpus import cpu_named
from tensorglass.runtime.device import Platform

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")


def test_each_stage_is_as_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(inspection, "_platform", lambda *_: Platform(cpu_named("x86-64-v4"), 2))
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})
    shown = re.findall(r"```console\n\$ tensorglass (.*?)\n(.*?)```", PAGE, re.DOTALL)
    assert len(shown) == len(inspection.STAGES)
    for command, output in shown:
        printed = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False).stdout
        # The numbers of LLVM's values change with any edit of the kernel.
        expected, got = (re.sub(r"%v\d+", "%v", text) for text in (output, printed))
        assert re.fullmatch(".*".join(map(re.escape, expected.split("...\n"))), got, re.DOTALL), command


def test_each_path_exists():
    paths = re.findall(r"`([\w.]+/[\w./]*)`", PAGE)
    assert len(paths) > 50
    assert [
        path for path in paths if not (ROOT / path).exists() and not (ROOT / "src/tensorglass" / path).exists()
    ] == []
