"""Numbers that others computed: the thesis, a separate enumeration, and three R packages."""

import re

import pytest

import clusterbf as cbf
from tests.builders import MODEL_PRIORS, crime, job_options, reference


def run_job(name, **changes):
    return cbf.fit(**job_options(name) | changes)


def bare(term):
    """log(M) is M in the reference tables, and I(vh^2) is vh^2."""
    return re.sub(r"^(log|I)\(|\)$|`", "", term)


@pytest.mark.parametrize(
    ("job", "data", "cells"), [("hald", "hald", 108), ("crime", "uscrime", 360)]
)
def test_the_thesis_tables(job, data, cells):
    found = {}
    for posterior in run_job(job, average=False).to_dict()["posteriors"]:
        pair = posterior["prior"], posterior["model_prior"]
        for term, value in posterior["inclusion"].items():
            found[*pair, "inclusion", frozenset([bare(term)])] = value
        for model in posterior["top"]:
            found[*pair, "model", frozenset(map(bare, model["terms"]))] = model["probability"]
    printed = reference("thesis_tables.csv").query(f"data == '{data}'")
    assert len(printed) == cells
    for row in printed.itertuples():
        value = found[row.prior, row.model_prior, row.quantity, frozenset(row.terms.split())]
        assert value == pytest.approx(row.value, abs=6e-4), row


def test_log_bayes_factors():
    rows = reference("log_bayes_factors.csv")
    assert len(rows) == 210
    for row in rows.itertuples():
        value = cbf.log_bayes_factor(row.prior, n=row.n, k=row.k, k0=row.k0, q=row.Q)
        assert value == pytest.approx(row.log_bayes_factor, rel=1e-9, abs=1e-9), row


@pytest.mark.parametrize(
    ("priors", "average"),
    [(["robust", "berger"], False), pytest.param(["robust"], None, marks=pytest.mark.slow)],
    ids=["without averaging", "as the job file has it"],
)
def test_all_ozone_models(priors, average):
    result = run_job("ozone", prior=priors, model_prior=list(MODEL_PRIORS), average=average)
    assert (result.n, result.models) == (203, 2**27)
    groups = reference("ozone27.csv").query("prior in @priors").groupby(["prior", "model_prior"])
    assert len(groups) == 2 * len(priors)
    for (prior, model_prior), rows in groups:
        inclusion = result.under(prior=prior, model_prior=model_prior).inclusion.rename(bare)
        expected = dict(zip(rows.term, rows.inclusion, strict=True))
        assert inclusion.to_dict() == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("always", ["", "Ed + Ineq"])
def test_the_r_packages(always):
    peers = reference("peers.csv").query(f"always == '{always}'")
    result = cbf.fit(
        "y ~ .",
        crime(),
        always=always or None,
        prior=list(peers.prior.unique()),
        model_prior=list(MODEL_PRIORS),
    )
    for key, rows in peers.groupby(["peer", "prior", "model_prior", "quantity"]):
        peer, prior, model_prior, quantity = key
        seen = result.under(prior=prior, model_prior=model_prior)
        found = seen.inclusion if quantity == "inclusion" else seen.coefficients[quantity]
        tolerance = 1e-5 if peer.startswith("BayesVarSel") else 1e-7
        if peer.startswith("BMS") and prior == "hyper-g":
            tolerance = 5e-5  # BMS cuts a series short, and is this far from BAS too: see below
        assert list(found[rows.term]) == pytest.approx(list(rows.value), abs=tolerance), key


def test_bms_with_its_hypergeometric_series_summed_further():
    found = cbf.fit("y ~ .", crime(), prior="hyper-g", model_prior="uniform").coefficients
    expected = reference("bms_long_series.csv").set_index("term")
    for quantity, values in expected.items():
        assert list(found[quantity][values.index]) == pytest.approx(list(values), abs=1e-10)
