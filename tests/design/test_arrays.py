import numpy as np
import pandas as pd
import pytest

from clusterbf.design.arrays import design_from_arrays
from clusterbf.design.new_rows import encode
from clusterbf.errors import InputError


@pytest.fixture
def X():
    return np.random.default_rng(5).normal(size=(10, 3))


y = np.arange(10.0)


def test_the_array_is_not_copied(X):
    design = design_from_arrays(X, y)
    assert [term.name for term in design.terms] == ["x1", "x2", "x3"]
    assert np.shares_memory(design.candidates, X)
    np.testing.assert_array_equal(design.fixed, np.ones((10, 1)))


def test_a_frame_keeps_its_names_and_is_matched_by_them(X):
    frame = pd.DataFrame(X, columns=["y", "my var", "c"], copy=False)
    design = design_from_arrays(frame, pd.Series(y), intercept=False)
    assert [term.name for term in design.terms] == ["y", "my var", "c"]
    assert np.shares_memory(design.candidates, X)
    fixed, candidates = encode(design.coding, frame.iloc[:, ::-1])[:2]
    assert fixed.shape == design.fixed.shape == (10, 0)
    np.testing.assert_array_equal(candidates, X)


@pytest.mark.parametrize("always", ["b", ["b"], 1, [1], np.array([1])])
def test_always_by_name_or_position(X, always):
    design = design_from_arrays(X, y, names=list("abc"), always=always)
    assert design.fixed_names == ("Intercept", "b")
    for fixed, candidates in ((design.fixed, design.candidates), encode(design.coding, X)[:2]):
        np.testing.assert_array_equal(fixed[:, 1], X[:, 1])
        np.testing.assert_array_equal(candidates, X[:, [0, 2]])


def test_missing_values_and_zero_weights_drop_rows(X):
    X[0, 1] = np.nan
    design = design_from_arrays(X, np.ma.masked_equal(y, 1), weights=np.abs(y - 2))
    np.testing.assert_array_equal(design.candidates, X[3:])
    np.testing.assert_array_equal([design.y, design.weights], [y[3:], y[3:] - 2])
    assert design.notes[0] == "Dropped 2 of 10 rows for missing values in x2 (1), y (1)."


def test_a_series_is_matched_to_an_array_by_position(X):
    backwards = pd.Series(y + 1)[::-1]
    design = design_from_arrays(X, backwards, weights=backwards)
    np.testing.assert_array_equal([design.y, design.weights], [backwards, backwards])
    with pytest.raises(InputError, match="different orders"):
        design_from_arrays(pd.DataFrame(X), backwards)


def test_new_rows(X):
    coding = design_from_arrays(X, y).coding
    np.testing.assert_array_equal(encode(coding, X[4])[1], X[[4]])
    with pytest.raises(InputError, match="3 columns"):
        encode(coding, X[:, :2])


def test_bad_arrays(X):
    for arguments, message in [
        ({"X": np.where(X[3, 2] == X, np.inf, X)}, "x3 is infinite in row 4"),
        ({"y": np.where(y == 3, np.inf, y)}, "y is infinite in row 4"),
        ({"X": X + 1j}, "real numbers"),
        ({"X": [["a"]] * 10}, "real numbers"),
        ({"X": pd.DataFrame({"f": list("ab") * 5})}, "use a formula"),
        ({"X": X[None]}, "rows and columns"),
        ({"y": y[1:]}, "each of the 10 rows"),
        ({"names": ["a", "b"]}, "each of 3 columns"),
        ({"names": ["a", "b", "a"]}, "called 'a'"),
        ({"always": "x4"}, "Unknown column"),
        ({"always": [3]}, "from 0 to 2"),
        ({"always": [True, False, False]}, "from 0 to 2"),
        ({"always": [0, 1, 2]}, "no candidate"),
    ]:
        with pytest.raises(InputError, match=message):
            design_from_arrays(**{"X": X, "y": y} | arguments)
