"""What every command shares."""

import os
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support.command_line import command, tensorglass

from tensorglass.cli import main
from tensorglass.cli.terminal import progress_bar
from tensorglass.version import __version__


def test_help_imports_nothing_heavy():
    log = subprocess.run([sys.executable, "-X", "importtime", *command("--help")[1:]], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in log.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "onnx", "rich", "llvmlite", "huggingface_hub"}


def test_version():
    assert tensorglass("--version").stdout == f"tensorglass {__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run m.onnx --shape x=1,a", "NAME=N,N"),
        ("run m.onnx --dim n=-1", "SYMBOL=N"),
        ("run m.onnx --dim n=1 --dim n=2", "twice"),
        ("run m.onnx -i x.npy", "NAME=F.npy"),
        ("run m.onnx --value x=absent.npy", "absent.npy can't be read"),
        ("run m.onnx --threads 0", "--threads"),
        ("bench m.onnx --vs nothing", "choose from"),
        ("bench m.onnx --baseline absent.json", "absent.json can't be read"),
        ("bench m\x1b[2J.onnx --threads 1", r"error: m\x1b[2J.onnx "),
    ],
)
def test_bad_usage(arguments, message):
    result = CliRunner().invoke(main, arguments.split())
    assert result.exit_code == 2
    assert message in result.output


def test_an_interrupt_is_quiet(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("tensorglass.samples.arrays.load_inputs", interrupt)
    result = CliRunner().invoke(main, ["bench", "m.onnx"])
    assert (result.exit_code, result.output) == (130, "")


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        child = subprocess.run(command("bench", "absent", "--threads=1", "--json"), stdout=pipe, stderr=subprocess.PIPE)
    assert child.returncode == 141
    assert b"BrokenPipe" not in child.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_behind_standard_output_is_an_error():
    with open("/dev/full", "wb") as full:
        child = subprocess.run(command("bench", "absent", "--threads=1", "--json"), stdout=full, stderr=subprocess.PIPE)
    assert child.returncode == 2
    assert b"can't be written" in child.stderr
    assert b"Traceback" not in child.stderr


def test_the_progress_bar_shows_names_as_text_and_only_on_a_terminal(monkeypatch, capsys):
    with progress_bar() as progress:
        assert progress is None
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("tensorglass.cli.terminal._QUIET_SECONDS", 0)
    with progress_bar() as progress:
        progress("[/bold]\x1b]0;", 1, 2)
    captured = capsys.readouterr()
    assert r"[/bold]\x1b]0;" in captured.err
    assert captured.out == ""
