"""Builds ML Programs with coremltools, and runs them. Importing this skips a test module where that is missing."""

import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest

import tensorglass as tg
from tensorglass.formats.coreml.model import CoreMlModel
from tensorglass.formats.coreml.package import main_file
from tensorglass.ir.dtypes import DType
from tensorglass.ir.interpreter import Interpreter
from tensorglass.ir.types import TensorType

logging.getLogger("coremltools").setLevel(logging.ERROR)
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    ct = pytest.importorskip("coremltools")
mil = ct.converters.mil.mil
mb, types = mil.Builder, mil.types


def target(opset):
    return getattr(ct.target, f"iOS{opset}")


def spec_of(array, shape=None):
    """A string in `shape` is a symbol."""
    sizes = [mil.get_new_symbol() if isinstance(n, str) else n for n in (array.shape if shape is None else shape)]
    return mb.TensorSpec(tuple(sizes), types.numpy_type_to_builtin_type(array.dtype))


def program_of(body, inputs, opset=18, shapes=None):
    """`body` takes a variable for each of the arrays in the dict `inputs`, in order, and returns one or several."""
    specs = {name: spec_of(array, (shapes or {}).get(name)) for name, array in inputs.items()}
    with mil.Function(specs, opset_version=target(opset)) as function:
        results = body(*function.inputs.values())
        function.set_outputs(list(results) if isinstance(results, list | tuple) else [results])
    program = mil.Program()
    program.add_function("main", function)
    return program


def save(program, path, opset=18, **options):
    """As a .mlpackage. None of coremltools' optimisations run, so each operation stays as it was built."""
    options = {"pass_pipeline": ct.PassPipeline.EMPTY, "compute_precision": ct.precision.FLOAT32} | options
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = ct.convert(
            program, convert_to="mlprogram", minimum_deployment_target=target(opset), skip_model_load=True, **options
        )
        model.save(str(path))
    return path


def interpret(path, inputs):
    """The outputs as a list, from the NumPy interpreter on the graph as it was read."""
    model = CoreMlModel(main_file(path) if path.is_dir() else path)
    graph = model.read({name: TensorType(DType.of(x.dtype), x.shape) for name, x in inputs.items()}, {})
    return list(Interpreter().run(graph, inputs).values())


def run(body, inputs, opset=18, shapes=None, native=True):
    """The outputs as a list. `shapes` makes sizes symbolic, as in {"x": ("n", 3)}."""
    inputs = {name: np.asarray(array) for name, array in inputs.items()}
    with tempfile.TemporaryDirectory() as folder:
        path = save(program_of(body, inputs, opset, shapes), Path(folder, "m.mlpackage"), opset)
        return list(tg.compile(path).run(inputs).values()) if native else interpret(path, inputs)
