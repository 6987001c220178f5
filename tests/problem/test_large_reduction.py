"""The reduction for very many columns, against the dense reduction of the same design."""

import io
import pickle
from dataclasses import replace

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from clusterbf._util import hdf
from clusterbf.analysis.build import build_problem
from clusterbf.design.build import build_design
from clusterbf.options import Settings
from clusterbf.problem import regression as sizes
from clusterbf.problem.large_dependencies import triangle_of_large
from clusterbf.store.version3.problem import pack_problem, unpack_problem
from tests.builders import frame, problem_of, regression
from tests.closeness import assert_allclose

TALL, WIDE = 200, 24


def table(n, p=30):
    data = frame(*regression(n, p, seed=n))
    return data.assign(w=np.random.default_rng(1).uniform(0.5, 2, n))


@pytest.fixture
def both(monkeypatch):
    """The design, its small problem and its large one. The limit stays low afterwards."""

    def build(data, formula="y ~ . - w", **options):
        design = build_design(formula, data, **options)
        monkeypatch.setattr(sizes, "MAX_PAIRWISE_COLUMNS", 500)
        small = build_problem(design, Settings())
        monkeypatch.setattr(sizes, "MAX_PAIRWISE_COLUMNS", 10)
        return design, small, build_problem(design, Settings())

    return build


def assert_same_numbers(small, large, tolerance=1e-11):
    one, other = small.regression, large.regression
    assert other.factor.flags.f_contiguous and len(other.factor) <= other.n
    assert (one.n, one.k0, small.terms) == (other.n, other.k0, large.terms)
    assert_array_equal(one.kept, other.kept)
    assert_allclose(other.factor.T @ other.factor, one.factor.T @ one.factor, atol=tolerance)
    for name in ("lengths", "effective_sizes", "fixed_fit"):
        expected = getattr(one, name)
        assert_allclose(getattr(other, name), expected, rtol=100 * tolerance, atol=100 * tolerance)
    roots = [each.fixed_root @ each.fixed_root.T for each in (one, other)]
    assert_allclose(*roots, rtol=100 * tolerance, atol=tolerance)


def broken(design, problem, change=None):
    """Whether each fitted row breaks a relation, once one column has been changed."""
    rows = np.hstack([design.fixed, design.candidates])
    if change:
        rows[:, len(design.fixed_names) + [t.name for t in design.terms].index(change)] += 0.1
    return (np.abs(rows @ problem.regression.relations.T) > 1).any(axis=1)


@pytest.mark.parametrize("n", [WIDE, 40, TALL])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w"},
        {"always": "x1 + x2 + I(x1 - x2)", "weights": "w"},
        {"formula": "y ~ . - w - 1"},
        {"formula": "y ~ . - w - 1", "always": "x3"},
    ],
)
def test_the_numbers_are_those_of_the_dense_reduction(both, n, options):
    design, small, large = both(table(n), **options)
    assert large.regression.large
    assert_same_numbers(small, large)
    assert_allclose(large.regression.thresholds, small.regression.thresholds, rtol=1e-6)
    assert large.fingerprint == small.fingerprint
    assert large.notes == small.notes
    assert not broken(design, large).any()


@pytest.mark.parametrize("n", [WIDE, TALL])
def test_copies_and_explained_columns_are_found(both, n):
    data = table(n)
    data = data.assign(same=data.x2, turned=3 - 2 * data.x2, one=1.0, none=0.0, again=data.x1 / 7)
    design, small, large = both(data, always="x1")
    assert_same_numbers(small, large)
    assert large.left_out == ("one", "none", "again")
    tied = np.array(large.reported.names)[~large.reported.identified]
    assert list(tied) == ["Intercept", "x2", "same", "turned"]
    assert set(large.notes) <= set(small.notes)
    assert "Dependent columns, counted by their rank: x2, turned." in large.notes
    assert not broken(design, large).any()
    for name in ("same", "turned", "one", "none", "again"):
        assert broken(design, large, name).all()
    assert not broken(design, large, "x3").any()


@pytest.mark.parametrize("n", [WIDE, TALL])
def test_rounded_copies_are_restored_and_near_ones_stand(both, n):
    data = table(n)
    data["kelvin"] = (data.x2 + 273.15).round(4)
    data["single"] = (2.54 * data.x3).astype(np.float32)
    data["again"] = (data.x1 / 7).astype(np.float32)
    data["near"] = data.x4 + 1e-4 * np.random.default_rng(2).normal(size=n)
    design, small, large = both(data, always="x1")
    assert_same_numbers(small, large, 1e-6)
    assert large.fingerprint == small.fingerprint
    assert sorted(large.notes) == sorted(small.notes)
    tied = np.array(large.reported.names)[~large.reported.identified]
    assert list(tied) == ["Intercept", "x2", "x3", "kelvin", "single"]
    columns = dict(zip(large.columns, large.regression.factor.T, strict=False))
    assert_array_equal(columns["kelvin"], columns["x2"])
    assert not broken(design, large).any()
    assert broken(design, large, "kelvin").all()


