import numpy as np
import pytest

import tensorglass as tg
from tensorglass.generate.sampling import Sampler

SHARES = np.array([0.1, 0.4, 0.0, 0.2, 0.3])
LOGITS = np.log(SHARES, out=np.full(5, -np.inf), where=SHARES > 0).astype(np.float32)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "weights"),
    [
        (None, None, None, [0, 1, 0, 0, 0]),
        (0, 3, 0.9, [0, 1, 0, 0, 0]),
        (1e-320, None, None, [0, 1, 0, 0, 0]),
        (1, None, None, [1, 4, 0, 2, 3]),
        (1, 99, 1, [1, 4, 0, 2, 3]),
        (0.5, None, None, [1, 16, 0, 4, 9]),
        (None, 2, None, [0, 4, 0, 0, 3]),
        (None, None, 0.75, [0, 4, 0, 2, 3]),
        (1, 3, 0.75, [0, 4, 0, 0, 3]),
        (1, None, 1e-9, [0, 1, 0, 0, 0]),
    ],
)
def test_frequencies(temperature, top_k, top_p, weights):
    sampler, expected = Sampler(temperature, top_k, top_p, seed=0), np.divide(weights, sum(weights))
    seen = np.bincount([sampler.choose(LOGITS) for _ in range(2500)], minlength=5) / 2500
    np.testing.assert_allclose(seen, expected, atol=0.04)  # four standard deviations
    np.testing.assert_array_equal(seen == 0, expected == 0)


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("logits", [[9, np.nan], [1, np.inf], [-np.inf, -np.inf]])
def test_logits_that_are_not_finite_are_an_error(temperature, logits):
    with pytest.raises(tg.RunError, match="not finite"):
        Sampler(temperature, None, None, None).choose(np.array(logits, np.float16))
