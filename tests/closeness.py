"""NumPy's comparison, but NaN equals NaN only where a test says so."""

from functools import partial

import numpy as np

assert_allclose = partial(np.testing.assert_allclose, equal_nan=False)  # noqa: TID251
