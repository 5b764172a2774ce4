"""LLVM IR to relocatable machine code, through llvmlite."""

from __future__ import annotations

import functools
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from tensorglass.backends.cpu.isa import InstructionSet
from tensorglass.runtime import forks
from tensorglass.systems import win64
from tensorglass.systems.interface import SystemName

LLVM_VERSION = llvmlite.__version__

_TRIPLES = {
    "linux": "unknown-linux-gnu",
    "macos": "apple-macosx11.0",
    "windows": "pc-windows-gnu",
    "android": "unknown-linux-android21",
    "ios": "apple-ios13.0",
    "ios-simulator": "apple-ios14.0-simulator",
}

_PROBE_STACK = (
    f"define internal void @probe_stack() naked nounwind prologue [{len(win64.PROBE_STACK)} x i8] "
    f"[{', '.join(f'i8 {byte}' for byte in win64.PROBE_STACK)}] {{ unreachable }}"
)
"""LLVM won't write a probe inline for Windows, and Microsoft's linker and MinGW's have no name for one in common."""

_lock = forks.new_lock()


@functools.cache
def _machine(isa: InstructionSet, system: SystemName) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(f"{isa.architecture}-{_TRIPLES[system]}")
    return target.create_target_machine(isa.llvm_cpu, isa.llvm_features, opt=2, reloc="pic", codemodel="small")


def _optimiser(machine: Any) -> tuple[Any, Any]:
    """Kernels arrive vectorised and unrolled, so a few clean-up passes do what LLVM's long pipelines would."""
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes, builder


def _conventions(isa: InstructionSet, system: SystemName) -> str:
    """Every function's attributes. Code for Linux also keeps other systems' rules, since Python loads it there too."""
    common = 'attributes #0 = { nounwind "no-builtins" "min-legal-vector-width"="512"'
    if isa.architecture == "aarch64":
        return f'{common} "frame-pointer"="non-leaf" }}'  # Apple requires x29 to point at a frame record at all times
    # Windows may overwrite what is below the stack pointer, and grows a stack only one page at a time.
    if system == "windows":
        return f'{common} uwtable "probe-stack"="probe_stack" }}\n{_PROBE_STACK}'
    return f'{common} noredzone "probe-stack"="inline-asm" }}'


def _optimised(source: str, isa: InstructionSet, system: SystemName, context: Any) -> Any:
    machine = _machine(isa, system)
    module = llvm.parse_assembly(f"{source}\n{_conventions(isa, system)}", context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes, builder = _optimiser(machine)
    passes.run(module, builder)
    return module


def compile_object(source: str, isa: InstructionSet, system: SystemName = "linux") -> bytes:
    """What we link ourselves is compiled for Linux on any system. `System.callable_by_c` bridges the difference."""
    with _lock, llvm.create_context() as context, _optimised(source, isa, system, context) as module:
        return bytes(_machine(isa, system).emit_object(module))


def assembly(source: str, isa: InstructionSet) -> str:
    with _lock, llvm.create_context() as context, _optimised(source, isa, "linux", context) as module:
        return str(_machine(isa, "linux").emit_assembly(module))
