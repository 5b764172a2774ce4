"""The few instructions that join generated code to Windows on x86-64.

Kernels follow the System V calling convention everywhere, so that one artefact runs on every system. Windows passes
integers in other registers, lets a callee use 32 bytes above its return address, and expects rsi, rdi and xmm6 to xmm15
to survive a call. The code here is spelled in bytes because a warm start does not load LLVM.
"""

from __future__ import annotations

import struct

CPUID = bytes.fromhex(
    "53"  # push rbx
    "89c8 89d1 0fa2"  # mov eax, ecx; mov ecx, edx; cpuid
    "418900 41895804 41894808 4189500c"  # store eax, ebx, ecx and edx from [r8] on
    "5b c3"  # pop rbx; ret
)
"""`void cpuid(uint32_t leaf, uint32_t subleaf, uint32_t registers[4])`, in Windows's convention."""

PROBE_STACK = bytes.fromhex(
    "4c8d542408 4d89d3 4929c3"  # lea r10, [rsp + 8]; mov r11, r10; sub r11, rax
    "4981ea00100000 4d39da 7205"  # next: sub r10, 4096; cmp r10, r11; jb last
    "418402 ebef"  # test [r10], al; jmp next
    "418403 c3"  # last: test [r11], al; ret
)
"""Touches each page of the rax bytes below its caller's stack pointer, in order, as Windows's `__chkstk` does."""

_KEPT_VECTORS = range(6, 16)


def calling_windows(function: int) -> bytes:
    """A System V function that passes its arguments on. Floats are in the same registers in both conventions."""
    arguments = bytes.fromhex("4989c9 4989d0 4889f2 4889f9")  # r9, r8, rdx, rcx = rcx, rdx, rsi, rdi
    return arguments + _with_stack(32, _call(function)) + b"\xc3"  # ret


def calling_system_v(function: int) -> bytes:
    """A Windows function that passes its one integer on."""
    start, end = bytes.fromhex("56 57 4889cf"), bytes.fromhex("5f 5e c3")  # push rsi, rdi; mov rdi, rcx ... pop; ret
    store, load = (b"".join(_movups(opcode, number) for number in _KEPT_VECTORS) for opcode in (0x11, 0x10))
    return start + _with_stack(16 * len(_KEPT_VECTORS), store + _call(function) + load) + end


def _call(function: int) -> bytes:
    return b"\x48\xb8" + struct.pack("<Q", function) + b"\xff\xd0"  # movabs rax, function; call rax


def _with_stack(nbytes: int, body: bytes) -> bytes:
    """Eight bytes more realign the stack after the return address."""
    size = struct.pack("<I", nbytes + 8)
    return b"\x48\x81\xec" + size + body + b"\x48\x81\xc4" + size  # sub rsp, size ... add rsp, size


def _movups(opcode: int, number: int) -> bytes:
    """Between that xmm register and its place above rsp."""
    place = 16 * _KEPT_VECTORS.index(number)
    return bytes([0x40 | number >> 3 << 2, 0x0F, opcode, 0x84 | number % 8 << 3, 0x24]) + struct.pack("<I", place)
