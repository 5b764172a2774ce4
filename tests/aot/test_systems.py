"""Objects for Windows, which run under Wine, and for Android, which run under qemu."""

import re

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support import float_models
from support.c_programs import DRIVER, MINGW, STRICT, CProgram, call, link, need
from support.onnx_graphs import floats, parse
from support.onnx_models import assert_same, run_onnxruntime

from tensorglass.backends.cpu.aot.records import Result
from tensorglass.engine.object_files import compile_object

pytestmark = pytest.mark.slow

ARM_CC = "aarch64-linux-gnu-gcc"
# It calls every function of the mathematics library that a kernel can.
MATHS = parse("""m (double[n] x) => (double[n] y) {
    a = Sin(x) b = Cos(a) c = Tan(b) d = Atan(c) e = Asin(a) f = Acos(a) g = Sinh(d) h = Cosh(e) i = Asinh(f)
    j = Acosh(h) k = Atanh(a) l = Exp(g) m = Log(l) o = Pow(l, j) p = Mod<fmod = 1>(o, h) q = Gelu(k) r = Erf(i)
    y = Sum(m, p, q, r)
}""")
BIONIC = """__errno arc4random_buf calloc close fclose fgets fopen free getpagesize lseek madvise malloc memcmp memcpy
    memset mmap munmap open posix_memalign pthread_cond_destroy pthread_cond_init pthread_cond_signal pthread_cond_wait
    pthread_create pthread_join pthread_mutex_destroy pthread_mutex_init pthread_mutex_lock pthread_mutex_unlock
    sched_getaffinity sched_yield snprintf strerror strlen strtoll sysconf
    acos acosh asin asinh atan atanh cos cosh erf erfc exp expm1 fmod log log1p pow sin sinh tan"""
"""Bionic's libc.map.txt and libm.map.txt have each of these from API level 21."""

# What an object would meet in bionic and not in glibc: its errno, its numbers for sysconf, and its tagged heap.
LIKE_BIONIC = r"""
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

long __real_sysconf(int);
void *__real_malloc(size_t), *__real_calloc(size_t, size_t), __real_free(void *);
int __real_posix_memalign(void **, size_t, size_t);

static const uintptr_t TAG = 0xB4ULL << 56;
static void *tagged(void *block) { return block ? (void *)((uintptr_t)block | TAG) : NULL; }
__attribute__((constructor)) static void allow_tags(void) { prctl(PR_SET_TAGGED_ADDR_CTRL, 1, 0, 0, 0); }

int *__errno(void) { return &errno; }
long __wrap_sysconf(int name) {
    if (name != 0x61 && name != 0x62) abort();
    return __real_sysconf(name == 0x61 ? _SC_NPROCESSORS_ONLN : _SC_PHYS_PAGES);
}
void *__wrap_malloc(size_t bytes) { return tagged(__real_malloc(bytes)); }
void *__wrap_calloc(size_t count, size_t bytes) { return tagged(__real_calloc(count, bytes)); }
int __wrap_posix_memalign(void **block, size_t alignment, size_t bytes) {
    int failure = __real_posix_memalign(block, alignment, bytes);
    *block = tagged(*block);
    return failure;
}
void __wrap_free(void *block) {
    if (block && ((uintptr_t)block & TAG) != TAG) abort();
    __real_free((void *)((uintptr_t)block & ~TAG));
}
"""

WINDOWS_DETAILS = r"""
#include <stdio.h>
#include <windows.h>
#include "m.h"

int main(void) {
    tg_m_model *model;
    int result = tg_m_create(&model, "\xE6\xA8\xA1.weights", 0);
    printf("%d %s", result, tg_m_error(model));
    tg_m_destroy(model);
    return !DeleteFileW(L"\x6A21.weights");
}
"""


class AndroidProgram(CProgram):
    def link(self, folder, cpu, flags, system):
        (folder / "bionic.c").write_text(LIKE_BIONIC)
        (folder / "main.c").write_text(DRIVER)
        wraps = ",".join(f"--wrap={name}" for name in re.findall(r"__wrap_(\w+)", LIKE_BIONIC))
        options = f"-Wl,-z,max-page-size=16384,-z,text,-z,defs,{wraps}"
        call([ARM_CC, "-shared", "-fPIC", "m.o", "bionic.c", "-o", "libmodel.so", options, "-lm"], cwd=folder)
        call([ARM_CC, *STRICT, "main.c", folder / "libmodel.so", "-o", "main"], cwd=folder)
        return ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", "max", folder / "main"]


