import itertools

import pytest

from tensorglass.bench.race import calibrate, race, spread


def quiet(*step):
    pass


def test_the_order_rotates():
    clock = itertools.count()
    assert race([lambda: next(clock)] * 3, 3, quiet) == [[0, 5, 7], [1, 3, 8], [2, 4, 6]]


def test_a_quiet_machine_needs_no_more_rounds():
    result = calibrate(lambda: 1.0, lambda: 1.04, 6, quiet)
    assert (len(result.times), result.settled) == (6, True)


def test_rounds_are_added_until_a_slow_spell_is_outvoted():
    twin = itertools.chain([2.0] * 4, itertools.repeat(1.0))
    result = calibrate(lambda: 1.0, lambda: next(twin), 6, quiet)
    assert (len(result.times), result.ratio) == (10, 1.0)


def test_rounds_are_bounded():
    result = calibrate(lambda: 1.0, lambda: 1.2, 3, quiet)
    assert (len(result.times), result.settled) == (15, False)


def test_spread_ignores_an_outlier_at_each_end():
    assert spread([1, 9, 10, 10, 10, 10, 10, 10, 10, 11, 50]) == pytest.approx(0.1)
    assert spread([3]) == 0
