"""Counter-based random numbers (SplitMix64).

A number is a hash of a key, so it does not depend on which worker asks for it, or when.
"""

import numpy as np

from clusterbf.kernel.common.lanes import inlined

_GOLDEN, _FIRST, _SECOND = map(
    np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


@inlined
def splitmix64(key: int, number: int) -> int:
    """A new key: the output of SplitMix64, `number` + 2 steps on from the state `key`."""
    z = np.uint64(key) + np.uint64(number + 2) * _GOLDEN
    z = (z ^ z >> np.uint64(30)) * _FIRST
    z = (z ^ z >> np.uint64(27)) * _SECOND
    return np.int64(z ^ z >> np.uint64(31))  # type: ignore[return-value]


@inlined
def uniform(key: int) -> float:
    """A uniform number strictly between 0 and 1, from the low 52 bits of a key."""
    return ((key & (1 << 52) - 1) + 0.5) * 2.0**-52
