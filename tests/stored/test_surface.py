"""Programs and scripts that were written for an earlier release still work. `make_surface.py` records each one."""

import json
import re
from pathlib import Path

import pytest
from stored.command_surface import EXAMPLES, describe_commands, describe_json, refusal
from stored.compatibility import breaks
from stored.python_surface import describe_python

from tensorglass.cli import main

RELEASES = {path.stem: json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("surface-*.json"))}
each_release = pytest.mark.parametrize("released", RELEASES.values(), ids=RELEASES)


def assert_keeps(old, new):
    found = breaks(old, new)
    assert not found, "\n".join(found)


@each_release
def test_python(released):
    assert_keeps(released["python"], describe_python())


@each_release
def test_commands(released):
    assert_keeps(released["commands"], describe_commands())


@each_release
def test_choices_that_click_does_not_know(released):
    words = {line: re.findall(r"[\w-]+(?:\.[\w-]+)*", refusal(line)) for line in released["choices"]}
    assert_keeps({"choices": released["choices"]}, {"choices": words})


@pytest.mark.parametrize(
    "example", [pytest.param(each, id=each.line, marks=[pytest.mark.slow] * each.slow) for each in EXAMPLES]
)
def test_json_keys(example):
    for package in example.missing:
        pytest.skip(f"{package} is not installed")
    keys = describe_json(example)
    for released in RELEASES.values():
        assert_keeps({"keys": released["json"].get(example.line, {})}, {"keys": keys})


def test_no_recorded_document_goes_unchecked():
    recorded = {line for released in RELEASES.values() for line in released["json"]}
    assert recorded and recorded <= {example.line for example in EXAMPLES}


def test_every_command_that_prints_json_has_an_example():
    printing = {name for name, command in main.commands.items() if any("--json" in p.opts for p in command.params)}
    assert printing == {example.line.split()[0] for example in EXAMPLES}
