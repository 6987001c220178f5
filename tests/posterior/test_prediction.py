import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

import clusterbf as cbf
from tests.builders import candidates, fit, positions, table, table_oracle
from tests.closeness import assert_allclose
from tests.oracle import PRIORS, Oracle
from tests.posterior.drawing import quick


def assert_exact(result, naive, new, fixed, columns, rtol=1e-8, weights=1.0):
    lacks_variance = naive.n <= naive.k0 + 2
    truth = naive.posterior(result.prior, result.model_prior)
    best = positions(result, result.top_models["terms"][0])
    for name, model in {"average": None, "median": truth.median_model, "best": best}.items():
        mean, sd = truth.average(model).predict(fixed, columns, weights)
        predicted = result.predict(new, name, count=100, weights=weights)
        assert_allclose(predicted["mean"], mean, rtol=rtol)
        assert_allclose(predicted["sd"], sd, rtol=rtol, equal_nan=lacks_variance)
        assert predicted["sd"].isna().all() == lacks_variance
        assert np.all(predicted["lower"] < predicted["upper"])


def assert_exact_plain(data, new, rtol=1e-8, digits=None, **options):
    result, ones = fit(data, **options), np.ones((len(new), 1))
    naive = table_oracle(data, digits=digits, max_size=options.get("max_size"))
    assert_exact(result, naive, new, ones, candidates(new), rtol)


@pytest.mark.parametrize("prior", quick(PRIORS, "robust", "tess1", "bic"))
def test_mean_and_sd_are_exact(prior):
    assert_exact_plain(table(p=4), table(n=3, p=4, seed=1), prior=prior)


@pytest.mark.parametrize(("n", "p", "rows"), [(30, 1, 1), (6, 7, 4), (3, 1, 2)])
def test_one_candidate_one_row_wide_tables_and_no_variance(n, p, rows):
    assert_exact_plain(table(n, p), table(rows, p, seed=1), max_size=p)


def test_the_null_model_as_the_best():
    data = table().assign(y=np.random.default_rng(3).standard_normal(30))
    assert fit(data).median_model == ()
    assert_exact_plain(data, table(n=3, seed=1))


def test_columns_far_from_zero_do_not_cancel():
    shift = [1e7, -1e7, 0, 0]
    assert_exact_plain(table(p=3) + shift, table(n=3, p=3, seed=1) + shift, rtol=1e-7, digits=40)


def with_near_copy(p):
    data = table(p=p)
    return data.assign(x1=data["x0"] + 1e-9 * np.random.default_rng(1).standard_normal(30))


def test_a_near_copy_costs_no_standard_deviation_its_digits():
    data = with_near_copy(3)
    assert_exact_plain(data, data[:5], rtol=1e-5, digits=50)
    assert_allclose(
        fit(data).coefficients["sd"],
        table_oracle(data, digits=50).posterior().average().sd,
        rtol=1e-5,
    )


@pytest.mark.slow
def test_raw_powers_up_to_the_sixth():
    rng = np.random.default_rng(0)
    x = rng.uniform(3, 9, 40)
    data = pd.DataFrame({f"x{j}": x**j for j in range(1, 7)})
    data["y"] = np.sin(2 * x) + 0.05 * rng.standard_normal(40)
    assert_exact_plain(data, data[:5], digits=50)


def test_a_near_copy_among_too_many_terms_to_refit_leaves_every_sd_a_number():
    """Widening the copy's difference changes no span that holds both, and others hardly at all."""
    data = with_near_copy(17)
    data[["x0", "x1"]] += 3
    result, apart = fit(data), fit(data.assign(x1=data.x0 + 1e5 * (data.x1 - data.x0)))
    new = data.assign(x1=data.x0)
    found, expected = (each.predict(new, level=None)["sd"] for each in (result, apart))
    assert_allclose(found, expected, rtol=3e-3)
    assert_allclose(*(each.coefficients["sd"]["Intercept"] for each in (result, apart)), rtol=0.1)
    assert not result.covariance.isna().any(axis=None)
    assert any("come from drawn models" in note for note in result.notes)


def test_a_close_fit():
    data = table(p=3)
    data["y"] = data["x0"] - data["x1"] + 1e-5 * np.random.default_rng(0).standard_normal(30)
    assert_exact_plain(data, table(n=3, p=3, seed=1), digits=40)


