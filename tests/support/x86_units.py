"""Stand-ins in C for the x86 instructions that few machines have, after the pseudocode in Intel's manual.

A kernel is written as for the real processor, but calls these in place of its intrinsics.
"""

import contextlib
import ctypes
import functools
import tempfile
from pathlib import Path
from unittest import mock

from support import c_programs, native
from tensorglass.backends.cpu.isa import INSTRUCTION_SETS
from tensorglass.backends.cpu.kernels import amx
from tensorglass.backends.cpu.llvm.function import Function
from tensorglass.ir.dtypes import DType

_SOURCE = r"""
#include <assert.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

typedef union { uint8_t u8[64]; int8_t i8[64]; uint16_t u16[32]; uint32_t u32[16]; float f32[16]; } vector;

static __thread struct { uint8_t palette, start_row, reserved[14]; uint16_t bytes[16]; uint8_t rows[16]; } config;
static __thread vector tiles[8][16];
int stand_in_configured_threads;

static float flushed(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }
static float widened(uint16_t bits) { vector v = {.u32 = {(uint32_t)bits << 16}}; return flushed(v.f32[0]); }
static float madd(uint16_t a, uint16_t b, float sum) { return flushed(fmaf(widened(a), widened(b), flushed(sum))); }

static uint16_t rounded(float x) {
    uint32_t bits = (vector){.f32 = {flushed(x)}}.u32[0];
    return isnan(x) ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

void stand_in_cvtne2ps2bf16(vector *out, vector *upper, vector *lower) {
    for (int i = 0; i < 32; i++) out->u16[i] = rounded(i < 16 ? lower->f32[i] : upper->f32[i - 16]);
}

void stand_in_dpbf16ps(vector *out, vector *sum, vector *a, vector *b) {
    *out = *sum;
    for (int i = 31; i >= 0; i--) out->f32[i / 2] = madd(a->u16[i], b->u16[i], out->f32[i / 2]);
}

void stand_in_vpdpbusd(vector *out, vector *sum, vector *a, vector *b) {
    *out = *sum;
    for (int i = 0; i < 64; i++) out->u32[i / 4] += a->u8[i] * b->i8[i];
}

void stand_in_ldtilecfg(const void *memory) {
    __atomic_add_fetch(&stand_in_configured_threads, !config.palette, __ATOMIC_RELAXED);
    memcpy(&config, memory, 64);
    assert(config.palette == 1 && !config.start_row && !memcmp(config.reserved, (char[14]){0}, 14));
    for (int t = 0; t < 16; t++) assert(config.bytes[t] <= 64 * (t < 8) && config.rows[t] <= 16 * (t < 8));
    memset(tiles, 0, sizeof tiles);
}

void stand_in_tilerelease(void) {
    __atomic_sub_fetch(&stand_in_configured_threads, config.palette, __ATOMIC_RELAXED);
    memset(&config, 0, 64);
}

static vector *tile(uint8_t t) { assert(config.palette && t < 8 && config.rows[t]); return tiles[t]; }

void stand_in_tilezero(uint8_t t) { memset(tile(t), 0, sizeof tiles[t]); }

void stand_in_tileloadd64(uint8_t t, const char *start, int64_t stride) {
    stand_in_tilezero(t);
    for (int r = 0; r < config.rows[t]; r++) memcpy(tile(t) + r, start + r * stride, config.bytes[t]);
}

void stand_in_tilestored64(uint8_t t, char *start, int64_t stride) {
    for (int r = 0; tile(t) && r < config.rows[t]; r++) memcpy(start + r * stride, tile(t) + r, config.bytes[t]);
}

static void check_shapes(uint8_t c, uint8_t a, uint8_t b) {
    assert(tile(c) != tile(a) && tile(c) != tile(b) && tile(a) != tile(b) && config.rows[c] == config.rows[a]);
    assert(config.bytes[a] == 4 * config.rows[b] && config.bytes[b] == config.bytes[c]);
}

void stand_in_tdpbusd(uint8_t c, uint8_t a, uint8_t b) {
    check_shapes(c, a, b);
    for (int m = 0; m < config.rows[c]; m++)
        for (int k = 0; k < config.rows[b]; k++)
            for (int n = 0; n < config.bytes[c]; n++)
                tiles[c][m].u32[n / 4] += tiles[a][m].u8[4 * k + n % 4] * tiles[b][k].i8[n];
}

void stand_in_tdpbf16ps(uint8_t c, uint8_t a, uint8_t b) {
    check_shapes(c, a, b);
    for (int m = 0; m < config.rows[c]; m++)
        for (int n = 0; n < config.bytes[c] / 4; n++) {
            float parts[2] = {0, 0};
            for (int k = 0; k < 2 * config.rows[b]; k++)
                parts[k % 2] = madd(tiles[a][m].u16[k], tiles[b][k / 2].u16[2 * n + k % 2], parts[k % 2]);
            tiles[c][m].f32[n] = flushed(flushed(tiles[c][m].f32[n]) + flushed(parts[0] + parts[1]));
        }
}
"""
_VECTOR_INTRINSICS = ("llvm.x86.avx512bf16.", "llvm.x86.avx512.vpdpbusd.")
_TILE_INTRINSICS = ("llvm.x86.ldtilecfg", "llvm.x86.tile", "llvm.x86.tdp")


@functools.cache
def _library():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "units.c").write_text(_SOURCE)
        c_programs.call(["cc", "-O2", "-shared", "-fPIC", "units.c", "-o", "units.so", "-lm"], cwd=folder)
        return ctypes.CDLL(f"{folder}/units.so", ctypes.RTLD_GLOBAL)


def configured_threads():
    """How many have configured their tile registers, and not released them."""
    return ctypes.c_int.in_dll(_library(), "stand_in_configured_threads").value


@contextlib.contextmanager
def standing_in(name, threads=1, is_permitted=True):
    """Gives a target with the properties of that instruction set, whose kernels run on this processor."""
    c_programs.need("cc")
    _library()
    call, call_void = Function.call, Function.call_void

    def vector_call(f, callee, operands, dtype, lanes=1):
        if not str(callee).startswith(_VECTOR_INTRINSICS):
            return call(f, callee, operands, dtype, lanes)
        result, *places = (f.local_array(DType.I32, 16) for _ in range(len(operands) + 1))
        for place, operand in zip(places, operands, strict=True):
            place.store(operand.bits_as(DType.I32))
        call_void(f, f"stand_in_{callee.split('.')[3]}", [result, *places])
        return result.load(16).bits_as(dtype)

    def tile_call(f, callee, operands):
        if str(callee).startswith(_TILE_INTRINSICS):
            callee = callee.replace("llvm.x86.", "stand_in_")
            operands = [x.to(DType.I32) if getattr(x, "type", "") == "i8" else x for x in operands]
        call_void(f, callee, operands)

    host = INSTRUCTION_SETS[native.HOST]
    own = {key: getattr(host, key) for key in ("architecture", "llvm_cpu", "llvm_features", "converts_float16")}
    with (
        mock.patch.multiple(Function, call=vector_call, call_void=tile_call),
        mock.patch.object(amx, "_ask_permission", lambda k: k.constant(is_permitted, DType.BOOL)),
    ):
        yield native.target_for(threads=threads)._replace(isa=INSTRUCTION_SETS[name]._replace(**own))
