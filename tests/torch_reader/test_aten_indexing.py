import pytest

pytest.importorskip("torch")

import torch
from support.aten_tables import ENGINES, check_table, noise
from support.torch_programs import export, run
from torch.nn import functional

import tensorglass as tg

aten = torch.ops.aten
AUTO = torch.export.Dim.DYNAMIC

ROWS, COLUMNS = torch.tensor([[2], [0]]), torch.tensor([1, -1, 0])


@pytest.mark.parametrize("native", ENGINES)
def test_advanced_indexing(native):
    def table(x, rows, columns):
        mask = x[..., 0] > 0
        return {
            "one axis": (x[rows], x[:, columns], x[..., columns.int()]),
            "neighbours": (x[rows, columns], x[:, rows, columns]),
            "apart": (x[rows, :, columns], x[None][:, rows, :, columns]),
            "masks": (x[mask], x[x > 0], x[:, x[0] > 0], x.masked_select(x[0] > 0)),
            "unique_consecutive": torch.unique_consecutive(x.sign()),
            "nonzero": (x.relu().nonzero(), (x > 9).nonzero(), x[0, 0, 0].nonzero()),
            "put": (x.index_put((rows, columns), x[0, 0]), aten.index_put(x, [None, columns], x[:, :3] * 2)),
            "put apart": aten.index_put(x, [rows, None, columns], x[0, :, 0]),
            "put between": aten.index_put(x, [None, rows, columns], x[:, :2, :3] * 2),
            "accumulate": x.index_put((columns * 0,), x[1], accumulate=True),
            "put by a mask": (x.index_put((mask,), x[0, 0, 0]), x.index_put((mask,), x[0, 0])),
            "masked_scatter": x.masked_scatter(x[0] > 0, x * 2),
            "index_select": (x.index_select(1, rows[:, 0]), x.index_select(-1, rows[0, 0])),
            "repeat_interleave": torch.repeat_interleave(columns + 1),
        }

    dynamic, other = [{1: AUTO, 2: AUTO}, None, None], (noise(3, 6, 4), ROWS, COLUMNS)
    check_table(table, noise(3, 4, 5), ROWS, COLUMNS, dynamic=dynamic, also=[other], native=native)


@pytest.mark.parametrize("native", ENGINES)
def test_gather_scatter_and_bags(native):
    def table(x, index, ids, offsets):
        source, whole = x * 3 + 1, (x * 9).long()
        return {
            "gather": (x.gather(0, index), x.gather(-1, index)),
            "scatter": (x.scatter(1, index, source), x.scatter(0, index, 2.5), x.scatter_add(0, index, source)),
            **{
                f"{how} {own}": [y.scatter_reduce(0, index, y * 2 - 1, how, include_self=own) for y in (x, whole)]
                for how in ("sum", "prod", "mean", "amax", "amin")
                for own in (True, False)
            },
            "bags": [functional.embedding_bag(ids, x, offsets, mode=mode) for mode in ("sum", "mean", "max")],
            "bags with padding": functional.embedding_bag(ids, x, offsets, padding_idx=1, include_last_offset=True),
            "weighted bags": aten._embedding_bag(x, ids, offsets, False, 0, False, x[0])[0],
        }

    index, ids = torch.tensor([[0, 2, 1], [0, 3, 1]]), torch.tensor([3, 1, 0, 1, 2])
    check_table(table, noise(4, 5), index, ids, torch.tensor([0, 2, 2, 5]), native=native)


@pytest.mark.slow
def test_rearranging():
    def table(x):
        volume = x[None]
        return {
            "flip": x.flip(0, -1),
            "roll": (x.roll(1, 0), x.roll((-2, 9), (1, 2)), x.roll(3), x.roll(2, 0)),
            "repeat": (x.repeat(2, 1, 3), x.repeat(2, 1, 1, x.shape[1])),
            "triangles": (x.tril(), x.triu(1), (x > 0).tril(-1)),
            "diagonal": (x.diagonal(), x.diagonal(1, 2, 1), x.diagonal(-1, 0, 2)),
            "diagonal_scatter": x.diagonal_scatter(x.diagonal(1, 1, 2) * 2, 1, 1, 2),
            "as_strided": (x.as_strided((2, 3), (1, x.shape[2]), 2), x.as_strided((), ())),
            "unfold": x.unfold(1, 2, 1),
            "slice_scatter": (x.slice_scatter(x[:, 1:-1] * 2, 1, 1, -1), x.slice_scatter(x[..., ::2] * 2, 2, step=2)),
            "select_scatter": (x.select_scatter(x[:, 0], 1, -1), x.select_scatter(x[0], 0, 1)),
            "constant": (aten.constant_pad_nd(x, (1, 2, -1, 3), 1.5), aten.constant_pad_nd(x, (0, x.shape[1]))),
            "reflection": (
                aten.reflection_pad1d(x, (-1, 3)),
                aten.reflection_pad2d(x, (1, 2, 3, 0)),
                aten.reflection_pad3d(volume, (1, 2, 0, 1, 1, 0)),
            ),
            "replication": (
                aten.replication_pad1d(x, (7, -1)),
                aten.replication_pad2d(x, (1, 2, 3, 0)),
                aten.replication_pad3d(volume, (1, 2, 0, 1, 1, 0)),
            ),
            "circular": functional.pad(x, (1, 2), "circular"),
        }

    check_table(table, noise(2, 5, 6), dynamic=[{1: AUTO, 2: AUTO}], also=[(noise(2, 7, 4),)], native=True)


def test_an_index_past_one_axis_does_not_land_in_the_next():
    program = export(lambda x, rows, columns: x[rows, columns], noise(4, 3), ROWS, COLUMNS)
    with pytest.raises(tg.Error, match="out of range"):
        run(program, noise(4, 3), ROWS, COLUMNS + 2)
