"""LLVM IR to relocatable machine code, through llvmlite."""

from __future__ import annotations

import functools
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from tensorglass.backends.cpu.isa import InstructionSet
from tensorglass.runtime import forks
from tensorglass.runtime.cpus import System

LLVM_VERSION = llvmlite.__version__

_TRIPLES = {"linux": "unknown-linux-gnu", "macos": "apple-macosx11.0"}

_lock = forks.new_lock()


@functools.cache
def _machine(isa: InstructionSet, system: System) -> Any:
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


def _optimised(source: str, machine: Any, context: Any) -> Any:
    module = llvm.parse_assembly(source, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes, builder = _optimiser(machine)
    passes.run(module, builder)
    return module


def compile_object(source: str, isa: InstructionSet, system: System = "linux") -> bytes:
    """What we link ourselves is ELF on any system: kernels use only the conventions that all POSIX systems share."""
    with _lock, llvm.create_context() as context, _optimised(source, _machine(isa, system), context) as module:
        return bytes(_machine(isa, system).emit_object(module))


def assembly(source: str, isa: InstructionSet) -> str:
    with _lock, llvm.create_context() as context, _optimised(source, _machine(isa, "linux"), context) as module:
        return str(_machine(isa, "linux").emit_assembly(module))
