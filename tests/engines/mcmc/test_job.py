"""The sampler's rounds: subchains, checkpoints, forecasts, and runs that stop and go on."""

from functools import cache

import numpy as np
import pytest

from clusterbf._util.messages import say_nothing
from clusterbf.analysis.pipeline import prepare
from clusterbf.engines.mcmc import effort
from clusterbf.engines.mcmc.job import McmcJob
from clusterbf.engines.mcmc.state import CHAINS, FIRST_KEPT_ROUND
from tests.builders import fit, planted_table
from tests.comparing import assert_within_errors, errors_in_se

DATA = planted_table(60, np.resize([0.4, 0, 0.2], 16))
STOP = np.zeros(1, np.int64)


def job_at(precision, data=DATA):
    given = {"formula": "y ~ .", "data": data, "average": False, "method": "sample"}
    return McmcJob(prepare(given | {"precision": precision})[0]())


def totals(job, total=None, step=1, stored=lambda partial: partial):
    """The total before each round, and at the end. `step` is the order of the chunks."""
    compute, every = job.worker(say_nothing), [total or job.merge([])]
    while chunks := range(len(job.work(total := every[-1]))):
        hint = job.hint(total, job.merge([]))
        parts = [compute([chunk], hint, STOP) for chunk in chunks[::step]]
        whole = job.merge([stored(job.merge(parts[:3])), *parts[3:]])
        every.append(stored(job.conclude(total, whole)))
    return every


@cache
def exact():
    return fit(DATA, average=False)


@cache
def run_at(precision):
    return (job := job_at(precision)), totals(job)


def test_subchains_give_one_right_answer_in_any_order_and_through_checkpoints(monkeypatch):
    monkeypatch.setattr(effort, "chunks", lambda seconds: 3 * CHAINS)
    job = job_at(0.005)
    forwards = totals(job)
    backwards = totals(job, step=-1, stored=lambda each: job.unpack_partial(job.pack_partial(each)))
    assert len(job.work(forwards[FIRST_KEPT_ROUND])) == 3 * CHAINS
    assert_within_errors(found := job.finish(forwards[-1]), exact())
    assert job.finish(backwards[-1]).to_dict() == found.to_dict()


def test_a_thousand_core_hours_fill_ten_thousand_workers():
    assert 5 * 10_000 < effort.chunks(3.6e6) < CHAINS * effort.MOST_SUBCHAINS


def test_there_is_no_estimate_before_a_round_of_sampling():
    job, every = run_at(0.02)
    assert all(job.provisional(total) is None for total in every[: FIRST_KEPT_ROUND + 1])
    assert job.provisional(every[-1]).to_dict() == job.finish(every[-1]).to_dict()


def test_an_unfinished_run_has_honest_errors_and_says_that_it_has_not_converged():
    job = job_at(1e-5)
    found = job.provisional(job.continued(run_at(0.02)[1][-1]))
    assert not found.converged
    assert "has not finished" in found.summary(200)[:200]
    assert errors_in_se(found, exact().inclusion.to_numpy()).max() < 5


@pytest.mark.parametrize("rounds", [0, 1, 2, -1])
def test_it_goes_on_to_a_finer_precision_from_any_round(rounds):
    job = job_at(0.002)
    every = totals(job, job.continued(run_at(0.02)[1][rounds]))
    assert len(every) > 1
    assert_within_errors(job.finish(every[-1]), exact())


def test_a_finer_precision_gets_its_own_length_even_if_the_errors_are_small_already():
    clear = planted_table(2000, np.array([3.0, 0, 0]))
    rough, fine = job_at(0.05, clear), job_at(0.004, clear)
    stopped = totals(rough)[-1]
    assert rough.finish(stopped).inclusion_se.max() < 0.004
    assert stopped.states[0].means.scans < 100
    assert totals(fine, fine.continued(stopped))[-1].states[0].means.scans >= 0.5 / 0.004


def test_it_stops_at_once_at_a_precision_that_is_met():
    unfinished = job_at(1e-5).continued(run_at(0.02)[1][-1])
    job = job_at(0.05)
    total = job.continued(unfinished)
    assert len(job.work(unfinished)) and not len(job.work(total))
    assert_within_errors(job.finish(total), exact())


def test_after_the_warm_up_the_forecast_of_the_whole_run_is_within_a_factor_of_two():
    job, every = run_at(0.001)
    whole = job.other_rounds(every[-1])
    assert whole[1] == 0
    for total in every[FIRST_KEPT_ROUND:]:
        assert 0.5 < (sum(job.other_rounds(total)) + job.work(total).sum()) / whole[0] < 2
