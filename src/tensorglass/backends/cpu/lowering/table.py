"""The CPU's table from op to lowering."""

from tensorglass.backends.cpu.isa import CpuTarget
from tensorglass.schedule import sites

Site = sites.Site[CpuTarget]
lowers: sites.Lowerings[CpuTarget] = sites.Lowerings()
