"""The CPU back end's front door: code outside this package imports only this module, and `aot` for object files."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence

from tensorglass.backends.cpu import chains, machine, roofline, rules
from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.backends.cpu.kernel import Kernel
from tensorglass.backends.cpu.kernels import elementwise
from tensorglass.backends.cpu.llvm import codegen
from tensorglass.backends.cpu.llvm.linker import Image
from tensorglass.backends.cpu.lowering import LOWERINGS
from tensorglass.ir.dtypes import DType
from tensorglass.ir.graph import Value
from tensorglass.passes.rule import Pass
from tensorglass.runtime.device import NARROW_TYPES, Limits
from tensorglass.runtime.host import Cpu
from tensorglass.schedule.backend import Linked, Toolchain
from tensorglass.schedule.steps import Step
from tensorglass.schedule.tensors import Tensor

_TEXT_PER_CHILD = 600_000
"""About a second of LLVM's time, which is worth starting a Python for."""


class CpuBackend:
    def __init__(self, target: CpuTarget) -> None:
        self.target, self.lowerings = target, LOWERINGS

    @staticmethod
    def of(cpu: Cpu, threads: int, math: str, speculative: bool, shares_weights: bool) -> CpuBackend:
        target = CpuTarget.of(cpu, threads, speculative)._replace(shares_weights=shares_weights)
        return CpuBackend(target._replace(exact=math == "exact", rounds_to=NARROW_TYPES.get(math)))

    def passes(self) -> Sequence[Pass]:
        return rules.passes(self.target)

    def storage_type(self, value: Value) -> DType:
        """16-bit floats stay wide between kernels, which is both faster and more accurate."""
        return value.dtype.wide if value.dtype.is_float and value.dtype.bits == 16 else value.dtype

    def copy(self, source: Tensor, destination: Tensor, name: str) -> Kernel:
        return elementwise.copy(self.target, source, destination, name)

    def chain(self, steps: list[Step]) -> list[Step]:
        return chains.chain(self.target, steps)

    def toolchain(self) -> Toolchain:
        isa = self.target.isa
        compile = functools.partial(codegen.compile_object, isa=isa)
        return Toolchain((codegen.LLVM_VERSION, isa), compile, _TEXT_PER_CHILD, machine.runtime_sources(isa))

    def link(self, objects: Mapping[str, bytes]) -> Linked:
        image = Image()
        entries = {source: image.add(code) for source, code in objects.items()}
        walker, worker = (entries[source] for source in machine.runtime_sources(self.target.isa))
        return Linked(bytes(image.code), {"machine": walker, "worker": worker, "imports": image.imports}, entries)


def measure_limits(cpu: Cpu, threads: int, kernels: Collection[str]) -> Limits:
    return roofline.measure(CpuBackend(CpuTarget.of(cpu, threads)), kernels)