def test_weights_always_terms_and_no_intercept():
    data, new = table(p=3).assign(w=np.arange(30) / 10), table(n=3, p=3, seed=1)
    result = fit(data, "y ~ 0 + x0 + x1", always="x2", weights="w")
    naive = Oracle(data[["x2"]].to_numpy(), [data["x0"], data["x1"]], data["y"], data["w"])
    weights = np.array([0.5, 4, np.inf])
    assert_exact(result, naive, new, new[["x2"]], new[["x0", "x1"]], weights=weights)
    by_name = result.predict(new.assign(w=[1, 2, 3]), weights="w")
    assert_frame_equal(by_name, result.predict(new, weights=[1, 2, 3]))
    for wrong in ([1, 2], [1, -1, 2], ["a", "b", "c"]):
        with pytest.raises(cbf.InputError, match="weights must be"):
            result.predict(new, weights=wrong)
    with pytest.raises(cbf.InputError, match="different orders"):
        result.predict(new, weights=pd.Series([1, 2, 3])[::-1])


def test_a_weighted_fit_says_so_and_warns_of_predictions_without_weights():
    data, new = table(p=3).assign(w=np.arange(1, 31) * 1000), table(n=3, p=3, seed=1)
    result = fit(data, weights="w")
    assert result.settings["weights"] == "w"
    assert "Weights: w" in result.summary()
    with pytest.warns(UserWarning, match="weighted by w.*weight 1"):
        assert_frame_equal(result.predict(new), result.predict(new, weights=1))
    arrays = cbf.fit_arrays(candidates(data)[:, :3], data["y"], weights=data["w"], quiet=True)
    assert arrays.settings["weights"] == "(array of weights)"
    assert "Weights" not in fit(data).summary()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", ["average", "best"])
def test_a_new_row_without_a_weight_keeps_its_mean(model):
    result, new = fit(table()), table(n=4, seed=1)
    whole = result.predict(new, model, weights=2)
    predicted = result.predict(new.assign(w=[2, 0, None, 2]), model, weights="w")
    assert_allclose(predicted["mean"], whole["mean"])
    assert predicted.loc[1:2, ["sd", "lower", "upper"]].isna().all(axis=None)
    assert_frame_equal(predicted.loc[[0, 3]], whole.loc[[0, 3]])


@pytest.mark.parametrize("missing", ["", "NA"])
def test_a_file_of_one_column_keeps_a_missing_value_in_its_last_row(missing, tmp_path):
    result, new = fit(table(), "y ~ x0"), pd.DataFrame({"x0": [None, 1.5, None, 2.5, None]})
    new.to_csv(tmp_path / "new.csv", index=False, na_rep=missing)
    assert_frame_equal(result.predict(tmp_path / "new.csv"), result.predict(new))


def test_no_fixed_columns():
    data, new = table(p=2), table(n=3, p=2, seed=1)
    naive = Oracle(np.ones((30, 0)), list(candidates(data).T), data["y"])
    assert_exact(fit(data, "y ~ 0 + x0 + x1"), naive, new, np.ones((3, 0)), candidates(new))


def test_the_fit_decides_transforms_and_codings():
    data = table(p=2).assign(f=list("abc") * 10)
    data["y"] += 2.0 * (data["f"] == "b")
    result = fit(data, "y ~ scale(x0) + I(x1^2) + f")
    contrasts = np.tile([[1, 0], [0, 1], [-1, -1]], (10, 1))
    blocks = [data["x0"], data["x1"] ** 2, contrasts]
    new = data.loc[data["f"] == "b", ["f", "x1", "x0"]]
    naive = Oracle(np.ones((30, 1)), blocks, data["y"])
    assert_exact(result, naive, new, np.ones((10, 1)), np.column_stack(blocks)[new.index])
    assert list(result.predict(new).index) == list(new.index)
    with pytest.raises(cbf.InputError, match="'z'"):
        result.predict(new.assign(f="z"))
    with pytest.raises(cbf.InputError, match="x1"):
        result.predict(new.drop(columns="x1"))


