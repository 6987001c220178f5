import numpy as np
import pytest

import clusterbf as cbf
from tests.builders import fit, positions, table, table_oracle
from tests.closeness import assert_allclose


def listed(result):
    return [positions(result, terms) for terms in result.top_models["terms"]]


@pytest.mark.parametrize("seed", range(4))
def test_what_is_listed_under_a_new_model_prior_is_the_true_top(seed):
    data, rng = table(p=7, seed=seed), np.random.default_rng(seed)
    naive, answered = table_oracle(data), 0
    for top, run in [(3, ["uniform"]), (20, ["scott-berger", [0, 1, 1, 0, 1, 1, 1, 1]])]:
        result = fit(data, top=top, model_prior=run, average=False)
        for masses in (rng.random((8, 8)) ** 6).tolist():
            seen = result.under(model_prior=masses)
            rows = seen.to_dict()["posteriors"][0]["top"]
            truth = naive.posterior("robust", masses).ranked[: len(rows)]
            assert [positions(seen, row["terms"]) for row in rows] == [m.terms for m in truth]
            assert_allclose([row["probability"] for row in rows], [m.probability for m in truth])
            assert (len(rows) < top) == any("stored models" in note for note in seen.notes)
            answered += len(rows)
    assert answered > 30


def test_all_models_stored_answer_for_any_model_prior():
    seen = fit(table(), top="all").under(model_prior="bernoulli(0.99)")
    truth = table_oracle(table()).posterior("robust", "bernoulli(0.99)")
    assert listed(seen) == [model.terms for model in truth.ranked]
    assert not seen.notes


def test_where_nothing_is_provable_the_rest_still_works():
    seen = fit(table(p=8), top=1).under(model_prior=[0, 0, 0, 0, 0, 0, 1, 0, 0])
    with pytest.raises(cbf.InputError, match=r"can't tell which models are best.*--top"):
        seen.top_models  # noqa: B018
    assert seen.dimension[6] == 1
    assert "can't tell which models are best" in " ".join(seen.summary().split())


def test_models_that_the_prior_rules_out_are_not_listed():
    result = fit(table(), model_prior=[0, 1, 0, 0, 1, 0], top="all")
    assert sorted(result.top_models["size"]) == [1] * 5 + [4] * 5


@pytest.mark.parametrize("chunk_bits", [None, 6])
def test_copies_of_a_column_are_listed_in_index_order(chunk_bits):
    data = table(p=8)
    data = data.assign(x5=data["x0"] * 3.7, x7=data["x0"] / 11 + 5)
    result = fit(data, top="all", chunk_bits=chunk_bits)
    models = listed(result)
    place = {model: i for i, model in enumerate(models)}
    probability = result.top_models["probability"].to_numpy()
    for model in models:
        if 0 in model and not {5, 7} & set(model):
            alike = [place[tuple(sorted([*model[1:], copy]))] for copy in (0, 5, 7)]
            assert np.diff(alike).tolist() == [1, 1]
            assert len(set(probability[alike])) == 1
    assert np.all(np.diff(probability) <= 0)
