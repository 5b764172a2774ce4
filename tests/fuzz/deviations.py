"""Where ONNX Runtime is no judge: it departs from the specification, or that leaves the result open.

An entry excuses only the first node at which ONNX Runtime differs. Native code must match the interpreter regardless.
"""

import numpy as np

ONNXRUNTIME_EXCUSED = "ONNX Runtime excused"


def _has_nan(arrays):
    return any(x.dtype.kind == "f" and np.isnan(x).any() for x in arrays)


def _has_infinity(arrays):
    return any(x.dtype.kind == "f" and np.isinf(x).any() for x in arrays)


def _is_not_finite(arrays):
    return _has_nan(arrays) or _has_infinity(arrays)


def _masks_what_is_not_finite(arrays):
    return len(arrays) == 5 and _is_not_finite(arrays[2:3]) and np.isneginf(np.atleast_1d(arrays[3])).all(-1).any()


def _cancels(arrays):
    return np.abs(arrays[-1]).sum() < 1e-3 * np.abs(arrays[0]).sum()


_DEVIATIONS = (
    (
        "NaN has no specified order",
        {"ArgMax", "ArgMin", "TopK", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin"},
        _has_nan,
    ),
    ("ReduceLogSumExp skips what is not finite", {"ReduceLogSumExp"}, _is_not_finite),
    (
        "a maximum starts from the lowest finite number",
        {"MaxPool", "GlobalMaxPool"},
        lambda x: np.isneginf(x[-1]).any(),
    ),
    # It computes x * a + (bias - mean * a), with a = scale / deviation, and so subtracts infinities.
    ("a norm is regrouped", {"InstanceNormalization", "BatchNormalization"}, lambda x: _has_infinity(x[1:-1])),
    # The prose has the largest finite number as the default bound, but the operator's function body has no bound.
    ("Clip without a bound makes infinity finite", {"Clip"}, _has_infinity),
    # Its approximation is accurate in absolute terms only, and gives 0 where the result is tiny.
    ("Sigmoid loses a result that is tiny throughout", {"Sigmoid"}, lambda x: np.abs(x[-1]).max(initial=0) < 1e-2),
    # The prose gives zeros for a query that may see no key. It multiplies the values by weights of zero.
    ("a fully masked query reads the values", {"Attention"}, _masks_what_is_not_finite),
    # The operator's function body gives zeros only where the mask hides every key, and NaN here.
    ("a query whose scores are all -inf gives zeros", {"Attention"}, lambda x: _has_infinity(x[:2])),
    # The interpreter adds in float64. The order and the width of the partial sums are left open.
    ("a sum that cancels shows its rounding", {"ReduceSum"}, _cancels),
    # Whether a pixel of weight zero is read at all is left open.
    ("Resize spreads what is not finite differently", {"Resize"}, _is_not_finite),
)

_REFUSALS = {
    "NOT_IMPLEMENTED": "it has no kernel for the type",
}


def known_deviation(node, arrays):
    """`arrays` are what the node reads and gives."""
    present = _operators(node)
    reasons = (reason for reason, operators, applies in _DEVIATIONS if operators & present and applies(arrays))
    return next((f"{ONNXRUNTIME_EXCUSED}: {reason}" for reason in reasons), None)


def known_refusal(message):
    return next((f"{ONNXRUNTIME_EXCUSED}: {reason}" for text, reason in _REFUSALS.items() if text in message), None)


def _operators(node):
    return {node.op_type}.union(*(_operators(inner) for attribute in node.attribute for inner in attribute.g.node))
