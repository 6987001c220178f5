"""What an enumeration leaves until it is read, and what later fits share with earlier ones."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clusterbf as cbf
from clusterbf._util.deferred import Deferred
from clusterbf.engines.full import engine, job
from clusterbf.families.glm.fitting.marginal import LaplaceMarginal
from tests.builders import fit, outcome_table, planted_table, reloaded, table, table_oracle
from tests.closeness import assert_allclose


def counting(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(1) or function(*given))
    return calls


def test_a_thunk_runs_once_among_threads_and_again_after_a_failure():
    outcomes = [ZeroDivisionError(), None, "too often"]

    def compute():
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    thunk = Deferred(compute)
    with pytest.raises(ZeroDivisionError):
        thunk()
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda _: thunk(), range(8))) == [None] * 8
    assert outcomes == ["too often"]


def test_few_models_get_their_second_pass_once_and_only_when_it_is_needed(monkeypatch):
    passes, data = counting(monkeypatch, job, "_second_pass"), table()
    result = fit(data, model_prior="scott-berger")
    assert_allclose(result.inclusion, table_oracle(data).posterior().inclusion, atol=1e-10)
    assert result.median_model
    assert not passes
    result.summary(), result.draws(), result.to_dict()
    assert len(passes) == 1


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ .", {"prior": ["robust", "tess1"], "model_prior": ["uniform", "auto"]}),
        ("y ~ x0:x1 + x2:f + x0 + x1 + x2 + f", {"heredity": "strong", "max_size": 4}),
        ("y ~ .", {"exclusive": "x5 + x6 + f", "dilution": 0.5}),
    ],
)
def test_two_passes_give_what_one_does(formula, options, monkeypatch):
    data = planted_table(60, [0, 1, 0, 0.4, 0, 0, 0.2]).assign(f=np.resize(list("pqr"), 60))
    two = fit(data, formula, **options)
    monkeypatch.setattr(engine, "_REPEATED_MODELS", 0)
    one = fit(data, formula, **options)
    assert_allclose(two.compare(), one.compare(), atol=1e-12)
    assert list(two.top_models["terms"]) == list(one.top_models["terms"])
    assert_allclose(two.coefficients.astype(float), one.coefficients.astype(float), atol=1e-11)
    for seed in 0, 1:
        assert_array_equal(two.draws(50, seed).models, one.draws(50, seed).models)


def test_logistic_coefficients_are_drawn_when_they_are_first_read(monkeypatch):
    drawn = counting(monkeypatch, LaplaceMarginal, "average_sample")
    result = fit(outcome_table(60, [1.0, 0]), family="binomial")
    assert len(result.inclusion) == 2
    assert len(result.top_models) == 4
    assert not drawn
    assert result.coefficients.equals(result.coefficients)
    assert len(drawn) == 1


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_copy_is_whole_and_later_changes_to_the_data_reach_none(family, tmp_path, monkeypatch):
    data = outcome_table(60, [1.0, 0])

    def spoiled():
        X, y = data.drop(columns="y").to_numpy(float, copy=True), data.y.to_numpy(float, copy=True)
        weights = np.resize([1.0, 2.0], 60)
        result = cbf.fit_arrays(X, y, family=family, weights=weights)
        X[:] = y[:] = weights[:] = np.nan
        return result

    expected = fit(data, family=family, weights=np.resize([1.0, 2.0], 60)).coefficients
    copies = pickle.dumps(spoiled()), copy.deepcopy(spoiled()), reloaded(spoiled(), tmp_path)
    monkeypatch.setattr(Deferred, "__call__", lambda _: pytest.fail("a copy has work left"))
    for each in pickle.loads(copies[0]), *copies[1:]:
        assert_allclose(each.coefficients.astype(float), expected.astype(float), atol=1e-9)


def test_fits_of_one_shape_share_nothing_that_depends_on_the_data():
    for seed, signal in enumerate([0, 1, 1e3, 0.1]):
        data = planted_table(30, [signal, 0, 0.5, 0], seed)
        true = table_oracle(data).posterior("tess1")
        result = fit(data, prior="tess1", model_prior="scott-berger")
        assert_allclose(result.inclusion, true.inclusion, atol=1e-10)
        assert result.log_normalizer == pytest.approx(true.log_normalizer, abs=1e-8)


def test_no_cache_keeps_a_problem_alive():
    result = fit(table())
    result.summary()
    problem = weakref.ref(result.problem)
    del result
    gc.collect()
    assert problem() is None