def test_with_enough_rows_longer_dependencies_are_found(both):
    data = table(TALL)
    data["total"] = data.x1 + data.x2 + data.x3
    data["rounded"] = (data.x4 - data.x5 + data.x6 + 9).astype(np.float32)
    data["copy"] = data.total
    design, small, large = both(data)
    assert_same_numbers(small, large, 1e-7)
    assert_array_equal(large.regression.unidentified, small.regression.unidentified)
    assert "Dependent columns, counted by their rank: x4, x5, x6, rounded." in large.notes
    assert np.linalg.matrix_rank(large.regression.factor[:, :-1], 1e-13) == 30
    assert not broken(design, large).any()
    assert broken(design, large, "x5").all()


@pytest.mark.parametrize("n", [WIDE, TALL])
def test_a_rounded_copy_of_the_response_fits_it_exactly(both, n):
    data = table(n)
    _, _, large = both(data.assign(leak=(data.y / 3).astype(np.float32)))
    assert_array_equal(*large.regression.factor.T[-2:])
    assert not large.regression.unidentified.any()


def test_neighbours_in_a_smooth_spectrum_are_no_copies():
    rng = np.random.default_rng(0)
    waves = np.cos(np.outer(np.arange(6), np.linspace(0, 0.05, 600)))
    problem = problem_of((rng.normal(size=(40, 6)) @ waves).T, rng.normal(size=40))
    assert problem.regression.large and not problem.regression.unidentified.any()
    assert not any("depend" in note for note in problem.notes)


def test_few_columns_among_many_constants_make_a_small_regression(both):
    data = table(TALL, 6).assign(**{f"c{j}": float(j) for j in range(20)})
    design, small, large = both(data.assign(copy=data.x2))
    assert not large.regression.large
    assert_allclose(abs(large.regression.factor), abs(small.regression.factor), atol=1e-14)
    assert_array_equal(large.regression.kept, small.regression.kept)
    assert large.notes == small.notes
    assert not broken(design, large).any()
    assert broken(design, large, "copy").all() and broken(design, large, "c3").all()


def test_notes_give_the_first_few_of_many():
    X, y = regression(30, 400)
    problem = problem_of([*X.T, *X.T, *np.ones((300, 30))], y)
    assert problem.regression.unidentified[1:].all()
    assert "There are 397 more sets of dependent columns." in problem.notes
    assert sum(map(len, problem.notes)) < 1000


def stored(problem):
    image = hdf.image(pack_problem(problem), {})
    with h5py.File(io.BytesIO(image)) as file:
        return unpack_problem(hdf.read(file)), len(image)


def test_a_regression_keeps_only_the_columns_asked_for():
    X, y = regression(300, 700)
    problem = problem_of([*X.T, X[:, 5]], y)
    whole, size = stored(problem)
    assert whole.regression.held is None and whole.regression.factor.flags.f_contiguous
    assert_array_equal(whole.regression.factor, problem.regression.factor)
    assert_array_equal(whole.regression.relations.toarray(), problem.regression.relations.toarray())

    few = problem.regression.restricted_to([9, 3, 9])
    expected = problem.regression.factor * np.isin(np.arange(702), [3, 9, 701])
    again, smaller = stored(replace(problem, regression=few))
    for each in (few, again.regression, pickle.loads(pickle.dumps(few))):
        assert list(each.held) == [3, 9] and each.factor.flags.f_contiguous
        assert_array_equal(each.factor, expected)
    assert max(smaller, len(pickle.dumps(few))) < size / 5
    assert list(few.restricted_to([3, 4]).held) == [3]
    small = problem_of(X.T[:5], y).regression
    assert small.restricted_to([1]) is small


@pytest.mark.parametrize("n", [TALL, WIDE])
def test_the_square_triangle_is_that_of_the_dense_reduction(both, n):
    data = table(n)
    data = data.assign(x7=-3 * data["x2"], x12=data["x4"] + data["x20"], x25=data["x2"])
    _, small, large = both(data)
    found, true = triangle_of_large(large.regression), small.regression.factor
    assert_array_equal(found.diagonal()[:-1] != 0, true.diagonal()[:-1] != 0)
    assert_allclose(np.abs(found), np.abs(true), atol=1e-10)
