"""Credible sets, against the oracle's sums over all the models."""

import json
from itertools import combinations

import h5py
import numpy as np
import pytest
from matplotlib.figure import Figure

import clusterbf as cbf
from tests.builders import (
    JOBS,
    fit,
    frame,
    outcome_table,
    positions,
    reloaded,
    survival_table,
    table_oracle,
)
from tests.genotypes import Region


def region_table(p, seed=0, n=400):
    region = Region.simulated(n, p, seed=seed)
    return frame(region.X, region.y)


def greedy_sets(data, level, least):
    """By the definition, from every model's probability."""
    models = table_oracle(data).posterior().ranked
    r = data.drop(columns="y").corr().abs().to_numpy()

    def any_of(terms):
        return sum(model.probability for model in models if set(terms) & set(model.terms))

    free, found = sorted(range(len(r)), key=lambda j: -round(any_of([j]), 12)), []
    while free:
        members = [free.pop(0)]
        while any_of(members) < level and (
            eligible := [j for j in free if j not in members and r[j, members].min() >= least]
        ):
            members.append(max(eligible, key=lambda j: round(any_of([*members, j]), 12)))
        if any_of(members) >= level:
            members += [j for j in free if j not in members and r[j, members].max() > 1 - 1e-9]
            free = [j for j in free if j not in members]
            found.append((set(members), any_of(members), r[np.ix_(members, members)].min()))
    return found


@pytest.mark.parametrize(
    ("seed", "level", "least"), [(0, 0.95, 0.5), (2, 0.99, 0.2), (3, 0.8, 0.9)]
)
def test_few_models_give_the_sets_of_the_definition(seed, level, least):
    data = region_table(10, seed)
    result = fit(data, model_prior="scott-berger")
    sets, expected = result.credible_sets(level, least), greedy_sets(data, level, least)
    assert any(len(members) > 1 for members, *_ in expected)
    assert [set(positions(result, terms)) for terms in sets["terms"]] == [e[0] for e in expected]
    assert list(sets["probability"]) == pytest.approx([each[1] for each in expected], abs=1e-5)
    assert list(sets["min_correlation"]) == pytest.approx([each[2] for each in expected], abs=1e-9)


@pytest.mark.parametrize("options", [{}, {"method": "sample"}, {"max_size": 4, "average": False}])
def test_sets_from_a_sample_of_models_have_their_stated_probability(options):
    data = region_table(22, seed=1)
    result, exact = fit(data, **options), fit(data, max_size=options.get("max_size"))
    sets, r = result.credible_sets(), data.corr().abs()
    assert len(sets) == 2
    assert len({term for terms in sets["terms"] for term in terms}) == sets["terms"].map(len).sum()
    for terms, probability, least in sets.itertuples(index=False):
        assert probability >= 0.95
        assert probability == pytest.approx(exact.any_of(list(terms)), abs=0.01)
        assert least == pytest.approx(min([1, *(r[a][b] for a, b in combinations(terms, 2))]))
        assert result.inclusion[list(terms)].round(12).is_monotonic_decreasing


def test_exact_copies_all_join():
    data = region_table(3, n=2000).drop(columns="x2")
    data = data.assign(**{f"copy{j}": (-1) ** j * data.x1 for j in range(12)})
    sets = fit(data).credible_sets(level=0.5)
    assert {"x1", *(f"copy{j}" for j in range(12))} in list(map(set, sets["terms"]))


def test_a_factor_and_a_near_copy_of_it():
    rng = np.random.default_rng(0)
    data = frame(rng.normal(size=(200, 2)), rng.normal(size=200))
    data["f"] = data["g"] = np.resize(list("abc"), 200)
    data["y"] += data["f"].map({"a": 0, "b": 1, "c": -1})
    data.loc[0, ["g", "y"]] = "b", 0.5
    ((terms, _, least),) = fit(data).credible_sets().itertuples(index=False)
    bases = [np.linalg.qr(np.c_[np.ones(200), data[n] == "a", data[n] == "b"])[0] for n in "fg"]
    canonical = np.linalg.svd(bases[0][:, 1:].T @ bases[1][:, 1:])[1]
    assert set(terms) == {"f", "g"}
    assert least == pytest.approx(np.sqrt(np.mean(canonical**2)))


@pytest.mark.parametrize(
    ("data", "formula", "options"),
    [
        (outcome_table(400, [1.0, 0, 0]), "y ~ .", {"family": "binomial"}),
        (survival_table(300, [0.8, 0, 0]), "Surv(time, status) ~ .", {}),
        (outcome_table(300, [1.0, 0, 0], "poisson"), "y ~ .", {"vcov": "hetero"}),
    ],
)
def test_other_families_have_them_also_when_saved(data, formula, options, tmp_path):
    near = data.x0 + 0.02 * np.random.default_rng(5).normal(size=len(data))
    result = fit(data.assign(near=near), formula, **options)
    assert list(map(set, result.credible_sets()["terms"])) == [{"x0", "near"}]
    assert reloaded(result, tmp_path).credible_sets().equals(result.credible_sets())


def test_noise_has_none_and_its_summary_is_silent():
    rng = np.random.default_rng(0)
    result = fit(frame(rng.normal(size=(100, 6)), rng.normal(size=100)))
    assert list(result.credible_sets()) == ["terms", "probability", "min_correlation"]
    assert result.credible_sets().empty
    assert "credible sets" not in result.summary()
    assert result.to_dict()["posteriors"][0]["credible_sets"] == []


def test_they_are_in_the_summary_the_json_the_file_and_the_plot(tmp_path):
    result = fit(JOBS / "data/hald.csv")
    assert "#2: x2 or x4" in result.summary()
    document = json.loads(json.dumps(result.to_dict()))["posteriors"][0]["credible_sets"]
    assert [each["terms"] for each in document] == [["x1"], ["x2", "x4"]]
    assert document[1]["probability"] == pytest.approx(result.any_of("x2 + x4"))
    result.save(tmp_path / "hald.h5")
    with h5py.File(tmp_path / "hald.h5") as file:
        assert file["posteriors/0/credible_sets/terms"][()].tolist() == [[-1, 0], [1, 3]]
    ax = cbf.plots.inclusion_by_position(result, Figure(), positions=[10, 20, 30, 45])
    assert [points.get_offsets()[:, 0].tolist() for points in ax.collections] == [
        [30],
        [10],
        [20, 45],
    ]


def test_a_new_model_prior_without_draws_is_refused_and_still_prints():
    data = region_table(21, seed=1)
    other = fit(data.assign(copy=data.x6)).under(model_prior="bernoulli(0.1)")
    with pytest.raises(cbf.InputError, match="Credible sets need"):
        other.credible_sets()
    assert other.to_dict()["posteriors"][0]["credible_sets"] is None


@pytest.mark.parametrize("options", [{"level": 95}, {"min_correlation": -1}, {"level": "high"}])
def test_bad_options(options):
    with pytest.raises(cbf.InputError, match=r"level|min_correlation"):
        fit(JOBS / "data/hald.csv").credible_sets(**options)
