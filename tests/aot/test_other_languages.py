"""The manual's programs in Kotlin and in Rust, on this machine."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from support.c_programs import call, need
from support.onnx_graphs import parse

from tensorglass.engine.object_files import compile_object

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="the commands are Linux's")]

KOTLIN_MAIN = """
fun main() {
    val file = java.io.RandomAccessFile("model.weights", "r").channel
    val model = com.example.Model(file.map(java.nio.channels.FileChannel.MapMode.READ_ONLY, 0, file.size()))
    println(model.predict(floatArrayOf(1f, 2f, 3f, 4f)).toList())
    try { model.predict(FloatArray(5)) } catch (error: RuntimeException) { println(error.message) }
    model.close()
}
"""


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compile_object(parse("m (float[batch, 4] x) => (float[batch, 4] y) { y = Add(x, x) }"), "model.o")


def copy_blocks(page, **files):
    """The page's first block in each language."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8")
    for language, name in files.items():
        Path(name).write_text(re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1])


def test_rust():
    need("rustc")
    copy_blocks("c.md", rust="main.rs")
    call(["rustc", "main.rs", *(f"-Clink-arg={word}" for word in ("model.o", "-lm", "-lc"))])
    assert call(["./main"]) == b"[2.0, 4.0, 6.0, 8.0, 10.0, 12.0, 14.0, 16.0]\n"


def test_kotlin():
    need("kotlinc", "javac", "cmake")
    copy_blocks("phones.md", cmake="CMakeLists.txt", c="glue.c", kotlin="Model.kt")
    Path("main.kt").write_text(KOTLIN_MAIN)
    headers = Path(shutil.which("javac")).resolve().parents[1] / "include"
    call(["cmake", ".", f"-DCMAKE_C_FLAGS=-I{headers} -I{headers}/linux"])
    call(["cmake", "--build", "."])
    call(["kotlinc", "Model.kt", "main.kt", "-include-runtime", "-d", "main.jar"])
    doubled, refusal = call(["java", "-Djava.library.path=.", "-jar", "main.jar"]).decode().splitlines()
    assert doubled == "[2.0, 4.0, 6.0, 8.0]" and "needs 16 bytes for its shape, but has 20" in refusal
