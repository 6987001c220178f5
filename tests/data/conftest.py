import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table():
    """48 rows: numbers a, b and c, the integers k, the factors f and g, and a boolean."""
    rng = np.random.default_rng(1)
    columns = {name: rng.uniform(1, 5, 48) for name in "yabc"}
    return pd.DataFrame(
        columns
        | {
            "k": rng.integers(100, 200, 48),
            "f": np.resize(["lo", "mid", "hi"], 48),
            "g": np.resize(list("pqrs"), 48),
            "flag": rng.random(48) < 0.5,
        }
    )


@pytest.fixture
def write(tmp_path):
    def write(text, name="data.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write
