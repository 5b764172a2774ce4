"""Ensembles of decision trees."""

from __future__ import annotations

from tensorglass.backends.cpu.kernels import forest
from tensorglass.backends.cpu.lowering.table import Site, lowers
from tensorglass.ir import ops
from tensorglass.schedule.tensors import Tensor


@lowers(ops.Forest)
def walk(site: Site, op: ops.Forest) -> None:
    x, roots, features, bounds, children, values = site.operands
    keys = Tensor.temporary(forest.KEY_TYPES[x.dtype], x.shape)
    rows = site.scheduler.in_order(site.scheduler.tensor(x), (0, 1))
    site.scheduler.launch(forest.ordered_keys(site.target, rows, keys), keys)
    packed = forest.pack(roots.data, features.data, bounds.data, children.data, len(values.data))
    site.launch(forest.forest(site.target, op, keys, packed, Tensor.constant(values.data), site.result()))
