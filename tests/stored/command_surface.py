"""Describes what shell scripts may rely on: commands, their arguments and flags, and the keys of their JSON."""

import contextlib
import importlib.util
import json
import re
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import onnx
from click.testing import CliRunner
from support.command_line import X, save_dense_model
from support.onnx_graphs import parse
from support.text_models import save_folder

from tensorglass.cli import main


class Example(NamedTuple):
    line: str
    needs: tuple[str, ...] = ()
    slow: bool = False

    @property
    def missing(self):
        return [package for package in self.needs if importlib.util.find_spec(package) is None]


# Between them, they fill every part of each document that may be null or empty.
EXAMPLES = [
    Example("run dense.onnx --threads 1"),
    Example("run dense.onnx --delegate qnn --dim batch=3 --threads 1", ("onnxruntime_qnn",), slow=True),
    Example("inspect dense.onnx"),
    Example("bench dense.onnx absent.onnx --profile --baseline base.json --rounds 1 --threads 1", slow=True),
    Example("bench dense.onnx --vs onnxruntime --rounds 1 --threads 1", ("onnxruntime",), slow=True),
    Example("verify square.onnx --against double.onnx --threads 1"),
    Example("verify square.onnx --precision fp16 -i x=large.npy --threads 1"),
    Example("verify unrunnable.onnx --engine onnxruntime --threads 1", ("onnxruntime",), slow=True),
    Example("report dense.onnx --quantize --data samples --threads 1"),
    Example("quantize dense.onnx -o out.onnx --data samples --threads 1"),
    Example("optimize dense.onnx -o out.onnx --data samples --max-error 0.1 --goal size --threads 1", slow=True),
    Example("place mixed.onnx --target coreml --no-confirm --log ort.log"),
    Example("place --log ort.log"),
    Example("place mixed.onnx --target coreml --no-confirm --fix -o out.onnx"),
    Example("place dense.onnx --target qnn --dim batch=3 --context-binary out.bin", ("onnxruntime_qnn",), slow=True),
    Example("convert dense.onnx -o out.onnx"),
    Example("compile dense.onnx -o out.tglass --threads 1"),
    Example("compile square.onnx -o out.o --threads 1"),
    Example("doctor", slow=True),
    Example("generate decoder --prompt hi --max-tokens 2 --threads 1", ("tokenizers", "jinja2"), slow=True),
]
# The keys of these are names from the model, the passes or a vendor.
KEYED_BY_DATA = (
    *(".ops", ".source_ops", ".op_types", ".renamed", ".shapes", ".nominal_sizes"),
    *(".fired", ".declined", ".changes", ".facts", ".context_binary.ddr", ".versions"),
)
# click takes any text for the last flag of each. Its choices are those that the refusal of a wrong one lists.
OPEN_FLAGS = [
    "run dense.onnx --delegate",
    "inspect dense.onnx --stage",
    "bench dense.onnx --vs",
    "bench dense.onnx --engine",
    "verify dense.onnx --engine",
    "verify dense.onnx --precision",
    "report dense.onnx --target",
    "place dense.onnx --target",
    "place dense.onnx --target coreml --model-format",
    "place dense.onnx --target qnn --soc",
    "convert dense.onnx -o out.mil --precision",
    "compile dense.onnx -o out.tglass --cpu",
    "compile square.onnx -o out.o --system",
]
GRAPHS = {
    "square": "g (float[2] x) => (float[2] y) { y = Mul(x, x) }",
    "double": "g (float[2] x) => (float[2] y) { y = Add(x, x) }",
    # It is valid, but ONNX Runtime has no kernel for it.
    "unrunnable": "g (double[2] x) => (double[2] y) { a = Neg(x)  y = Asinh(a) }",
    "mixed": "g (float[2, 2] x) => (float[2, 2] y) { a = Relu(x)  y = Hardmax(a) }",
}
LOG = (
    "CoreMLExecutionProvider::GetCapability, number of partitions supported by CoreML: 1 "
    "number of nodes in the graph: 2 number of nodes supported by CoreML: 1\n"
)


def describe_commands(command=main, parent=None):
    """An argument is known by its place, and a flag by each of its spellings."""
    name = command.name if parent else "tensorglass"
    context = click.Context(command, parent, name, **command.context_settings)
    path = f"{parent.info_name} {name}" if parent else name
    surface = {"parameters": {}, "required": {path: []}}
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    for parameter in command.get_params(context):
        if parameter in arguments:
            names = [f"argument {arguments.index(parameter) + 1}"]
        else:
            names = sorted(parameter.opts + parameter.secondary_opts)
        surface["parameters"] |= {f"{path} {spelling}": traits(parameter, spelling) for spelling in names}
        if parameter.required:
            surface["required"][path].append(names)
    for inner in getattr(command, "commands", {}).values():
        for section, entries in describe_commands(inner, context).items():
            surface[section] |= entries
    return surface


def traits(parameter, spelling):
    """Each is a promise, so a later release may have more of them."""
    info = parameter.to_info_dict()
    kind = info["type"]
    if parameter.secondary_opts:
        return ["on" if spelling in parameter.opts else "off", f"default={info['default']}"]
    if info.get("is_flag"):
        return ["flag", f"default={bool(info['default'])}"]
    found = [f"choice={choice}" for choice in kind.get("choices", ())] or [kind["name"]]
    found += [f"{bound}={kind.get(bound)}" for bound in ("min", "max") if bound in kind]
    if info["multiple"] or info["nargs"] == -1:
        found.append("repeatable")
    return found if parameter.required else [*found, f"default={info['default']!r}"]


def refusal(line):
    result = invoke(f"{line} ?")
    assert result.exit_code == 2, result.output
    return result.output


def listed_choices(message):
    listing = re.search(r"(?:choose from|are|must be) (.*?)(?:, not |, or your own|$)", message, re.MULTILINE)[1]
    return [item.split()[0] for item in re.split(r", | or | and ", listing)]


def describe_json(example):
    result = invoke(f"{example.line} --json")
    assert "{" in result.stdout, result.output
    return keys(json.loads(result.stdout))


def invoke(line):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_inputs(line.split())
        return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def keys(document):
    """The keys of each object, by its path as jq writes it. Those of a list's items are pooled."""
    found = defaultdict(set)

    def visit(item, path):
        if isinstance(item, list):
            for element in item:
                visit(element, f"{path}[]")
        elif isinstance(item, dict) and not path.endswith(KEYED_BY_DATA):
            found[path or "."].update(item)
            for key, value in item.items():
                visit(value, f"{path}.{key}")

    visit(document, "")
    return {path: sorted(names) for path, names in found.items()}


def write_inputs(words):
    save_dense_model("dense.onnx")
    for name, text in GRAPHS.items():
        onnx.save(parse(text), f"{name}.onnx")
    np.save("large.npy", np.float32([1000, 2000]))
    Path("samples").mkdir()
    for number in range(4):
        np.savez(f"samples/{number}.npz", x=X + number)
    Path("ort.log").write_text(LOG)
    shutil.copy(Path(__file__).with_name("baseline-v1.json"), "base.json")
    if "decoder" in words:
        save_folder(Path("decoder"))
