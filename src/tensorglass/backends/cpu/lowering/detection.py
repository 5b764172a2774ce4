"""Non-maximum suppression, which is a NumPy step on other processors."""

from __future__ import annotations

from tensorglass.backends.cpu.kernels import detection
from tensorglass.backends.cpu.lowering.table import Site, lowers
from tensorglass.ir import dims, ops
from tensorglass.ir.dtypes import DType
from tensorglass.schedule import movement
from tensorglass.schedule.steps import CheckSizes, ReadSizes
from tensorglass.schedule.tensors import Tensor


@lowers(ops.Host)
def suppress_or_call_numpy(site: Site, op: ops.Host) -> None:
    if op.function != "non_max_suppression" or any(value.dtype is DType.F64 for value in site.operands):
        movement.host(site, op)
        return
    scheduler, target, operands, provenance = site.scheduler, site.target, site.tensors, site.node.provenance
    (images, classes, count), limit = operands[1].shape, site.operands[2].scalar
    if (fits := dims.at_most(count, detection.MOST_BOXES)) != 1:
        scheduler.steps.append(CheckSizes(ops.Check(fits, "{} boxes are too many", (count,)), provenance))
    contests, room = images * classes, count if limit is None else dims.clamp(int(limit), 0, count)
    tiles = dims.minimum(contests, detection.MOST_TILES)
    heaps = Tensor.temporary(DType.I64, (tiles, count))
    kept = Tensor.temporary(DType.F32, (tiles, len(detection.Box._fields), room))
    winners = detection.Winners(Tensor.temporary(DType.U32, (contests, room)), Tensor.temporary(DType.I64, (contests,)))
    centred, total = bool(dict(op.attributes)["centred"]), Tensor.temporary(DType.I64, (1,))
    scheduler.launch(detection.suppress(target, operands, centred, heaps, kept, winners), winners.counts)
    scheduler.launch(detection.total(target, winners.counts, total), total)
    scheduler.steps.append(ReadSizes(op.fresh, total, provenance))
    scheduler.bind(*op.fresh)
    site.launch(detection.list_winners(target, winners, operands[1], site.result()))
