"""One module for each family of operators. Importing this package registers them all."""

from tensorglass.formats.torch.operators import (  # noqa: F401
    activations,
    complex_numbers,
    control,
    factories,
    indexing,
    matmul,
    norms,
    pointwise,
    quantized,
    rearranging,
    recurrent,
    reductions,
    resampling,
    scalars,
    selection,
    sizes,
    spectra,
    transformers,
    views,
    windows,
)
