"""How objects and headers fit into other people's builds."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from support import float_models
from support.c_programs import STRICT, CProgram, call, link, need, toolchain
from support.onnx_graphs import parse
from support.onnx_models import make_model

from tensorglass.backends.cpu.isa import INSTRUCTION_SETS
from tensorglass.backends.cpu.llvm import codegen
from tensorglass.backends.cpu.llvm.function import Function
from tensorglass.backends.cpu.llvm.linker import Image
from tensorglass.backends.cpu.llvm.values import Pointer
from tensorglass.engine.object_files import compile_object
from tensorglass.ir.dtypes import DType

DOUBLE = parse("m (float[batch, 4] x) => (float[batch, 4] y) { y = Add(x, x) }")

# Each thread has its own two models, and feeds every output straight back in.
TWO_MODELS = r"""
#include <pthread.h>
#include <stdio.h>
#include "a.h"
#include "b.h"

static char weights[1 << 16];
static size_t weights_bytes;

static void *work(void *place) {
    float *x = (float *)place;
    tg_a_model *a;
    tg_b_model *b;
    tg_a_tensor doubled = {x, 16, 2, {1, 4}};
    if (tg_a_create(&a, "a.weights", 2) || tg_b_create_from_memory(&b, weights, weights_bytes, 3)) return NULL;
    for (int i = 0; i < 10; i++) if (tg_a_run(a, &doubled, &doubled)) return NULL;
    tg_b_tensor turned = {doubled.data, 16, 1, {4}};
    for (int i = 0; i < 5; i++) if (tg_b_run(b, &turned, &turned)) return NULL;
    for (int i = 0; i < 4; i++) x[i] = ((const float *)turned.data)[i];
    tg_a_destroy(a);
    tg_b_destroy(b);
    tg_b_destroy(NULL);
    return NULL;
}

int main(void) {
    FILE *file = fopen("b.weights", "rb");
    weights_bytes = fread(weights, 1, sizeof weights, file);
    fclose(file);
    float x[2][4] = {{1, 2, 3, 4}, {5, 6, 7, 8}};
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, work, x[i]);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < 8; i++) printf("%g\n", x[i / 4][i % 4]);
    return 0;
}
"""

LOADER = r"""
#define _DEFAULT_SOURCE
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

