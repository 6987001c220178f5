"""Dates that a file stores as numbers."""

import numpy as np

DAY = 86_400
_MOST_SECONDS = 9e12
"""The range of datetime64 in microseconds: about 285,000 years either side of 1970."""


def from_seconds(seconds: np.ndarray, epoch: str = "1970-01-01") -> np.ndarray:
    """Seconds since `epoch` as datetime64. Infinite dates, and any out of range, are missing."""
    seconds = seconds + np.datetime64(epoch, "s").astype(np.int64)
    in_range = np.where(np.abs(seconds) < _MOST_SECONDS, seconds, np.nan)
    return np.asarray(np.round(in_range * 1e6).astype("datetime64[us]"))
