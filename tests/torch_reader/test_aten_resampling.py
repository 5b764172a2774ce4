import pytest

pytest.importorskip("torch")

import torch
from support.aten_tables import ENGINES, check_table, noise
from torch.nn import functional

aten = torch.ops.aten
AUTO = torch.export.Dim.DYNAMIC


def resized(x, modes, targets):
    return {
        f"{mode} {target} {options}": functional.interpolate(x, mode=mode, **target, **options)
        for mode, options in modes
        for target in targets
    }


NEAREST = [("nearest", {}), ("nearest-exact", {})]
FACTORS = [{"scale_factor": factor} for factor in (2.1, 0.6, 1.05)]


@pytest.mark.slow
def test_images_of_any_size():
    options = ({}, {"align_corners": True}, {"antialias": True})
    modes = NEAREST + [(mode, option) for mode in ("bilinear", "bicubic") for option in options]

    def table(x):
        return resized(x, modes, [{"size": (1, 13)}, {"scale_factor": (2, 0.7)}])

    check_table(table, noise(1, 2, 6, 9), dynamic=[{2: AUTO, 3: AUTO}], also=[(noise(1, 2, 11, 5),)], native=True)


@pytest.mark.slow
def test_factors_that_the_sizes_do_not_show():
    filters = {
        3: [("linear", {})],
        4: [(mode, {"antialias": antialias}) for mode in ("bilinear", "bicubic") for antialias in (False, True)],
        5: [("trilinear", {})],
    }

    def table(*inputs):
        return {
            f"{x.shape} {name}": result
            for x in inputs
            for name, result in resized(x, NEAREST + filters[x.dim()], FACTORS).items()
        }

    check_table(table, noise(1, 2, 9), noise(1, 2, 5, 30), noise(1, 1, 5, 140), noise(1, 1, 3, 4, 5), tolerance=1e-4)


@pytest.mark.parametrize("native", ENGINES)
def test_grids_and_columns(native):
    def table(x, grid, columns):
        return {
            **{
                f"{mode} {padding}": aten.grid_sampler_2d(x, grid, mode, padding, (mode + padding) % 2 == 0)
                for mode in range(3)
                for padding in range(3)
            },
            "volume": functional.grid_sample(x[:, None], grid[:, None, :, :, [0, 1, 0]], align_corners=False),
            "fold": [functional.fold(y, (4, 5), 2, (1, 2), (1, 0), (2, 1)) for y in (columns, columns[0])],
        }

    check_table(table, noise(2, 3, 5, 6), noise(2, 4, 3, 2), noise(2, 8, 9), native=native)
