"""The weights that the bodies of branches and loops read, which are stored in the main graph."""

from __future__ import annotations

import dataclasses
import hashlib

from tensorglass.formats.onnx.writer.draft import Call, Draft, Tensor


def share_weights(draft: Draft) -> None:
    """Stores equal ones once. Both branches of a merged decoder have rearranged a copy of each for themselves."""
    first: dict[object, Tensor] = {}

    def shared(x: Tensor | None) -> Tensor | None:
        if x is None or x.data is None:
            return x
        return first.setdefault((x.dtype, x.data.shape, hashlib.sha256(x.data.tobytes()).digest()), x)

    for body in [body for call in draft.walk() for body in call.bodies]:
        calls, body.calls = body.calls, []
        for call in calls:
            call.inputs = list(map(shared, call.inputs))
            if _dequantizes_matrix(call):
                # ONNX Runtime's exact mode fails to load a model in which two nodes share a zero point.
                call.inputs[2:] = [x and dataclasses.replace(x) for x in call.inputs[2:]]
                call.inputs = [x and _made_local(body, x, call) for x in call.inputs]
            body.calls.append(call)


def _dequantizes_matrix(call: Call) -> bool:
    if call.op_type != "DequantizeLinear" or not all(x is None or x.data is not None for x in call.inputs):
        return False
    codes = call.inputs[0]
    return bool(codes and codes.dtype.is_integer and len(codes.shape or ()) == 2)


def _made_local(body: Draft, x: Tensor, user: Call) -> Tensor:
    """ONNX Runtime fuses a product with its quantized weights, and fails to load if they are in an outer graph.

    It folds this idle transpose into a local copy first. It would drop an Identity, and has no Reshape for int4.
    """
    body.provenance = user.provenance
    return body.call("Transpose", x, perm=list(range(len(x.shape or ()))) or None)
