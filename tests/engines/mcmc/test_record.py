"""The record of a sampled run, whatever its number of chains, and its search for top models."""

from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import pytest

from clusterbf.engines.mcmc import job, record, reference_set
from clusterbf.engines.mcmc.estimate import McmcEstimate
from clusterbf.models import Models
from clusterbf.result import Result
from tests.builders import fit, planted_table, table_oracle
from tests.closeness import assert_allclose

DATA = planted_table(80, [1, 0.6, 0.4] + [0] * 5)


@cache
def finished():
    """A run's problem and its last state."""
    with mock.patch.object(job, "make_record", wraps=record.make_record) as made:
        fit(DATA, method="sample", precision=0.02, model_prior="uniform", top=20)
    problem, (state,) = made.call_args.args
    return problem, state


def with_chains(state, count):
    """The chains' means repeated or cut to so many, with independent draws."""
    means, rows = state.means, np.arange(count) % len(state.means.inclusion)
    arrays = {
        name: getattr(means, name)[rows] for name in ("inclusion", "sizes", "saturated", "bridge")
    }
    exact = fit(DATA, model_prior="uniform").estimate
    draws = exact.draw_models(0, 40 * min(count, 100), np.random.default_rng(0), 1)
    return replace(state, means=replace(means, draws=draws, **arrays))


@pytest.mark.parametrize(("chains", "batches"), [(8, 8), (13, 13), (61, 32), (5000, 64)])
def test_any_number_of_chains_gives_batches_of_draws(chains, batches):
    problem, state = finished()
    problem, made = record.make_record(problem, [with_chains(state, chains)])
    result = Result(problem, McmcEstimate(problem, made))
    found, true = result.coefficients, table_oracle(DATA).posterior("robust", "uniform").average()
    assert made.chains == batches
    error = found["mean_given_inclusion"] - true.mean_given_inclusion
    assert (abs(error) < 4 * found["mean_se"] / found["inclusion"]).all()
    assert np.isfinite(result.under(model_prior="bernoulli(0.45)").inclusion_se).all()


def test_the_search_finds_the_top_models_from_the_best_alone():
    problem, _ = finished()
    true = table_oracle(DATA).posterior("robust", "uniform").ranked[:20]
    start = reference_set.scored(problem, 0, Models.of([true[0].terms]))
    top = reference_set.top_models(problem, 0, start)
    assert list(top.models) == [each.terms for each in true]
    assert_allclose(top.log_bayes_factor, [each.log_bayes_factor for each in true], atol=1e-10)
