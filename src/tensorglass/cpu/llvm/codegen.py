"""LLVM IR to relocatable machine code, through llvmlite."""

from __future__ import annotations

import functools
import threading
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from tensorglass.cpu.isa import InstructionSet

LLVM_VERSION = llvmlite.__version__

_lock = threading.Lock()


@functools.cache
def _machine(isa: InstructionSet) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # Always ELF: we link the code ourselves, and these calling conventions are those of every POSIX system.
    target = llvm.Target.from_triple(f"{isa.architecture}-unknown-linux-gnu")
    return target.create_target_machine(isa.llvm_cpu, isa.llvm_features, opt=2, reloc="pic", codemodel="small")


def _optimiser(isa: InstructionSet) -> tuple[Any, Any]:
    """Kernels arrive vectorised and unrolled, so a few clean-up passes do what LLVM's long pipelines would."""
    builder = llvm.create_pass_builder(_machine(isa), llvm.create_pipeline_tuning_options(speed_level=1))
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes, builder


def _optimised(source: str, isa: InstructionSet, context: Any) -> Any:
    machine = _machine(isa)
    module = llvm.parse_assembly(source, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes, builder = _optimiser(isa)
    passes.run(module, builder)
    return module


def compile_object(source: str, isa: InstructionSet) -> bytes:
    with _lock, llvm.create_context() as context, _optimised(source, isa, context) as module:
        return bytes(_machine(isa).emit_object(module))


def assembly(source: str, isa: InstructionSet) -> str:
    with _lock, llvm.create_context() as context, _optimised(source, isa, context) as module:
        return str(_machine(isa).emit_assembly(module))
