"""One operation and its expected results, and the program that holds many."""

from typing import Any, NamedTuple

import numpy as np
import pytest

from support.mil_programs import mb, mil, program_of, target

torch = pytest.importorskip("torch")
F = torch.nn.functional
_rng = np.random.default_rng(7)


class Case(NamedTuple):
    op: str
    expected: list[np.ndarray]
    arguments: dict[str, Any]
    opsets: tuple[int, ...]
    fixed: tuple[str, ...]
    """The inputs whose sizes can't be symbolic."""


def case(op, expected, opsets=(15, 16, 17, 18), fixed=(), **arguments):
    """An array becomes an input of the program, unless it is a weight or the operator demands a constant."""
    results = expected if isinstance(expected, list | tuple) else [expected]
    return Case(op, [np.asarray(result) for result in results], arguments, opsets, fixed)


def since(opset):
    return tuple(range(opset, 19))


def real(*shape):
    return _rng.standard_normal(shape).astype(np.float32)


def between(low, high, *shape):
    return _rng.uniform(low, high, shape).astype(np.float32)


def whole(low, high, *shape, dtype=np.int32):
    return _rng.integers(low, high, shape).astype(dtype)


def ints(*numbers):
    return np.array(numbers, np.int32)


def by_torch(function, *arguments, **options):
    tensors = (torch.tensor(x) if isinstance(x, np.ndarray) else x for x in arguments)
    with torch.no_grad():
        result = function(*tensors, **options)
    return [x.numpy() for x in result] if isinstance(result, tuple) else result.numpy()


def program_with(cases, opset):
    """The program, its inputs, and the names of those whose sizes may be symbolic."""
    inputs, flexible = {}, set()

    def feed(one, key, name, argument):
        if isinstance(argument, tuple):
            return tuple(feed(one, key, f"{name}_{place}", part) for place, part in enumerate(argument))
        definition = mil.ops.registry.SSAOpRegistry.core_ops[one.op][target(opset)]
        is_weight = key in ("weight", "bias") or one.op.startswith("constexpr")
        is_constant = is_weight or definition.input_spec.input_types[key].const
        if is_constant or not isinstance(argument, np.ndarray):
            return lambda _: argument
        inputs[name] = argument
        if argument.dtype.kind == "f" and key not in one.fixed:
            flexible.add(name)
        return lambda variables: variables[name]

    def resolve(fed, variables):
        return [part(variables) for part in fed] if isinstance(fed, tuple) else fed(variables)

    fed = [
        {key: feed(one, key, f"{key}_{number}", argument) for key, argument in one.arguments.items()}
        for number, one in enumerate(cases)
    ]

    def body(*placeholders):
        variables, outputs = dict(zip(inputs, placeholders, strict=True)), []
        for number, (one, arguments) in enumerate(zip(cases, fed, strict=True)):
            given = {key: resolve(argument, variables) for key, argument in arguments.items()}
            results = getattr(mb, one.op)(**given, name=f"{one.op}_case{number}")
            outputs += map(_as_output, results if isinstance(results, list | tuple) else [results])
        return outputs

    return program_of(body, inputs, opset), inputs, flexible


def _as_output(result):
    """A model's outputs can have only a few types."""
    return result if result.dtype in (mil.types.fp32, mil.types.int32) else mb.cast(x=result, dtype="fp32")
