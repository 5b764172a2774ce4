"""The describers and the comparison, together, pass each kind of addition and catch each kind of break."""

import importlib.util
import sys

import click
import pytest
from stored.command_surface import describe_commands, keys
from stored.compatibility import breaks
from stored.python_surface import Describer, parameters


def signature(text):
    return {"signatures": {"f": parameters(eval(f"lambda {text}: None"))}}


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("a, b=1", "a, b=1, c=2, *, d=3, **rest", None),
        ("a, *, b=1, c=2", "a=0, c=2, *, b=1", None),
        ("a, /, *items, **options", "z, *rest, b=1, **others", None),
        ("a, b=1", "a", "lost b"),
        ("a, b=1", "a, c=1", "lost b"),
        ("a, **options", "a", "lost options"),
        ("a, b=1", "a, c=2, b=1", "b has moved"),
        ("a, *rest", "a, b=1, *rest", "rest has moved"),
        ("a, b=1", "a, *, b=1", "b can't be given by position"),
        ("a", "a, /", "a can't be given by name"),
        ("a, b=1", "a, b", "now requires b"),
        ("a", "a, *, b", "now requires b"),
        ("a, *, b=1", "a, *, b=2", "changed the default of b"),
    ],
)
def test_signatures(old, new, problem):
    assert breaks(signature(old), signature(new)) == ([f"f: {problem}"] if problem else [])


LIBRARY = """
from __future__ import annotations
import dataclasses, enum, typing

class Error(Exception): ...
class ModelError(Error): ...
class ShapeError(ModelError): ...

class Mode(enum.Enum):
    FAST = 1

class _Row(typing.NamedTuple):
    name: str
    time: float

@dataclasses.dataclass
class Result:
    rows: list[_Row]
    @property
    def total(self): ...

class Model:
    def __init__(self, graph):
        self.threads = 1
    def run(self, feeds): ...

class Options:
    def __init__(self, level=0): ...

def load(path): ...
"""


@pytest.fixture
def describe(tmp_path, monkeypatch):
    def describe(source, file):
        (tmp_path / file).write_text(source)
        spec = importlib.util.spec_from_file_location("lib", tmp_path / file)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "lib", module)
        spec.loader.exec_module(module)
        public = {name: item for name, item in vars(module).items() if callable(item) and name[0] != "_"}
        return Describer({"lib": public}, ["Options"]).surface

    return describe


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("def load", "def save(path): ...\ndef load", None),
        ("_Row", "_Line", None),
        ("self, graph", "self, program, device", None),
        ("    rows:", "    device: str\n    rows:", None),
        ("time: float", "time: float\n    calls: int", None),
        ("self.threads = 1", "pass\n    @property\n    def threads(self): ...", None),
        ("class ModelError(Error)", "class Fault(Error): ...\nclass ModelError(Fault)", None),
        ("def load", "def read", "lib: lost load"),
        ("ShapeError(ModelError)", "ShapeError(Error)", "lib.ShapeError: lost lib.ModelError"),
        ("FAST = 1", "FAST = 2", "lib.Mode: lost FAST=1"),
        ("rows:", "lines:", "lib.Result: lost rows"),
        ("    @property\n", "", "lib.Result: lost total"),
        ("time:", "seconds:", "lib.Result.rows: lost time"),
        ("    time:", "    kind: str\n    time:", "lib.Result.rows: no longer starts with name, time"),
        ("self.threads", "self._threads", "lib.Model: lost threads"),
        ("self, feeds", "self, inputs", "lib.Model.run: lost feeds"),
        ("level=0", "level=1", "lib.Options: changed the default of level"),
    ],
)
def test_names_and_classes(describe, old, new, problem):
    assert old in LIBRARY
    found = breaks(describe(LIBRARY, "old.py"), describe(LIBRARY.replace(old, new), "new.py"))
    assert problem in found if problem else not found


def command_line(name="run", **changes):
    usual = {
        "model": click.Argument(["model"]),
        "output": click.Option(["-o", "--output"]),
        "mode": click.Option(["--mode"], type=click.Choice(["a", "b"]), default="a"),
    }
    command = click.Command(name, params=list(filter(None, (usual | changes).values())))
    return describe_commands(click.Group(commands=[command]))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"device": click.Option(["--device"]), "more": click.Argument(["more"], required=False)}, None),
        ({"model": click.Argument(["source"], required=False)}, None),
        ({"mode": click.Option(["-m", "--mode"], type=click.Choice(["c", "b", "a"]), default="a")}, None),
        ({"name": "execute"}, "run: is gone"),
        ({"model": None}, "run argument 1: is gone"),
        ({"more": click.Argument(["more"])}, "run: now requires argument 2"),
        ({"output": click.Option(["--output"])}, "run -o: is gone"),
        ({"output": click.Option(["-o", "--output"], required=True)}, "run: now requires --output"),
        ({"output": click.Option(["-o", "--output"], is_flag=True)}, "run -o: lost text"),
        ({"mode": click.Option(["--mode"], type=click.Choice(["a"]), default="a")}, "run --mode: lost choice=b"),
        (
            {"mode": click.Option(["--mode"], type=click.Choice(["a", "b"]), default="b")},
            "run --mode: lost default='a'",
        ),
    ],
)
def test_commands(changes, problem):
    found = breaks(command_line(), command_line(**changes))
    assert f"tensorglass {problem}" in found if problem else not found


@pytest.mark.parametrize(
    ("new", "problems"),
    [
        ({"rows": [{"name": "b", "time": 1}], "ops": {"Mul": 2}, "device": "cpu"}, []),
        ({"rows": [{"name": "a"}]}, [".: lost ops"]),
        ({"rows": [{"label": "a"}], "ops": {}}, [".rows[]: lost name"]),
        ({"rows": {"name": "a"}, "ops": {}}, [".rows[]: is gone"]),
    ],
)
def test_json_keys(new, problems):
    assert breaks({"keys": keys({"rows": [{"name": "a"}], "ops": {"Add": 1}})}, {"keys": keys(new)}) == problems
