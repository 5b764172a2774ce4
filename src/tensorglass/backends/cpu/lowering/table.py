"""The CPU's table from op to lowering."""

from tensorglass.backends.cpu.isa import Target
from tensorglass.schedule import sites

Site = sites.Site[Target]
lowers: sites.Lowerings[Target] = sites.Lowerings()
