"""Every `sh` and `python` block of the manual runs as it stands, page by page, among files with the names that it uses.

A block with no language is output, or needs a device.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import local_ray
from support.command_line import tensorglass
from support.decoders import WIDTH, decoder, embedder
from support.float_models import cnn, pictures, with_weights
from support.text_models import save_folder

import tensorglass as tg

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text("utf-8"))
]
PAGES.remove(ROOT / "docs/c.md")  # tests/aot builds and runs its program

GIVEN = """
import numpy
import tensorglass as tg
x = numpy.load("x.npy")
batches = [{"x": x}] * 4
"""
MODULE = """
import torch
class Scores(torch.nn.Conv2d):
    def forward(self, x):
        return super().forward(x).mean((2, 3))
torch.manual_seed(0)
module, x = Scores(3, 10, 3), torch.ones(2, 3, 12, 12)
"""
NEEDS = {
    "coreml.md": ["coremltools", "torch"],
    "data.md": ["PIL"],
    "debug.md": ["onnxruntime", "torch"],
    "delegates.md": ["onnxruntime_qnn"],
    "deploy.md": ["ray"],
    "generate.md": ["PIL", "jinja2", "tokenizers"],
    "gpu.md": ["triton"],
    "observe.md": ["PIL", "torch"],
    "place-qnn.md": ["onnxruntime_qnn"],
    "pytorch.md": ["torch"],
    "speed.md": ["onnxruntime", "openvino"],
    "tensorflow.md": ["ai_edge_litert"],
}
EXPORT = 'program = torch.export.export(module.eval(), (x[:1],)); torch.export.save(program, "model.pt2")'
LOG = (
    "CoreMLExecutionProvider::GetCapability, number of partitions supported by CoreML: 1 "
    "number of nodes in the graph: 12 number of nodes supported by CoreML: 9"
)


def save_samples(path):
    path.mkdir()
    for number, feeds in enumerate(pictures(4)):
        np.savez(path / f"{number}.npz", **feeds)


def save_quantized(path):
    tg.quantize_model("model.pt2" if Path("model.pt2").exists() else cnn(), path, data=pictures(4))


def save_photo(path, side=300):
    from PIL import Image

    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)).save(path)


def save_photos(folder):
    for name in ("cat/1.png", "cat/2.png", "dog/1.png", "dog/2.png"):
        save_photo(folder / name)


def save_vision_folder(path):
    encoder = with_weights(
        """encoder (float[1, 3, 4, 4] pixel_values) => (float[1, 8] image_features) {
            flat = Flatten(pixel_values)
            image_features = MatMul(flat, w)
        }""",
        w=np.ones((48, WIDTH)) / 48,
    )
    files = {"model": None, "decoder_model_merged": decoder("merged", True), "embed_tokens": embedder()}
    files = {f"onnx/{name}.onnx": model for name, model in (files | {"vision_encoder": encoder}).items()}
    save_folder(path, files | {"preprocessor_config.json": {"do_resize": True, "size": {"height": 4, "width": 4}}})


def save_tflite(path):
    from support.tflite_models import Op, Subgraph, Tensor, build, fed

    x, y = fed(np.load("x.npy"), name="x"), Tensor()
    path.write_bytes(build(Subgraph([Op("TANH", [x], [y])]), signatures={"serving_default": (0, {"x": x}, {"y": y})}))


FILES = {
    "model.tflite": save_tflite,
    **dict.fromkeys(["model.onnx", "a.onnx", "b.onnx", "resnet.onnx"], lambda path: onnx.save(cnn(), path)),
    **dict.fromkeys(["before.json", "after.json"], lambda path: tg.report(cnn(), path, data=pictures(1))),
    **dict.fromkeys(["photos", "images"], save_photos),
    "samples": save_samples,
    "model.pt2": lambda path: subprocess.run([sys.executable, "-c", MODULE + EXPORT], check=True),
    "int8.onnx": save_quantized,
    "export.py": lambda path: path.write_text(MODULE + EXPORT),
    "predict.py": lambda path: path.write_text("import onnxruntime"),
    "Model.mlpackage": lambda path: tg.convert(cnn(), path),
    "device.log": lambda path: path.write_text(LOG),
    "photo.jpg": save_photo,
    "smollm2": save_folder,
    "fastvlm": save_vision_folder,
}


def run_commands(block):
    for line in re.split(r"\n|&&", block.replace("\\\n", " ")):
        command, _, redirection = line.partition(" > ")
        match shlex.split(command, comments=True):
            case ["tensorglass", *arguments] if "--baseline" in arguments:
                # The verdict depends on the machine's load.
                result = subprocess.run([sys.executable, "-m", "tensorglass", *arguments], capture_output=True)
                assert b"| a.onnx" in result.stdout
            case ["tensorglass", *arguments] if not any(word.startswith("hf:owner/") for word in arguments):
                output = tensorglass(*arguments).stdout
                if redirection:
                    Path(redirection.strip()).write_text(output)
            case [program, *_]:
                assert program in ("tensorglass", "pip", "pytest")


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    for module in NEEDS.get(page.name, ()):
        pytest.importorskip(module)
    monkeypatch.chdir(tmp_path)
    blocks = BLOCK.findall(page.read_text("utf-8"))
    np.save("x.npy", pictures(3)[0]["x"].repeat(3, axis=0))
    words = re.findall(r"[\w.]+", " ".join(code for _, code in blocks))
    for name, save in FILES.items():
        if name in words:
            save(Path(name))

    for language, code in blocks:
        if language == "sh":
            run_commands(code)
    if examples := [code for language, code in blocks if language == "python"]:
        uses_ray = "ray" in words
        preambles = [GIVEN, MODULE * (page.name == "pytorch.md"), (local_ray.START + "start_ray()") * uses_ray]
        Path("examples.py").write_text("\n".join([*preambles, *examples]))
        environment = local_ray.environment(tmp_path) if uses_ray else None
        command = [sys.executable, "examples.py"]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, result.stderr
