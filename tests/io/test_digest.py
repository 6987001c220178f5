"""The hash of what was given: equal for a copy, and for nothing else."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest

from clusterbf.io import digest as module
from clusterbf.io.digest import digest
from clusterbf.io.labelled import Coded

LONG = np.arange(3000.0)


def nudged(values, at):
    values = np.array(values)
    values[at] = np.nextafter(values[at], np.inf)
    return values


def column(values, dtype=None, name="a"):
    return pd.DataFrame({"first": [0.5, 1.5], name: pd.Series(values, dtype=dtype), "last": 1.0})


DIFFERENT = [
    *(None, "None", 1, True, 1.0, "1", (), [()], ["ab", "c"], ["a", "bc"], [["a"], "b"]),
    *([["a", "b"]], {"a": 0.1}, {"b": 0.1}, {"a": 0.2}),
    *(LONG, nudged(LONG, 1500), LONG.reshape(2, -1), LONG.reshape(-1, 2), LONG.astype("f4")),
    *(np.ma.masked_equal(LONG, 7), np.ma.masked_equal(LONG, 8), list(LONG), LONG.astype(object)),
    *(pd.Series(LONG), pd.Series(LONG, name="y"), pl.Series("y", LONG), pl.Series("z", LONG)),
    *(pl.DataFrame({"a": LONG}), pl.LazyFrame({"a": nudged(LONG, 1500)})),
    *(column([1, 2]), column([2, 1]), column([1, 2], name="b"), column([1, 2], "f4")),
    *(column([1, 2], "f8"), column([2**60, 1]), column([2**60 + 1, 1]), column([True, False])),
    *(column([1, None], "Int64"), column([None, 1], "Int64"), column([2**60, None], "Int64")),
    *(column([2**60 + 1, None], "Int64"), column(["1", "2"]), column([1, "2"]), column([[1], 2])),
    *(column(["u", "v"], "category"), column(["v", "u"], "category")),
    column(["v", "u"], pd.CategoricalDtype(["v", "u"])),
    *(column([Coded(1, "no"), Coded(yes, "yes")], "category") for yes in (2, 3)),
    *(column(pd.to_datetime(["2020-01-01", day])) for day in ("2020-01-02", "2020-01-03")),
]


def test_all_that_differs_is_told_apart_and_no_copy_is():
    found = list(map(digest, DIFFERENT))
    assert len(set(found)) == len(found)
    assert [digest(copy.deepcopy(each)) for each in DIFFERENT] == found


@pytest.mark.parametrize("at_once", [1, 7, 12, 1000])
def test_every_cell_counts_however_it_lies_in_memory(at_once, monkeypatch):
    monkeypatch.setattr(module, "CELLS_PER_BLOCK", at_once)
    X = np.random.default_rng(0).normal(size=(4, 7))

    def table(X):
        return pd.DataFrame(X).assign(text="a")[[0, 1, "text", *range(2, 7)]]

    for make in np.array, table:
        assert digest(make(X)) == digest(make(np.asfortranarray(X)))
        found = {digest(make(nudged(X, at))) for at in np.ndindex(X.shape)}
        assert len(found | {digest(make(X))}) == X.size + 1
