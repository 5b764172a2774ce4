"""One module for each family of operators. Importing this package registers them all."""

from tensorglass.formats.coreml.operators import (  # noqa: F401
    compression,
    convolution,
    detection,
    elementwise,
    indexing,
    lists,
    matmul,
    norms,
    quantization,
    randomness,
    recurrent,
    reductions,
    resizing,
    shapes,
)
