import math

import numpy as np
import pytest

from tensorglass.compare.metrics import IDENTICAL, UNRELATED, Deviation, difference, worst_difference
from tensorglass.compare.rows import line_up


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_metrics_of_a_right_triangle(scale):
    result = difference(np.array([4.0, 3.0]) * scale, np.array([4.0, 0.0]) * scale)
    assert result == pytest.approx((0.75, 3 * scale, 0.8), rel=1e-12, abs=0)


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_samples_of_any_magnitude_are_pooled(scale):
    deviation = Deviation()
    for got, want in ((4.0, 4.0), (3.0, 0.0)):
        deviation.include(np.array(got * scale), np.array(want * scale))
    psnr = 10 * np.log10(16 / 4.5)
    assert (deviation.relative_l2, deviation.cosine, deviation.psnr) == pytest.approx((0.75, 0.8, psnr), rel=1e-12)


def test_the_cosine_is_accurate_when_one_side_is_far_smaller():
    assert difference(np.array([4e-20, 3e-20]), np.array([4.0, 0.0])).cosine == pytest.approx(0.8, rel=1e-12)


def test_matching_nans_and_infinities_are_left_out():
    got, want = np.array([np.nan, -np.inf, 3]), np.array([np.nan, -np.inf, 2])
    assert difference(got, want) == (0.5, 1, 1)


@pytest.mark.parametrize(("got", "want"), [([np.nan], [1]), ([1], [np.nan]), ([np.inf], [-np.inf]), ([1], [1, 1])])
def test_a_stray_nan_or_another_shape_is_unrelated(got, want):
    assert difference(np.array(got), np.array(want)) == UNRELATED


def test_zeros_empty_arrays_and_unsigned_integers():
    assert difference(np.zeros(3), np.zeros(3)) == difference(np.zeros(0), np.zeros(0)) == IDENTICAL
    assert difference(np.ones(3), np.zeros(3)).relative_l2 == math.inf
    assert difference(np.uint8([1]), np.uint8([2])).max_absolute == 1


def test_the_worst_output_counts():
    want = [np.array([100.0]), np.array([1.0])]
    assert worst_difference([np.array([110.0]), np.array([-1.0])], want) == (2, 10, -1)
    assert worst_difference(want[:1], want) == UNRELATED


LOWEST = float(np.finfo(np.float32).min)


@pytest.mark.parametrize("masks", [[LOWEST], [-LOWEST], [LOWEST, LOWEST / 8], [-1e9], [-65504], [-1e4], [LOWEST, -1e4]])
def test_a_mask_does_not_hide_the_error_of_the_other_values(masks):
    rng = np.random.default_rng(0)
    want, error = 10 * rng.standard_normal(50), rng.standard_normal(50)
    mask = np.concatenate([np.zeros(20), np.resize(masks, 30)])
    a, b = (want + error)[:20], want[:20]
    relative, cosine = np.linalg.norm(a - b) / np.linalg.norm(b), a @ b / np.linalg.norm(a) / np.linalg.norm(b)

    found = difference(want + error + mask, want + mask)
    assert (found.relative_l2, found.cosine) == pytest.approx((relative, cosine))
    deviation = Deviation()
    for sample in (slice(20, 50), slice(0, 20)):  # the first is masked throughout
        deviation.include((want + error + mask)[sample], (want + mask)[sample])
    psnr = 10 * np.log10(np.abs(b).max() ** 2 / np.mean((a - b) ** 2))
    assert (deviation.relative_l2, deviation.cosine, deviation.psnr) == pytest.approx((relative, cosine, psnr))


def test_a_mask_that_is_lost_or_gained_is_an_error():
    assert difference(np.array([1.0, 2.0]), np.array([1.0, LOWEST])).relative_l2 == pytest.approx(1)
    assert difference(np.array([1.0, LOWEST]), np.array([1.0, 2.0])).relative_l2 > 1e30


@pytest.mark.parametrize("want", [[3.0, 2e4, -9e4, 3e5, -4e6, 2e7], [0.0, 0.0, 5e4, 5e4, 5e4, 5e4]])
def test_values_that_are_merely_large_are_measured_together(want):
    want = np.array(want)
    assert difference(want + 1, want).relative_l2 == pytest.approx(np.sqrt(6) / np.linalg.norm(want))


@pytest.mark.parametrize(
    ("ours", "theirs", "lone"),
    [([0, 2, 3], [0, 1, 2, 3], [1]), ([1, 2, 3], [0, 1, 2], [0, 3]), ([], [1], [1]), ([0, 1], [1, 0], [0, 0])],
)
@pytest.mark.parametrize("axis", [0, 1])
def test_a_row_that_only_one_side_has_counts_wholly_as_error(ours, theirs, lone, axis):
    table = np.diag([1.0, 2, 3, 4])
    a, b = line_up(*(np.moveaxis(table[rows], 0, axis) for rows in (ours, theirs)), [axis])
    assert ((a - b) ** 2).sum() == (table[lone] ** 2).sum()
    assert (b**2).sum() == (table[theirs] ** 2).sum()


def test_long_outputs_are_lined_up_from_their_start():
    a, b = line_up(np.arange(5000.0), np.arange(5001.0), [0])
    assert np.abs(a - b).sum() == 5000
