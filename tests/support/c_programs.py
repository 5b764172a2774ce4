"""Compiles a model to an object file, links it into a C program, and runs that, under qemu or Wine if it must."""

import os
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tensorglass.backends.cpu.isa import INSTRUCTION_SETS
from tensorglass.engine.object_files import compile_object
from tensorglass.runtime.cpus import object_target
from tensorglass.runtime.host import this_cpu
from tensorglass.systems import system as this_system

MINGW = "x86_64-w64-mingw32-gcc"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]

# Each call comes on stdin, and its answer goes to stdout, as int64 words and raw data.
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "m.h"
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

static int64_t get(void) {
    int64_t word = -1;
    return fread(&word, 8, 1, stdin) ? word : -1;
}

static void put(int64_t word) { fwrite(&word, 8, 1, stdout); }

static void answer(tg_m_model *model, int result, const tg_m_tensor *outputs) {
    put(result);
    put((int64_t)strlen(tg_m_error(model)));
    fputs(tg_m_error(model), stdout);
    for (int i = 0; !result && i < TG_M_OUTPUTS; i++) {
        put((int64_t)outputs[i].rank);
        fwrite(outputs[i].shape, 8, outputs[i].rank, stdout);
        put(outputs[i].data ? (int64_t)outputs[i].bytes : 0);
        if (outputs[i].data) fwrite(outputs[i].data, 1, outputs[i].bytes, stdout);
    }
}

int main(int argc, char **argv) {
    tg_m_model *model;
    tg_m_tensor inputs[TG_M_INPUTS + 1], outputs[TG_M_OUTPUTS + 1];
    if (argc != 3) return 2;
#ifdef _WIN32
    _setmode(0, _O_BINARY);
    _setmode(1, _O_BINARY);
#endif
    tg_m_create(&model, argv[1], atoi(argv[2]));  /* a failure is repeated by each call */
    for (int64_t runs; (runs = get()) >= 0;) {
        for (int i = 0; i - TG_M_INPUTS < 0; i++) {
            inputs[i].rank = (size_t)get();
            for (size_t axis = 0; axis < inputs[i].rank; axis++) {
                int64_t size = get();
                if (axis < TG_M_MAX_RANK) inputs[i].shape[axis] = size;
            }
            inputs[i].bytes = (size_t)get();
            void *data = inputs[i].bytes ? malloc(inputs[i].bytes) : NULL;
            if (data && !fread(data, inputs[i].bytes, 1, stdin)) return 2;
            inputs[i].data = data;
        }
        answer(model, (runs ? tg_m_run : tg_m_output_shapes)(model, inputs, outputs), outputs);
        for (int i = 0; i - TG_M_INPUTS < 0; i++) free((void *)inputs[i].data);
    }
    tg_m_destroy(model);
    return 0;
}
"""


class CallError(Exception):
    def __init__(self, result, message):
        super().__init__(message)
        self.result = result


def need(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")


def other_pythons():
    """The folder that `.ci/other-pythons` has filled."""
    if not (folder := os.environ.get("TENSORGLASS_TEST_PYTHONS")):
        pytest.skip("needs TENSORGLASS_TEST_PYTHONS, from .ci/other-pythons")
    return Path(folder)


def toolchain(cpu=None, system=None):
    """The command that links for a processor, and the words that go before a program to run it."""
    processor, system = object_target(cpu, system)
    architecture = INSTRUCTION_SETS[processor.instruction_set].architecture
    if (architecture, system) == (INSTRUCTION_SETS[this_cpu().instruction_set].architecture, this_system.name):
        need("cc")
        return ["cc"], []
    if system == "windows":
        need(MINGW, "wine")
        return [MINGW], ["env", f"WINEPREFIX={other_pythons() / 'wine'}", "WINEDEBUG=-all", "wine"]
    need(f"{architecture}-linux-gnu-gcc", f"qemu-{architecture}")
    # An emulated processor of the very name proves that no later instruction is used.
    emulated = cpu if cpu in ("cortex-a53", "cortex-a72", "cortex-a76", "neoverse-n1") else "max"
    return [f"{architecture}-linux-gnu-gcc", "-static"], [f"qemu-{architecture}", "-cpu", emulated]


def call(command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, timeout=900, **options)
    assert done.returncode == 0, f"{command[0]} gave {done.returncode}: {done.stderr.decode(errors='replace')}"
    return done.stdout


def link(folder, source, objects, cpu=None, flags=(), system=None):
    """Returns the command that runs the program."""
    compiler, emulator = toolchain(cpu, system)
    folder = Path(folder)
    (folder / "main.c").write_text(source)
    call([*compiler, "-std=c99", *STRICT, *flags, "main.c", *objects, "-o", "main.exe", "-lm", "-pthread"], cwd=folder)
    return [*emulator, folder / "main.exe"]


class CProgram:
    """`model` is any source, such as an ONNX proto. `pins` go to `compile_object`."""

    def __init__(self, model, folder, cpu=None, flags=(), system=None, **pins):
        toolchain(cpu, system)
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.written = compile_object(model, Path(folder, "m.o"), cpu=cpu, system=system, **pins)
        self.weights = self.written.files[1]
        self.command = self.link(folder, cpu, flags, system)

    def link(self, folder, cpu, flags, system):
        return link(folder, DRIVER, ["m.o"], cpu, flags, system)

    def run(self, feeds, threads=2):
        """The outputs by name."""
        return _raised(self.run_each([feeds], threads)[0])

    def output_shapes(self, feeds):
        return _raised(self.run_each([feeds], 1, runs=False)[0])

    def run_each(self, calls, threads=2, runs=True):
        """In one process. A call that fails gives a `CallError` in place of its outputs.

        A feed is an array, or else a pair of a shape and bytes.
        """
        request = b""
        for feeds in calls:
            request += _words(runs)
            for spec in self.written.inputs:
                feed = feeds[spec.name]
                shape, data = feed if isinstance(feed, tuple) else (np.shape(feed), np.asarray(feed).tobytes())
                request += _words(len(shape), *shape, len(data)) + data
        reply = _Reply(call([*self.command, self.weights, threads], input=request))
        return [self._answer(reply, runs) for _ in calls]

    def _answer(self, reply, runs):
        result, message = reply.word(), reply.take(reply.word()).decode()
        if result:
            return CallError(result, message)
        assert not message
        outputs = {}
        for spec in self.written.outputs:
            shape, data = tuple(reply.word() for _ in range(reply.word())), reply.take(reply.word())
            outputs[spec.name] = np.frombuffer(data, spec.dtype).reshape(shape) if runs else shape
        return outputs


def run_in_c(model, feeds, folder, cpu=None, threads=2, **pins):
    return CProgram(model, folder, cpu, **pins).run(feeds, threads)


class _Reply:
    def __init__(self, content):
        self._content, self._position = content, 0

    def take(self, count):
        self._position += count
        return self._content[self._position - count : self._position]

    def word(self):
        return struct.unpack("<q", self.take(8))[0]


def _words(*numbers):
    return struct.pack(f"<{len(numbers)}q", *numbers)


def _raised(answer):
    if isinstance(answer, CallError):
        raise answer
    return answer
