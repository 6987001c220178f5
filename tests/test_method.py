"""The choice between enumeration, enumeration with pruning, and sampling."""

import numpy as np
import pytest

import clusterbf as cbf
from clusterbf._util.messages import say_nothing
from clusterbf.analysis import pipeline
from clusterbf.engines.mcmc.job import McmcJob
from tests.builders import fit, planted_table, table


def chosen(data, submitted=False, **options):
    given = {"formula": "y ~ .", "data": data, "quiet": True} | options
    return pipeline.prepare(given, submitted)[0]()


def noise(p):
    return planted_table(150, np.zeros(p))


@pytest.mark.parametrize(
    ("p", "options", "method"),
    [
        (49, {}, "exact"),
        (50, {"tolerance": 1e-6}, "exact"),
        (50, {"method": "exact"}, "exact"),
        (62, {"submitted": True}, "exact"),
        (62, {"backend": "mpi"}, "exact"),
        (62, {"scheduler": "tcp://127.0.0.1:1"}, "exact"),
        pytest.param(50, {"backend": "dask", "workers": 64}, "sample", marks=pytest.mark.slow),
        (63, {"submitted": True}, "sample"),
        (63, {"tolerance": 1e-6}, "sample"),
        (100, {"max_size": 6}, "exact"),
        (100, {"max_size": 10}, "sample"),
        (100, {"max_size": 10, "method": "exact"}, "exact"),
        (5, {"method": "SAMPLE"}, "sample"),
    ],
)
def test_the_rule(p, options, method):
    problem = chosen(noise(p), **options)
    assert problem.method == method
    assert problem.tolerance == options.get("tolerance", 0) * (method == "exact")


@pytest.mark.slow
def test_clear_effects_are_enumerated_with_a_proved_tolerance():
    result = fit(planted_table(2000, np.resize([2, 0], 56), shared=0))
    assert (result.method, result.settings["tolerance"]) == ("exact", 1e-9)
    assert 0 < result.omitted_mass_bound <= 1e-9


def test_a_run_that_was_begun_by_sampling_keeps_its_method_on_a_cluster(tmp_path):
    out = tmp_path / "out.h5"
    problem, store = chosen(noise(50)), pipeline.checkpoints(out)
    assert (problem.method, problem.tolerance) == ("sample", 0)
    with store.claimed():
        store.begin(problem.fingerprint, lambda: McmcJob(problem), False, say_nothing)
    assert chosen(noise(50), submitted=True, out=out).fingerprint == problem.fingerprint
    assert chosen(noise(50), submitted=True).method == "exact"


def test_the_seed_and_the_precision_count_only_when_sampling():
    variants = {}, {"seed": 1}, {"precision": 0.01}, {"average": False}
    assert len({chosen(table(), **each).fingerprint for each in variants[:3]}) == 1
    assert len({chosen(table(), method="sample", **each).fingerprint for each in variants}) == 4


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"method": "exact"}, r"1.2e\+21 models of 70 terms.*--max-size"),
        ({"method": "sampel"}, "Did you mean 'sample'"),
        ({"method": "sample", "tolerance": 1e-9}, "--precision instead"),
        ({"precision": 0}, "--precision takes"),
        ({"seed": -1}, "--seed takes"),
    ],
)
def test_refusals(options, said):
    with pytest.raises(cbf.InputError, match=said):
        fit(noise(70), **options)
