"""Limits on the runs that are excused, so that a fault can't hide among them."""

import math
from collections import Counter

from fuzz.deviations import ONNXRUNTIME_EXCUSED
from fuzz.judge import AGREED, ILL_CONDITIONED

_RATES = {ILL_CONDITIONED: 38 / 40_000, ONNXRUNTIME_EXCUSED: 274 / 40_000}
"""As measured by `python -m fuzz 0 20000`."""
_RUNS_PER_GRAPH = 2
_DEVIATIONS = 3


def usual_limits(runs):
    """For any range of seeds: the measured rate, three standard deviations, and one graph.

    The runs of a graph are often excused together, which multiplies the variance.
    """
    return {
        kind: int(rate * runs + _DEVIATIONS * math.sqrt(_RUNS_PER_GRAPH * rate * runs)) + _RUNS_PER_GRAPH
        for kind, rate in _RATES.items()
    }


def exceeded(verdicts, limits):
    """A sentence for each kind of excuse that is over its limit. A kind without a limit is never allowed."""
    kinds = Counter(verdict.partition(":")[0] for verdict in verdicts if verdict != AGREED)
    return [
        f"{kind}: {count} of {len(verdicts)} runs, but the limit is {limits.get(kind, 0)}"
        for kind, count in kinds.items()
        if count > limits.get(kind, 0)
    ]
