"""Model files, weight files and stored tensors."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.onnx_graphs import floats, parse
from support.onnx_models import assert_same, make_model, run

from tensorglass.errors import ModelError
from tensorglass.formats.onnx import OnnxModel
from tensorglass.formats.onnx.tensors import TensorLoader
from tensorglass.ir.interpreter import Interpreter

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 90387606\n"
VALID = make_model([helper.make_node("Neg", ["w"], ["y"])], {}, constants={"w": floats(50)}).SerializeToString()


def external(location="w.bin", shape=(2, 3), data_type=TensorProto.FLOAT, **entries):
    tensor = TensorProto(name="w", data_type=data_type, dims=shape, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (LFS_POINTER, "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html></html>", "HTML page"),
        (VALID[:100], "truncated"),
        (b"\x08\x0a", "no graph"),
        (None, "can't be read"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, content, message):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=message):
        OnnxModel(tmp_path / "m.onnx")


def test_a_damaged_file_is_read_or_refused_and_nothing_else():
    content = parse("""g (float[2, 3] x) => (float[2, 3] y) <int64 n = {2}, float[3] w = {1, 2, 3}> {
        y = Loop(n, "", x) <body = b (int64 i, bool c, a) => (c, r) { m = Mul(a, w)  [s] r = Softmax<axis = 1>(m) }>
    }""").SerializeToString()
    for position in range(len(content)):
        for damage in (0, 0xFF, content[position] ^ 1, content[position] + 2 & 0xFF):
            try:
                source = OnnxModel(content[:position] + bytes([damage]) + content[position + 1 :])
                source.op_counts()
                source.read({}, {spec.name: floats(2, 3) for spec in source.signature().inputs})
            except ModelError:
                pass


def test_external_data_serves_initializers_constants_and_subgraphs(tmp_path):
    model = parse("""g (bool p) => (y) <float[2] a = {0, 0}> {
        b = Constant<value = float[2] {0, 0}>()
        y = If(p) <then_branch = t () => (u) <float[2] c = {0, 0}> { u = Concat<axis = 0>(a, b, c) },
                   else_branch = e () => (v) { v = Neg(a) }> }""")
    constant, branch = (node.attribute[0] for node in model.graph.node)
    for index, tensor in enumerate([model.graph.initializer[0], constant.t, branch.g.initializer[0]]):
        name = tensor.name
        tensor.CopyFrom(external("data/w.bin", [2], offset=1 + 8 * index, length=8))
        tensor.name = name
    (tmp_path / "model/data").mkdir(parents=True)
    (tmp_path / "blob").write_bytes(b"\0" + floats(6).tobytes())
    (tmp_path / "model/data/w.bin").symlink_to("../../blob")
    (tmp_path / "model/m.onnx").write_bytes(model.SerializeToString())
    assert_same(run(tmp_path / "model/m.onnx", {"p": np.array(True)}), [floats(6)])
    with pytest.raises(ModelError, match="pass the model's path"):
        run(model, {"p": np.array(True)})


def test_a_file_past_2_gb_is_mapped(tmp_path):
    with open(tmp_path / "w.bin", "wb") as file:
        file.seek(2**32)
        file.write(floats(2).tobytes())
    loader = TensorLoader(tmp_path)
    data = loader.load(external(shape=[2**30 + 2]))
    assert np.may_share_memory(data, loader.folder.files[tmp_path / "w.bin"])
    assert_same([data[-2:], loader.load(external(shape=[2], offset=2**32))], [floats(2)] * 2)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (external("gone.bin"), "'gone.bin' is missing"),
        (external("empty.bin"), "too short"),
        (external("pointer.bin"), "Git LFS pointer"),
        (external("."), "Not a regular file"),
        (external(""), "does not name one"),
        (external(offset=4), "too short: it has 24 bytes, and 28 are needed"),
        (external(offset=-4), "not a number of bytes"),
        (external(length=20), "takes 24 bytes, but it has 20"),
        *(
            (external(path), "inside the model's folder")
            for path in ("../w.bin", "a/../../w.bin", "/w.bin", "..\\w.bin", "C:\\w.bin")
        ),
        (TensorProto(name="w", data_type=1, dims=[2**40], raw_data=b"1234"), "but it has 4"),
        (TensorProto(name="w", data_type=1, dims=[2**40], float_data=[1]), "but it has 1"),
        (TensorProto(name="w", data_type=22, dims=[2**40], int32_data=[1]), "but it has 1"),
        (TensorProto(name="w", data_type=1, dims=[2**40, 2**40, 0]), "size limit"),
        (TensorProto(name="w", data_type=1, dims=[-1], float_data=[1]), "negative"),
        (TensorProto(name="w", data_type=1, dims=[1] * 70, float_data=[1]), "32 axes"),
        (TensorProto(name="w", data_type=8, dims=[2**40], string_data=[b"a"]), "but it has 1"),
    ],
)
def test_a_bad_tensor_is_refused_by_cause(tmp_path, tensor, message):
    for name, content in {"w.bin": bytes(24), "empty.bin": b"", "pointer.bin": LFS_POINTER}.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=f"the tensor 'w': .*{message}"):
        TensorLoader(tmp_path).load(tensor)


@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "uint2", "float4_e2m1fn", "float6_e2m3fn", "bfloat16"])
@pytest.mark.parametrize("shape", [(), (0,), (3, 5)])
def test_narrow_types_in_every_form_of_storage(tmp_path, name, shape):
    data = np.asarray(np.round(3 * floats(*shape))).astype(np.int8).astype(getattr(ml_dtypes, name))
    raw = numpy_helper.from_array(data)
    (tmp_path / "w.bin").write_bytes(raw.raw_data)
    in_fields = helper.make_tensor("w", raw.data_type, shape, data.ravel())
    for tensor in (raw, in_fields, external(shape=shape, data_type=raw.data_type)):
        loaded = TensorLoader(tmp_path).load(tensor)
        assert loaded.dtype == data.dtype
        assert_same([loaded.astype(np.float32)], [data.astype(np.float32)])


def sparse(indices, shape=(2, 3)):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    return onnx.SparseTensorProto(values=values, indices=numpy_helper.from_array(np.array(indices)), dims=shape)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    model = make_model([helper.make_node("Identity", ["w"], ["y"])], {})
    model.graph.sparse_initializer.append(sparse(indices))
    assert_same(run(model, {}), [np.float32([[0, 5, 0], [0, 0, 7]])])


@pytest.mark.parametrize(
    ("tensor", "message"), [(sparse([1, 6]), "outside"), (sparse([1]), "match"), (sparse([0, 1], [2**40]), "limit")]
)
def test_a_bad_sparse_tensor(tensor, message):
    with pytest.raises(ModelError, match=message):
        TensorLoader(None).load(tensor)


def test_weight_files_may_outnumber_the_files_that_can_be_open(tmp_path):
    resource = pytest.importorskip("resource")
    weights = {f"w{i}": np.float32([i, 1]) for i in range(300)}
    model = make_model([helper.make_node("Sum", list(weights), ["y"])], {}, constants=weights)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    source, limits = OnnxModel(tmp_path / "m.onnx"), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        graph = source.read({}, {})
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(source.external_files) == 300
    assert_same([Interpreter().run(graph, {})["y"]], [sum(weights.values())])
