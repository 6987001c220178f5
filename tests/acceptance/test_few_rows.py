"""As many columns as rows or more: the limit on a model's columns, and the advice on exact fits."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import clusterbf as cbf
from clusterbf.analysis.build import analysis_fingerprint
from clusterbf.engines.full.job import FullEnumeration
from clusterbf.engines.full.planner import make_plan
from tests.acceptance.sweeps import sweep
from tests.builders import (
    enumerate_all,
    factor,
    fit,
    frame,
    oracle_of,
    posteriors,
    problem_of,
    regression,
    reloaded,
    solve,
    table,
)
from tests.closeness import assert_allclose
from tests.comparing import assert_matches


def wide(seed, p=10, signal=1, fewest_rows=10):
    """Numbers, factors and products on few rows, and the restrictions on models.

    Odd seeds have copies of columns, seed % 3 picks the heredity, and seed % 5 = 4 caps the size.
    """
    rng = np.random.default_rng(seed)
    widths = rng.permutation(np.resize([1, 2, 1, 3, 1, 4, 1], p))
    n = int(rng.integers(fewest_rows, widths.sum()))
    blocks = [factor(rng, n, w + 1) if w > 1 else rng.normal(size=(n, 1)) for w in widths]
    terms = rng.permutation(p).tolist()
    parents = {j: tuple(np.unique(rng.choice(terms[:3], 2)).tolist()) for j in terms[3:6]}
    if seed % 2:
        blocks[terms[6]], blocks[terms[7]] = blocks[terms[8]][:, :1] * 2, blocks[terms[9]][:, -1:]
        blocks[terms[5]] = rng.normal(size=(n, 6))
    y = rng.normal(size=n) + signal * (3 * blocks[terms[0]][:, 0] - 2 * blocks[terms[8]][:, 0])
    rules = {
        "heredity": (None, "strong", "weak")[seed % 3],
        "max_size": 3 if seed % 5 == 4 else None,
    }
    return (blocks, y, parents), rules


def unequal_bernoulli(p):
    """A model prior whose inclusion probabilities fall from 0.9 to 0.1."""
    return f"bernoulli({', '.join(map(str, np.linspace(0.9, 0.1, p)))})"


def result_of(plan):
    return FullEnumeration(plan).finish(enumerate_all(plan))


@pytest.mark.parametrize(
    ("seed", "prior", "averaged_bits"),
    sweep(
        [(0, "robust", 3), (1, "robust", 3), (2, "tess2", 3), (3, "tess2", None),
         (4, "robust", None), (5, "robust", None), (9, "tess2", 3), (14, "robust", None)],
        quick=[(1, "robust", 3)],
    ),
)  # fmt: skip
def test_factors_heredity_and_copies_against_the_oracle(seed, prior, averaged_bits, tmp_path):
    """The seeds cross each kind of heredity with copies and without, and with a size cap.

    Each problem is solved without and with averaging: once in one chunk, and once in many.
    """
    data, rules = wide(seed)
    oracle = oracle_of(*data, **rules)
    model_priors = ["scott-berger", unequal_bernoulli(10)]
    for averaged, priors, bits in (
        (False, ["robust", "tess2"], None if averaged_bits else 3),
        (True, [prior], averaged_bits),
    ):
        problem = problem_of(
            *data, prior=priors, model_prior=model_priors, average=averaged, **rules
        )
        assert rules["max_size"] or problem.space.binding_columns == oracle.n - 4
        result = reloaded(result_of(make_plan(problem, bits)), tmp_path)
        assert_matches(result, oracle, priors, model_priors)
    for model_prior in model_priors:
        seen, true = result.under(model_prior=model_prior), oracle.posterior(prior, model_prior)
        average = true.average()
        assert_allclose(seen.prior_inclusion, true.prior_inclusion, atol=1e-12)
        assert_allclose(seen.joint_inclusion, true.joint, atol=1e-10)
        assert_allclose(seen.coefficients["mean"], average.mean, rtol=1e-7, atol=1e-10)
        assert_allclose(seen.coefficients["sd"], average.sd, rtol=1e-7, atol=1e-10)
    unasked = result.under(model_prior="beta-binomial(2, 3)").inclusion
    assert_allclose(unasked, oracle.posterior(prior, "beta-binomial(2, 3)").inclusion, atol=1e-9)


@pytest.mark.parametrize("seed", sweep(range(6), quick=[1]))
def test_subtrees_of_any_depth_keep_to_the_limit(seed):
    data, rules = wide(seed, p=17)
    plan = make_plan(problem_of(*data, average=False, **rules))
    (blocks,), (singly,) = (
        posteriors(plan.problem, enumerate_all(replace(plan, deepest=deepest)))
        for deepest in (plan.deepest, 0)
    )
    assert_allclose(blocks.inclusion, singly.inclusion, atol=1e-10)


@pytest.mark.parametrize("seed", sweep(range(6), quick=[1]))
def test_draws_come_from_the_limited_posterior(seed):
    data, rules = wide(seed)
    result = result_of(make_plan(problem_of(*data, average=False, **rules), 6))
    drawn = result.draws(5000).models.to_numpy() @ 2 ** np.arange(10)
    expected = np.zeros(1024)
    for model in oracle_of(*data, **rules).posterior().ranked:
        expected[model.index] = model.probability * len(drawn)
    assert expected[drawn].min() > 0
    cell = np.where(expected > 10, np.arange(1024), expected.argmin())
    counted, expected = np.bincount(cell[drawn], minlength=1024), np.bincount(cell, expected, 1024)
    assert stats.chisquare(counted[expected > 0], expected[expected > 0]).pvalue > 1e-3


@pytest.mark.parametrize("seed", sweep([0, 1, 2, 3, 4], quick=[1]))
def test_pruning_keeps_its_bound_on_the_omitted_mass_under_the_limit(seed):
    data, rules = wide(seed, p=16, signal=100, fewest_rows=24)
    rules |= {"model_prior": ["scott-berger", unequal_bernoulli(16)], "average": False}
    problem, tolerant = problem_of(*data, **rules), problem_of(*data, tolerance=0.3, **rules)
    full = solve(problem)
    for bits in (None, 10):
        pruned = solve(tolerant, bits)
        assert pruned.evaluated.sum() < full.evaluated.sum()
        with np.errstate(divide="ignore"):
            whole, found = (each.scale + np.log(each.total) for each in (full, pruned))
        assert np.all(whole <= np.logaddexp(found, pruned.omitted) + 1e-9)
        for ours, true in zip(posteriors(problem, pruned), posteriors(problem, full), strict=True):
            assert ours.omitted_mass_bound <= 0.3
            assert np.abs(ours.inclusion - true.inclusion).max() <= ours.omitted_mass_bound + 1e-11


@pytest.mark.slow
def test_standard_deviations_are_not_inflated():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(215, 20))
    data = frame(X, 3 * X[:, 0] - 2 * X[:, 1] + rng.normal(size=215))[:15]
    result = fit(data, model_prior="scott-berger")
    assert_allclose(result.coefficients.loc["x1", ["mean", "sd"]].tolist(), [3.1, 0.33], atol=0.005)
    assert "at most 11 columns" in result.summary()
    assert any("--max-size above 11 lifts" in note for note in result.notes)


def test_with_single_columns_the_limit_is_the_size_cap():
    data = table(n=8, p=7)
    limited, capped = fit(data), fit(data, max_size=4)
    assert limited.to_dict()["posteriors"] == capped.to_dict()["posteriors"]
    assert limited.problem.fingerprint == capped.problem.fingerprint
    assert (limited.settings["max_columns"], capped.settings["max_columns"]) == (4, None)
    assert fit(data, max_size=5).models == 120
    assert fit(table(n=8, p=6)).models == 64


def factors(n=12):
    """Eleven columns in four terms."""
    rng = np.random.default_rng(0)
    levels = {
        name: rng.permutation(np.arange(n) % k) for name, k in zip("fgh", (4, 4, 5), strict=True)
    }
    return table(n, 1).assign(**{name: [f"l{i}" for i in each] for name, each in levels.items()})


@pytest.mark.parametrize(("cap", "models"), [(None, 14), (2, 11), (4, 14), (8, 14), (9, 16)])
def test_it_is_the_cap_as_given_that_lifts_the_limit(cap, models):
    assert fit(factors(), max_size=cap).models == models


def test_a_limit_that_is_no_size_cap_has_its_own_fingerprint():
    problem = fit(factors()).problem
    spaces = problem.space, replace(problem.space, max_columns=None)
    assert [space.count for space in spaces] == [14, 15]
    assert len({analysis_fingerprint("", (), space, ()) for space in spaces}) == 2


def test_a_term_that_is_too_wide_is_named():
    data = table(12, 2).assign(f=list("abcdefghijaa"))
    result = fit(data, "y ~ x0 + x1 + factor(f)")
    assert result.inclusion["factor(f)"] == 0
    assert "No allowed model has room for factor(f)." in result.notes


def advised_cap(error):
    found = re.search(r"--max-size (\d+)", str(error))
    return found and int(found[1])


def advised_terms(error):
    return re.search(r"take (.*) out of the formula", str(error))[1].split(", ")


@pytest.mark.parametrize(
    ("n", "widths"), [(2, [1, 1]), (3, [1, 1]), (4, [1, 1, 1, 1]), (8, [5, 5])]
)
def test_with_room_for_no_term_the_advice_works(n, widths):
    rng = np.random.default_rng(0)
    data = [rng.normal(size=(n, width)) for width in widths], rng.normal(size=n)
    with pytest.raises(cbf.InputError, match="too few rows") as refusal:
        problem_of(*data)
    assert result_of(make_plan(problem_of(*data, max_size=advised_cap(refusal.value)))).models > 1


def whole_numbers(seed, with_factors):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 2, (12, 14))
    data = frame(X, np.round(3 * X[:, 0] + 2 * rng.normal(size=12) + 10))
    if with_factors:
        data = data.assign(**{f"x{j}": rng.choice(list("abcd"), 12) for j in range(11, 15)})
    return data


@pytest.mark.parametrize(
    ("with_factors", "cap", "seed"),
    sweep(
        [(False, None, 2), (False, None, 4), (False, None, 5), (False, 14, 0), (False, 14, 1),
         (True, None, 0), (True, None, 3), (True, None, 6), (True, 14, 1), (True, 14, 2)],
        quick=[(False, 14, 0), (True, None, 0)],
    ),
)  # fmt: skip
def test_the_advice_on_an_exact_fit_works_the_first_time(with_factors, cap, seed):
    """On twelve rows of whole numbers, these seeds have a model that fits exactly by chance."""
    data = whole_numbers(seed, with_factors)
    with pytest.raises(cbf.InputError, match="exactly") as refusal:
        fit(data, max_size=cap, average=False)
    fit(data, max_size=advised_cap(refusal.value), average=False)
    fit(data.drop(columns=advised_terms(refusal.value)), max_size=cap, average=False)
    with pytest.raises(cbf.InputError, match="exactly"):
        fit(data, max_size=advised_cap(refusal.value) + 1, average=False)


def test_a_search_that_is_cut_short_advises_only_what_it_has_tried():
    """An exact fit takes six terms, but with 288 columns the search's budget ends after size 3."""
    blocks = list(np.random.default_rng(0).normal(size=(12, 300, 24)))
    problem = problem_of(blocks, sum(block[:, 0] for block in blocks[:6]), average=False)
    with pytest.raises(cbf.InputError, match="--max-size 3,"):
        solve(problem)


@pytest.mark.parametrize("n", [8, 40])
def test_where_no_cap_can_help_every_copy_is_named(n):
    data = table(n, 9)
    data = data.assign(x2=2 * data.y, x6=1 - data.y)
    with pytest.raises(cbf.InputError, match="exactly") as refusal:
        fit(data)
    assert advised_cap(refusal.value) is None
    assert advised_terms(refusal.value) == ["x2", "x6"]
    fit(data.drop(columns=["x2", "x6"]))


@pytest.mark.parametrize("heredity", ["strong", "weak"])
def test_the_plan_is_as_small_in_any_order_of_the_terms(heredity):
    data, others = table(100, 21), " + ".join(f"x{j}" for j in range(1, 21))
    first, last = (
        fit(data, formula, heredity=heredity, max_size=4, average=False).estimate.record.subtrees
        for formula in (f"y ~ x0*({others})", f"y ~ ({others})*x0")
    )
    assert last.seconds.sum() == pytest.approx(first.seconds.sum(), rel=0.05)


def test_dependencies_beyond_the_limit_leave_the_intercept_identified():
    assert fit(frame(*regression(8, 9))).coefficients["identified"].all()
