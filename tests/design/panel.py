"""A small panel, and the oracle for its fixed effects: dummies projected out by brute force."""

import numpy as np
import pandas as pd
from scipy.linalg import null_space

from tests.oracle import Oracle

X = ["a", "b", "c"]
FORMULA = "y ~ a + b + c"


def panel(n=90, seed=0):
    """Firms 0 to 6 meet only the years 0 to 2, and the others only 3 to 5. Firm 99 has one row."""
    rng = np.random.default_rng(seed)
    firm = np.append(rng.integers(14, size=n - 1), 99)
    year = rng.integers(3, size=n) + 3 * (firm > 6)
    data = pd.DataFrame({"firm": firm, "year": year, "sector": firm % 3, "age": year - firm % 4})
    data["shift"] = rng.choice(["early", "late", "night"], n)
    for name in *X, "z":
        data[name] = rng.normal(size=n) + np.sin(firm * rng.normal()) + year * rng.normal()
    data["w"] = rng.uniform(0.2, 5, n)
    data["y"] = 0.6 * data.a + 0.2 * data.b + 3 * np.cos(firm) + year + rng.normal(size=n)
    return data


def dummies(data, absorb):
    keys = (data[term.split(":")].astype(str).agg("|".join, axis=1) for term in absorb.split(" + "))
    return np.hstack([pd.get_dummies(key).to_numpy(float) for key in keys])


def projected(data, absorb, blocks, always=(), weights=None, **options):
    """The oracle of n − a rows: a basis of what the dummies leave, and the constant."""
    root = np.sqrt(np.ones(len(data)) if weights is None else data[weights].to_numpy())
    left = null_space((dummies(data, absorb) * root[:, None]).T)
    turn = np.column_stack([root / np.linalg.norm(root), left]).T * root
    fixed = np.column_stack([np.ones(len(data)), *(data[name] for name in always)])
    blocks = [turn @ np.asarray(block) for block in blocks]
    return Oracle(turn @ fixed, blocks, turn @ data.y.to_numpy(), **options)
