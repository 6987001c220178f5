"""A sampled run's last search for top models."""

from clusterbf.engines.mcmc import reference_set
from clusterbf.models import Models
from tests.builders import fit, planted_table, table_oracle
from tests.closeness import assert_allclose

DATA = planted_table(80, [1, 0.6, 0.4] + [0] * 5)


def sampled(top):
    return fit(DATA, method="sample", precision=0.02, model_prior="uniform", top=top)


def test_the_limit_on_the_search_drops_no_model_that_the_chains_found(monkeypatch):
    monkeypatch.setattr(reference_set, "_NEIGHBOURHOOD_PASSES", 0)
    every = list(sampled(100).estimate.record.pairs[0].top.models)
    monkeypatch.setattr(reference_set, "_MOST_FLOPS", 1)
    assert len(every) > 16
    assert list(sampled(100).estimate.record.pairs[0].top.models) == every


def test_the_search_finds_the_top_models_from_the_best_alone():
    problem = sampled(20).problem
    true = table_oracle(DATA).posterior("robust", "uniform").ranked[:20]
    start = reference_set.scored(problem, 0, Models.of([true[0].terms]))
    top = reference_set.top_models(problem, 0, start)
    assert list(top.models) == [each.terms for each in true]
    assert_allclose(top.log_bayes_factor, [each.log_bayes_factor for each in true], atol=1e-10)
