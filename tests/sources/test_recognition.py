import gzip
import io
import json
import pickle
import struct
import zipfile

import numpy as np
import pytest
from support.command_line import save_dense_model, tensorglass

import tensorglass as tg
from tensorglass.sources.recognition import format_of

MIL = """program(1.0)
{
    func main<ios16>(tensor<fp32, [2]> x) {
        tensor<fp32, [2]> y = relu(x = x)[name = tensor<string, []>("y")];
    } -> (y);
}
"""


def zipped(*names):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "")
    return file.getvalue()


def safetensors():
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(4)


UNREAD = [
    (b"GGUF\3\0\0\0" + bytes(16), "a GGUF file.*hf:owner/repo"),
    (b"\x14\0\0\0ORTM" + bytes(16), r"\.ort format.*\.onnx"),
    (b"\x1c\0\0\0ET12" + bytes(16), "ExecuTorch.*torch.export.save"),
    (b"ftrt" + bytes(16), "TensorRT"),
    (b'<?xml version="1.0"?>\n<net name="m" version="11">', "OpenVINO IR"),
    (safetensors(), "safetensors.*config.json"),
    (pickle.dumps({"w": [1.0]}), "a pickle, which we never open"),
    (zipped("m/data.pkl", "m/data/0"), "PyTorch checkpoint"),
    (zipped("m/data.pkl", "m/constants.pkl"), "TorchScript"),
    (zipped("x.npy"), "NumPy arrays"),
    (zipped("hand.tflite"), "zip archive; unpack"),
    (gzip.compress(b"model", mtime=0), "gzip"),
    (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    (b"<!DOCTYPE html>", "HTML page"),
]


@pytest.mark.parametrize(("content", "message"), UNREAD, ids=[message for _, message in UNREAD])
def test_what_we_do_not_read_is_named_whatever_the_file_is_called(content, message, tmp_path):
    for name in ("m", "m.onnx"):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(tg.ModelError, match=f"{name}: it is .*{message}"):
            tg.compile(tmp_path / name)
    with pytest.raises(tg.ModelError, match=message):
        tg.compile(content)


def test_the_weights_of_an_openvino_model(tmp_path):
    (tmp_path / "m.xml").write_text("<net >")
    (tmp_path / "m.bin").write_bytes(bytes(64))
    assert "OpenVINO" in tensorglass("run", tmp_path / "m.bin", status=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_mil_text_in_any_file(encoding, tmp_path):
    (tmp_path / "m.txt").write_text(MIL, encoding)
    for source in (tmp_path / "m.txt", f"{tmp_path}/m.txt#main", MIL.encode(encoding)):
        assert tg.compile(source).run({"x": np.array([-1, 2], np.float32)})["y"].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("content", "format"),
    [
        (b"\x1c\0\0\0TFL3" + bytes(16) + zipped("labels.txt"), "tflite"),
        (zipped("m/archive_format", "m/models/model.json"), "torch"),
        (b"\x08\x07\x12\x00\xb2\x1f\x00", "coreml"),
        (b"\x08\x07\x12\x04ORTM\x3a\x00", "onnx"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_content_counts_for_more_than_the_name(content, format, tmp_path):
    (tmp_path / "m.tglass").write_bytes(content)
    assert format_of(content) == format_of(tmp_path / "m.tglass") == format


def test_a_misnamed_model_runs(tmp_path):
    save_dense_model(tmp_path / "m.onnx")
    tensorglass("run", (tmp_path / "m.onnx").rename(tmp_path / "m.tflite"))