@pytest.fixture(params=["windows", "android"])
def build(request, tmp_path):
    if request.param == "windows":
        return lambda model: CProgram(model, tmp_path, "x86-64-v2", system="windows")
    return lambda model: AndroidProgram(model, tmp_path, "snapdragon-8-gen-2")


@pytest.mark.parametrize(
    ("model", "calls"),
    [
        (float_models.cnn, [{"x": floats(n, 3, 12, 12)} for n in (1, 9, 200, 0)]),
        (float_models.encoder, float_models.texts(3)),
    ],
    ids=["cnn", "encoder"],
)
def test_a_model_gives_the_right_outputs(build, model, calls):
    program = build(model())
    for threads in (0, 1, 5):
        for feeds, got in zip(calls, program.run_each(calls, threads), strict=True):
            assert_same(got.values(), run_onnxruntime(model(), feeds), 1e-5)


def test_the_mathematics_library_is_called(build):
    x = np.linspace(0.1, 1, 7)
    assert_same(build(MATHS).run({"x": x}).values(), [ReferenceEvaluator(MATHS).run(None, {"x": x})[0]], 1e-6)


def test_failures_are_explained(build, tmp_path):
    program = build(parse("m (float[n] x, int64[1] i) => (float[1] y) { [pick] y = Gather(x, i) }"))
    feeds = {"x": floats(3), "i": np.array([2**40])}
    assert f"'pick': index {2**40} is out of range for an axis of size 3" in str(program.run_each([feeds])[0])
    right = program.weights.read_bytes()
    for content, message in {
        b"": "empty",
        right[:-1]: "bytes, but were written with",
        None: "can't be read: [A-Z]",
    }.items():
        program.weights.unlink() if content is None else program.weights.write_bytes(content)
        (failure,) = program.run_each([feeds])
        assert failure.result == Result.BAD_WEIGHTS and re.search(message, str(failure))


def test_windows_takes_a_utf8_path_and_lets_go_of_the_file(tmp_path):
    compile_object(MATHS, tmp_path / "m.obj", system="windows").files[1].rename(tmp_path / "模.weights")
    assert call(link(tmp_path, WINDOWS_DETAILS, ["m.obj"], system="windows"), cwd=tmp_path) == b"0 "


def test_a_windows_object_needs_nothing_of_a_compilers_own_library(tmp_path):
    need(MINGW, "llvm-nm")
    compile_object(float_models.cnn(), tmp_path / "m.o", system="windows")
    needed = call(["llvm-nm", "-u", "-j", tmp_path / "m.o"]).decode().split()
    assert {name for name in needed if name.startswith("_")} == {"_aligned_malloc", "_aligned_free"}
    call([MINGW, "-shared", "m.o", "-o", "m.dll", "-Wl,--fatal-warnings"], cwd=tmp_path)


@pytest.mark.parametrize("cpu", ["aarch64", "tensor-g3", "x86-64-v2"])
def test_an_android_library_has_large_pages_and_imports_only_what_bionic_exports(tmp_path, cpu):
    need("ld.lld", "llvm-nm", "llvm-readelf")
    compile_object(float_models.cnn(), tmp_path / "a.o", cpu=cpu, system="android")
    compile_object(MATHS, tmp_path / "b.o", cpu=cpu, system="android")
    options = ["-z", "max-page-size=16384", "-z", "text", "--fatal-warnings"]
    call(["ld.lld", "-shared", *options, "a.o", "b.o", "-o", "lib.so"], cwd=tmp_path)
    assert set(call(["llvm-nm", "-D", "-u", "-j", tmp_path / "lib.so"]).decode().split()) <= set(BIONIC.split())
    segments = call(["llvm-readelf", "-l", tmp_path / "lib.so"]).decode()
    assert set(re.findall(r"LOAD .* (\w+)\n", segments)) == {"0x4000"}
