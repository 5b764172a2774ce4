import json
import os
import struct

import numpy as np
import pytest
from support.onnx_graphs import parse

import tensorglass as tg
from tensorglass.backends.cpu.isa import INSTRUCTION_SETS
from tensorglass.engine.object_files import compile_object
from tensorglass.runtime.cpus import cpu_named, object_target
from tensorglass.runtime.host import this_cpu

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
    ],
)
def test_processors_by_name(name, isa, system):
    assert (cpu_named(name).instruction_set, object_target(name, None)[1]) == (isa, system)


def test_every_instruction_set_and_the_host_have_a_name():
    assert [cpu_named(name).instruction_set for name in INSTRUCTION_SETS] == list(INSTRUCTION_SETS)
    assert cpu_named("native") == cpu_named("host") == this_cpu()


def test_an_unknown_processor_lists_the_known(tmp_path):
    with pytest.raises(tg.InputError, match=r"'pentium'.*haswell.*apple-m1"):
        compile_object(NEGATE, tmp_path / "m.o", cpu="pentium")


@pytest.mark.parametrize(
    ("cpu", "at", "expected"),
    [
        ("haswell", 16, struct.pack("<HH", 1, 62)),
        ("arm64", 16, struct.pack("<HH", 1, 183)),
        ("apple-m1", 0, struct.pack("<IIII", 0xFEEDFACF, 0x0100000C, 0, 1)),
    ],
)
def test_it_is_a_relocatable_object_for_that_machine(tmp_path, cpu, at, expected):
    written = compile_object(NEGATE, tmp_path / "3 little-pigs.o", cpu=cpu, dims={"n": 5})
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
