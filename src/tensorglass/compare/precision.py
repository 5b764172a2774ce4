"""The names under which repair reads the table of tolerances."""

from collections.abc import Iterable

from tensorglass.compare.tolerances import computed_types as computed_types
from tensorglass.compare.tolerances import rounding_bounds
from tensorglass.ir.dtypes import DType


def rounding_allowance(types: Iterable[DType]) -> float:
    return rounding_bounds(types).good