int main(void) {
    char *code = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    double (*import)(double) = cbrt, numbers[2] = {27, 5};
    void (*entry)(double *);
    char *start = code + ENTRY;
    if (!fread(code, 1, 1 << 20, stdin)) return 1;
    memcpy(code + IMPORT, &import, 8);
    memcpy(&entry, &start, 8);
    mprotect(code, 1 << 20, PROT_READ | PROT_EXEC);
    entry(numbers);
    printf("%g %g", numbers[0], numbers[1]);
    return 0;
}
"""


def test_the_manuals_example(tmp_path):
    (source,) = re.findall(r"```c\n(.*?)```", (Path(__file__).parents[2] / "docs/c.md").read_text(), re.DOTALL)
    compile_object(DOUBLE, tmp_path / "model.o")
    printed = call(link(tmp_path, source, ["model.o"]), cwd=tmp_path)
    assert list(map(float, printed.split())) == [2, 4, 6, 8, 10, 12, 14, 16]


def test_a_models_text_stays_text(tmp_path):
    odd = '*/ #error "%s%n\\00 ??/\n\x1b[0m é /*\\'
    feeds = {odd: np.float32([1, 2]), "a.b": np.array([0]), "a-b": np.array([1])}
    nodes = [helper.make_node("Add", ["a.b", "a-b"], ["i"]), helper.make_node("Gather", [odd, "i"], ["*/"], odd)]
    program = CProgram(make_model(nodes, feeds, ["*/"], shapes={odd: [odd]}), tmp_path)
    good, bad = program.run_each([feeds, {**feeds, "a.b": np.array([7])}])
    assert good["*/"].tolist() == [2]
    assert f"Gather node {odd!r}: index 8" in str(bad)
    assert program.written.files[2].read_text().isascii()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF")
@pytest.mark.parametrize("cpu", ["host", "aarch64"])
def test_two_models_in_a_shared_library_and_in_a_program(tmp_path, cpu):
    (compiler, *_), _ = toolchain(cpu)
    need("readelf", "c++")
    roll = parse("m (float[4] x) => (float[4] y) <int64[4] i = {3, 0, 1, 2}> { y = Gather(x, i) }")
    compile_object(DOUBLE, tmp_path / "a.o", cpu=cpu)
    compile_object(roll, tmp_path / "b.o", cpu=cpu)
    strict = "-Wl,-z,text,-z,defs,--fatal-warnings"
    call([compiler, "-shared", "a.o", "b.o", "-o", "both.so", strict, "-lm", "-pthread"], cwd=tmp_path)
    listing = call(["readelf", "-W", "-l", "-d", "--dyn-syms", tmp_path / "both.so"]).decode()
    assert "TEXTREL" not in listing and re.search(r"GNU_STACK.* RW ", listing)
    functions = ("create", "create_from_memory", "run", "output_shapes", "error", "destroy")
    assert set(re.findall(r"tg_\w+", listing)) == {f"tg_{name}_{f}" for name in "ab" for f in functions}

    commands = [link(tmp_path, TWO_MODELS, ["a.o", "b.o"], cpu)]
    if cpu == "host":
        call(["c++", *STRICT, "-fPIE", "-pie", "-xc++", "main.c", "-xnone", "a.o", "b.o", "-pthread"], cwd=tmp_path)
        call(["cc", "main.c", "./both.so", "-o", "shared", "-pthread"], cwd=tmp_path)
        commands += [["./a.out"], ["./shared"]]
    for command in commands:
        assert list(map(float, call(command, cwd=tmp_path).split())) == [1024 * n for n in (4, 1, 2, 3, 8, 5, 6, 7)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cpu", "system", "version"),
    [("apple-m4", "macos", "11.0"), ("apple-a15", "ios", "13.0"), (None, "ios-simulator", "14.0")],
)
def test_mach_o_links_and_needs_only_what_apple_has(tmp_path, cpu, system, version):
    need("llvm-nm", "llvm-objdump")
    compile_object(float_models.cnn(), tmp_path / "m.o", cpu=cpu, system=system)
    needed = set(call(["llvm-nm", "-u", "-j", tmp_path / "m.o"]).decode().split())
    posix = """__error arc4random_buf calloc close free getpagesize lseek malloc memcmp memcpy memset mmap munmap open
        pthread_cond_destroy pthread_cond_init pthread_cond_signal pthread_cond_wait pthread_create pthread_join
        pthread_mutex_destroy pthread_mutex_init pthread_mutex_lock pthread_mutex_unlock posix_memalign
        snprintf strerror strlen swtch sysconf sysctlbyname"""
    headers = call(["llvm-objdump", "--macho", "--private-headers", tmp_path / "m.o"]).decode()
    assert re.search(rf"LC_BUILD_VERSION.*platform {system.replace('-', '')}\n.*minos {version}\n", headers, re.DOTALL)
    assert needed == {f"_{name}" for name in posix.split()}
    assert not re.search(r"\b[xw]18\b", call(["llvm-objdump", "-d", tmp_path / "m.o"]).decode())
    linker = next(filter(shutil.which, (f"ld64.lld-{release}" for release in range(30, 13, -1))), "ld64.lld")
    need(linker)
    options = ["-arch", "arm64", "-platform_version", system, version, version, "-undefined", "dynamic_lookup"]
    call([linker, *options, "-dylib", "-dead_strip", "-fatal_warnings", "m.o", "-o", "m.dylib"], cwd=tmp_path)
    listing = call(["llvm-nm", tmp_path / "m.dylib"]).decode()
    places = {name: int(address, 16) for address, name in re.findall(r"(\w+) [Tts] _tg_m_(\w+)", listing)}
    # A library's first segment starts at the start of its file, so an address is a position.
    words = np.fromfile(tmp_path / "m.dylib", np.int32)
    kernels = {address - places["tables"] for name, address in places.items() if name.startswith("kernel")}
    assert "run" in places and kernels and kernels <= set(words[places["tables"] // 4 :].tolist())


@pytest.mark.slow
def test_our_own_linker_relocates_arm_code(tmp_path):
    """Python loads kernels through it, on Arm too. The images cross a page, and have constants and an import."""
    f = Function("ptr %numbers")
    numbers = Pointer(f, "%numbers", DType.F64)
    numbers.store(f.call("cbrt", [numbers.load()], DType.F64) * 1.2345)
    numbers.store(numbers.load(2) + f.vector([0.125, 0.7], DType.F64))
    image, code = Image(), codegen.compile_object(f.source(), INSTRUCTION_SETS["neon"])
    entries = [image.add(code) for _ in range(60)]
    ((place, _),) = image.imports
    command = link(tmp_path, LOADER, [], "aarch64", [f"-DENTRY={entries[-1]}", f"-DIMPORT={place}"])
    assert entries[-1] > 4096 and call(command, input=bytes(image.code)) == b"3.8285 5.7"
