"""Checking and running what the Core ML writer gives."""

import warnings

from tensorglass.ir.interpreter import Interpreter
from tensorglass.runtime.cache import Cache
from tensorglass.sources.model_source import ModelSource
from tensorglass.sources.pins import pin


def check_types(package):
    """coremltools builds each operation again, and holds its own inference against the stated types."""
    with warnings.catch_warnings(action="ignore"):
        import coremltools
        from coremltools.converters.mil.frontend.milproto.load import load

        model = coremltools.models.MLModel(str(package), skip_model_load=True)
        spec = model.get_spec()
        load(spec, spec.specificationVersion, model.weights_dir)
    return spec


def run_written(conversion, feeds):
    """In the interpreter. The feeds are the source's."""
    source = ModelSource(conversion.files[0], Cache(enabled=False))
    given = {conversion.renamed.get(name, name): x for name, x in feeds.items()}
    signature = source.signature()
    fitted = {
        spec.name: given[spec.name].astype(spec.dtype).reshape(given[spec.name].shape or 1) for spec in signature.inputs
    }
    results = Interpreter().run(source.read(pin(signature, None, None, None)), fitted)
    return list(results.values())
