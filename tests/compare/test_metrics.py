import math

import numpy as np
import pytest

from tensorglass.compare.metrics import IDENTICAL, UNRELATED, difference, worst_difference


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_metrics_of_a_right_triangle(scale):
    result = difference(np.array([4.0, 3.0]) * scale, np.array([4.0, 0.0]) * scale)
    assert result == pytest.approx((0.75, 3 * scale, 0.8), rel=1e-12, abs=0)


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
