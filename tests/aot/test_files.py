import json
import os
import struct

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from support.onnx_graphs import parse

import tensorglass as tg
from tensorglass.backends.cpu.isa import INSTRUCTION_SETS
from tensorglass.cli import main
from tensorglass.engine.object_files import compile_object
from tensorglass.runtime.cpus import cpu_named, object_target
from tensorglass.runtime.host import this_cpu
from tensorglass.systems import system as this_system

NEGATE = parse("m (float[n, 4] x) => (float[n, 4] y) { y = Neg(x) }")


@pytest.mark.parametrize(
    ("name", "isa", "system"),
    [
        ("x86-64-v2", "sse4", "linux"),
        ("X86_64_V3", "avx2", "linux"),
        ("skylake-avx512", "avx512", "linux"),
        ("cascadelake", "avx512_vnni", "linux"),
        ("znver4", "avx512_bf16", "linux"),
        ("sapphirerapids", "amx", "linux"),
        ("neoverse-v2", "neon_i8mm", "linux"),
        ("cortex-a72", "neon", "linux"),
        ("neoverse-n1", "neon_dot", "linux"),
        ("apple-m2", "neon_fp16", "macos"),
        ("apple-a12", "neon", "ios"),
        ("Apple-A15", "neon_fp16", "ios"),
        ("snapdragon-888", "neon_dot", "android"),
        ("snapdragon_8_gen_2", "neon_i8mm", "android"),
    ],
)
def test_processors_by_name(monkeypatch, name, isa, system):
    monkeypatch.setattr(this_system, "name", "linux")
    cpu, found = object_target(name, None)
    assert (cpu.instruction_set, found) == (isa, system)


@pytest.mark.parametrize(
    ("here", "cpu", "system", "expected"),
    [
        ("linux", None, "android", ("neon", "android")),
        ("linux", None, "iOS", ("neon", "ios")),
        ("linux", None, "windows", ("avx2", "windows")),
        ("linux", "x86-64-v2", "android", ("sse4", "android")),
        ("linux", "sapphirerapids", "windows", ("avx512_bf16", "windows")),
        ("windows", "haswell", None, ("avx2", "windows")),
        ("windows", "cortex-a76", None, ("neon_dot", "linux")),
        ("macos", None, "linux", ("avx2", "linux")),
    ],
)
def test_a_system_and_a_processor_imply_each_other(monkeypatch, here, cpu, system, expected):
    monkeypatch.setattr(this_system, "name", here)
    processor, found = object_target(cpu, system)
    assert (processor.instruction_set, found) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o m.o --system beos", "no system named 'beos'; choose from linux, macos"),
        ("-o m.o --system ios --cpu haswell", "ios is not supported on haswell"),
        ("-o m.obj --system windows --cpu cortex-a76", "windows is not supported on cortex-a76"),
        ("-o m.tglass --system windows", "an artefact runs on every system"),
    ],
)
def test_a_wrong_system_is_refused(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    onnx.save(NEGATE, "m.onnx")
    result = CliRunner().invoke(main, ["compile", "m.onnx", *options.split()])
    assert (result.exit_code, os.listdir()) == (2, ["m.onnx"]) and message in result.stderr


def test_every_instruction_set_and_the_host_have_a_name():
    assert [cpu_named(name).instruction_set for name in INSTRUCTION_SETS] == list(INSTRUCTION_SETS)
    assert cpu_named("native") == cpu_named("host") == this_cpu()


def test_an_unknown_processor_lists_the_known(tmp_path):
    with pytest.raises(tg.InputError, match=r"'pentium'.*haswell.*apple-m1"):
        compile_object(NEGATE, tmp_path / "m.o", cpu="pentium")


@pytest.mark.parametrize(
    ("cpu", "system", "at", "expected"),
    [
        ("haswell", "windows", 0, struct.pack("<H", 0x8664)),
        ("haswell", "linux", 16, struct.pack("<HH", 1, 62)),
        ("arm64", None, 16, struct.pack("<HH", 1, 183)),
        ("apple-m1", None, 0, struct.pack("<IIII", 0xFEEDFACF, 0x0100000C, 0, 1)),
    ],
)
def test_it_is_a_relocatable_object_for_that_machine(tmp_path, cpu, system, at, expected):
    written = compile_object(NEGATE, tmp_path / "3 little-pigs.o", cpu=cpu, system=system, dims={"n": 5})
    assert written.files[0].read_bytes()[at:].startswith(expected)
    assert sorted(os.listdir(tmp_path)) == [f"3 little-pigs.{suffix}" for suffix in ("h", "o", "weights")]
    described = json.loads(json.dumps(written.to_json()))
    assert described["prefix"] == "tg_3_little_pigs"
    assert described["outputs"] == [{"name": "y", "dtype": "float32", "shape": [5, 4]}]
    assert "x: float32[5, 4], as float" in written.files[2].read_text()


def test_a_numpy_step_is_refused_by_its_operator(tmp_path):
    model = parse("m (float[6] s) => (float[k] y) { t = Abs(s) [pick] y = Unique(t) }")
    with pytest.raises(tg.UnsupportedError, match="hold Unique, which runs in NumPy, at 'pick';"):
        compile_object(model, tmp_path / "m.o")
    assert not os.listdir(tmp_path)


def test_an_input_that_decides_structure_must_be_pinned(tmp_path):
    model = parse("m (float[2, 3] x, int64[1] axes) => (float[k] y) { y = ReduceSum<keepdims = 0>(x, axes) }")
    with pytest.raises(tg.ModelError, match="'axes'; pin it"):
        compile_object(model, tmp_path / "m.o")
    assert compile_object(model, tmp_path / "m.o", values={"axes": np.array([0])}).outputs[0].shape == (3,)


def test_no_file_changes_unless_all_can(tmp_path):
    (tmp_path / "m.o").write_bytes(b"old")
    (tmp_path / "m.h").mkdir()
    with pytest.raises(tg.InputError, match=r"m\.h can't be written"):
        compile_object(NEGATE, tmp_path / "m.o")
    assert (sorted(os.listdir(tmp_path)), (tmp_path / "m.o").read_bytes()) == (["m.h", "m.o"], b"old")


@pytest.mark.parametrize("name", ["m.h", "m.weights"])
def test_a_file_of_the_users_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(tg.InputError, match="not written by tensorglass"):
        compile_object(NEGATE, tmp_path / "m.o")
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(("name", "message"), [("m.h", r"end in \.o"), ("absent/m.o", "no folder")])
def test_bad_outputs(tmp_path, name, message):
    with pytest.raises(tg.InputError, match=message):
        compile_object(NEGATE, tmp_path / name)