def test_rows_outside_the_span_are_flagged():
    def tied(frame):
        return frame.assign(x3=frame["x0"] + frame["x1"], x4=7.0)

    data, new = tied(table()), tied(table(n=4, seed=1))
    new.loc[1, "x3"] += 0.01
    new.loc[2, "x4"] = 8
    result = fit(data)
    assert result.predict(new)["outside_span"].tolist() == [False, True, True, False]
    assert not result.predict(data)["outside_span"].any()
    assert_exact_plain(data.drop(columns="x4"), new.drop(columns="x4"))


def test_rows_with_missing_values_keep_their_places():
    result, new = fit(table()), table(n=4, seed=1)
    whole = result.predict(new)
    new.loc[1, "x2"] = new.loc[2] = np.nan
    predicted = result.predict(new)
    assert predicted.iloc[1:3, :4].isna().all(axis=None)
    assert_frame_equal(predicted.loc[[0, 3]], whole.loc[[0, 3]])
    assert result.predict(new.loc[[1]])["mean"].isna().tolist() == [True]


def test_a_fit_from_arrays_predicts_arrays():
    data, new = table(), table(n=3, seed=1)
    result = cbf.fit_arrays(candidates(data), data["y"].to_numpy(), quiet=True)
    assert_frame_equal(result.predict(candidates(new)), fit(data).predict(new))


def test_single_models_need_no_averaging():
    result, new = fit(table(), average=False), table(n=3, seed=1)
    for model in ("median", "best"):
        assert_frame_equal(result.predict(new, model), fit(table()).predict(new, model))
    with pytest.raises(cbf.InputError, match=r"median.*--average"):
        result.predict(new)
    with pytest.raises(cbf.InputError, match="Did you mean 'median'"):
        result.predict(new, "medain")
    with pytest.raises(cbf.InputError, match="Did you mean 'level'"):
        result.predict(new, "best", levels=0.9)


@pytest.mark.parametrize("weights", [1, np.inf])
def test_bounds_under_a_fixed_g_are_quantiles_of_a_mixture_of_students(weights):
    data, new = table(n=12, p=3), table(n=4, p=3, seed=1) * 3
    result, naive = fit(data, prior="g(12)"), table_oracle(data)
    truth = naive.posterior("g(12)")
    each = [truth.average(m).predict(np.ones(4), candidates(new), weights) for m in naive.models]
    mean, sd = np.swapaxes(each, 0, 1)
    best = np.eye(8)[truth.probabilities.argmax()]
    for model, share in {"average": truth.probabilities, "best": best}.items():
        predicted = result.predict(new, model, 0.9, weights=weights, count=20_000)
        for end, probability in {"lower": 0.05, "upper": 0.95}.items():
            below = stats.t.cdf(predicted[end].to_numpy(), 11, mean, sd * (9 / 11) ** 0.5)
            assert_allclose(share @ below, probability, atol=0.002)


@pytest.mark.slow
def test_intervals_cover_what_the_prior_generates():
    """With the model and β drawn from the prior, 95% intervals must cover 95%."""
    rng, n, p, g = np.random.default_rng(0), 12, 3, 12
    responses, coefficients = [], []
    for _ in range(120):
        X = rng.standard_normal((n + 25, p)) + rng.standard_normal((n + 25, 1))
        held, beta = rng.random(p) < 0.5, np.zeros(p)
        centred = (X[:n] - X[:n].mean(axis=0))[:, held]
        root = np.linalg.cholesky(g * np.linalg.inv(centred.T @ centred))
        beta[held] = root @ rng.standard_normal(held.sum())
        y = pd.Series(3 + X @ beta + rng.standard_normal(n + 25))
        result = cbf.fit_arrays(X[:n], y[:n], prior=f"g({g})", model_prior="uniform", quiet=True)
        predicted = result.predict(X[n:], count=400)
        responses.append(y[n:].between(*predicted[["lower", "upper"]].to_numpy().T).mean())
        bounds = result.intervals(given_inclusion=True, count=400)[1:]
        coefficients += list(((bounds["lower"] <= beta) & (beta <= bounds["upper"]))[held])
    assert np.mean(responses) == pytest.approx(0.95, abs=0.02)
    assert np.mean(coefficients) == pytest.approx(0.95, abs=0.04)
