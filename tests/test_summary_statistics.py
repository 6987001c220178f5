"""Analyses of z scores and LD, against the rows that they came from."""

import gzip
from functools import cache

import numpy as np
import pandas as pd
import pytest

import clusterbf as cbf
from tests.builders import JOBS, reloaded
from tests.closeness import assert_allclose
from tests.comparing import assert_same, errors_in_se
from tests.genotypes import Region, genotypes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

region = cache(Region.simulated)
ROUGH = {"precision": 0.02, "average": False}


def fit_summary(*statistics, **options):
    return cbf.fit_summary(*statistics, quiet=True, **options)


def of_rows(case, **options):
    return cbf.fit_arrays(case.X, case.y, quiet=True, vcov="iid", **options)


def published(name):
    data = pd.read_csv(JOBS / f"data/{name}.csv").select_dtypes("number")
    return Region(data.drop(columns="y").to_numpy(float), data["y"].to_numpy(), [])


@pytest.mark.parametrize(
    ("case", "options"),
    [
        (published("hald"), {"prior": ["robust", "bic"]}),
        (published("uscrime"), {"always": "x3 + x13"}),
        (published("growth"), {"max_size": 3}),
        (region(3000, 14), {"exclusive": "x1 + x2"}),
        (region(60, 90, z=(12,)), {"max_size": 2}),
    ],
)
def test_in_sample_ld_gives_the_result_of_the_rows(case, options):
    found, expected = fit_summary(*case.statistics, **options), of_rows(case, **options)
    assert_same(found, expected, 1e-9)
    assert (found.n, found.model_prior) == (expected.n, expected.model_prior)
    assert list(found.credible_sets()["terms"]) == list(expected.credible_sets()["terms"])
    assert found.to_dict()["ld_mismatch"] == {"shrinkage": 0, "inflation": 1}


def test_coefficients_are_those_of_standardised_rows():
    case = published("hald")
    scaled = Region(*((each - each.mean(0)) / each.std(0, ddof=1) for each in case[:2]), [])
    found, expected = fit_summary(*case.statistics).coefficients, of_rows(scaled).coefficients
    assert_allclose(found[["mean", "sd"]], expected[["mean", "sd"]], 1e-8, 1e-12)


def test_rounded_statistics_pass_as_in_sample():
    case = region(150, 200, z=(12,))
    z, ld, n = case.statistics
    assert np.linalg.eigvalsh(ld.round(5)).min() < -1e-5
    found = fit_summary(z.round(4), ld.round(5), n, max_size=2)
    assert_allclose(found.inclusion, of_rows(case, max_size=2).inclusion, 0, 1e-4)


@pytest.mark.slow
def test_more_than_500_variants(tmp_path):
    case = region(400, 520)
    found, exact = (
        fit_summary(*case.statistics, max_size=2, method="sample"),
        of_rows(case, max_size=2),
    )
    assert errors_in_se(found, exact.inclusion.to_numpy()).max() < 5
    assert reloaded(found, tmp_path).credible_sets().equals(found.credible_sets())


# A mismatch


def covered(result, case):
    """For each credible set, whether it holds a causal variant."""
    causal = {f"x{j + 1}" for j in case.causal}
    return [bool(causal & set(terms)) for terms in result.credible_sets()["terms"]]


@pytest.mark.parametrize("n", [20_000, 90])
def test_a_reference_panel_is_corrected_and_said(n, tmp_path):
    case, panel = region(n, 100, z=(30,)), np.corrcoef(genotypes(300, 100, sample=1).T)
    with pytest.warns(UserWarning, match="mismatch between the z scores and the LD"):
        result = fit_summary(case.statistics[0], panel, n, **ROUGH)
    assert (result.n, covered(result, case)) == (n, [True])
    again = reloaded(result, tmp_path)
    assert again.to_dict()["ld_mismatch"]["shrinkage"] > 0
    assert "corrected for a mismatch" in " ".join(again.summary().split())
    members = [result.terms.index(term) for term in again.credible_sets()["terms"][0]]
    least = np.abs(panel[np.ix_(members, members)]).min()
    assert again.credible_sets()["min_correlation"][0] == pytest.approx(least)


@pytest.mark.parametrize(("n", "z"), [(20_000, 30), (90, 8)])
def test_the_correction_keeps_the_size_of_an_effect(n, z, tmp_path):
    case, panel = region(n, 100, z=(z,)), np.corrcoef(genotypes(200, 100, sample=1).T)
    scores = case.statistics[0]
    with pytest.warns(UserWarning, match="mismatch between the z scores and the LD"):
        result = reloaded(fit_summary(scores, panel, n, max_size=1, prior="bic"), tmp_path)
    shrinkage, inflation = result.to_dict()["ld_mismatch"].values()
    assert inflation > 2 or n < 100
    correlations, best = np.corrcoef(case.X.T, case.y)[-1, :-1], np.argmax(scores)
    r, beta = correlations[best], result.coefficients["mean"].to_numpy()[1:]
    effect = result.coefficients.loc[f"x{best + 1}"]
    assert effect["mean_given_inclusion"] == pytest.approx(r, rel=1e-6)
    assert inflation - r**2 < effect["sd_given_inclusion"] ** 2 * (n - 2) < 1.02 * inflation
    shrunk = (1 - shrinkage) * panel + shrinkage * np.eye(100)
    assert result.r_squared == pytest.approx(2 * beta @ correlations - beta @ shrunk @ beta)


@pytest.mark.parametrize("flipped", [21, 31, 34, 36])
def test_a_flip_with_a_small_z_is_found_too(flipped):
    z, ld, n = region(5000, 60).statistics
    assert abs(z[flipped]) < 2
    with pytest.raises(cbf.InputError, match=rf"allele flip: x{flipped + 1}\. "):
        fit_summary(changed(z, flipped, -z[flipped]), ld, n)


@pytest.mark.parametrize("seed", range(3))
def test_flips_of_half_the_variants_stop_the_run_even_under_drop(seed):
    z, ld, n = region(5000, 60).statistics
    z = np.where(np.random.default_rng(seed).random(60) < 0.5, -z, z)
    with pytest.raises(cbf.InputError, match="flip"):
        fit_summary(z, ld, n)
    with pytest.raises(cbf.InputError, match="as when many alleles are flipped"):
        fit_summary(z, ld, n, mismatch="drop")


def test_variants_in_another_order_go_on_only_if_asked():
    z, ld, n = region(5000, 60).statistics
    z = np.random.default_rng(0).permutation(z)
    with pytest.raises(cbf.InputError, match="in the same order"):
        fit_summary(z, ld, n)
    severe = pytest.warns(cbf.ReliabilityWarning, match="SEVERE LD MISMATCH")
    with pytest.warns(UserWarning, match="There is a mismatch"), severe:
        fit_summary(z, ld, n, mismatch="keep", max_size=1)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_shrinkage_makes_no_signal_beside_a_strong_one(seed):
    """Among so few variants, other seeds can give a mismatch that is not detected."""
    rng = np.random.default_rng(seed)
    root = np.linalg.cholesky(0.9 ** np.abs(np.subtract.outer(range(60), range(60)))).T
    X, panel = (rng.normal(size=(n, 60)) @ root for n in (20_000, 200))
    case = Region(X, (X[:, 10] + X[:, 45]) / 4 + rng.normal(size=20_000), [10, 45])
    with pytest.warns(UserWarning, match="mismatch between the z scores and the LD"):
        result = fit_summary(case.statistics[0], np.corrcoef(panel.T), 20_000, max_size=4)
    assert result.median_model == ("x11", "x46")


def test_a_faint_mismatch_in_a_small_region_is_corrected():
    """Uncorrected, this panel gives two false sets."""
    case = region(20_000, 16, z=(20, -16), seed=251)
    panel = np.corrcoef(genotypes(500, 16, seed=251, sample=1).T)
    with pytest.warns(UserWarning, match="mismatch between the z scores and the LD"):
        result = fit_summary(case.statistics[0], panel, 20_000, average=False)
    assert covered(result, case) == [True, True]


def test_small_regions_with_their_own_ld_are_not_corrected():
    for seed in range(100):
        statistics = Region.simulated(5000, 20, seed=seed).statistics
        result = fit_summary(*statistics, max_size=1, average=False)
        assert result.to_dict()["ld_mismatch"]["shrinkage"] == 0, seed


def test_copies_in_a_panel_whose_z_differ_are_no_rounding_error():
    with pytest.warns(UserWarning, match="mismatch between the z scores and the LD"):
        fit_summary(JOBS / "data/regions/b.z", JOBS / "data/regions/b.ld", 20_000, max_size=2)


def with_flip(case):
    """The strongest variant that is not causal, and the statistics with its allele flipped."""
    z, ld, n = case.statistics
    flipped = next(j for j in np.argsort(-np.abs(z)) if j not in case.causal)
    z[flipped] *= -1
    return flipped, (z, ld, n)


def test_a_flipped_allele_stops_the_run_and_is_named():
    flipped, statistics = with_flip(region(5000, 60))
    with pytest.raises(cbf.InputError, match=rf"allele flip: x{flipped + 1}\. .*--mismatch drop"):
        fit_summary(*statistics)


def test_a_flip_is_found_against_a_panel_too():
    flipped, (z, _, n) = with_flip(region(20_000, 100, z=(12,)))
    with pytest.raises(cbf.InputError, match=rf"allele flip: x{flipped + 1}\. "):
        fit_summary(z, np.corrcoef(genotypes(500, 100, sample=1).T), n)


def test_dropping_it_gives_the_result_of_the_other_columns():
    flipped, statistics = with_flip(case := region(5000, 60))
    with pytest.warns(UserWarning, match=f"x{flipped + 1}. Those were dropped"):
        found = fit_summary(*statistics, mismatch="drop", max_size=3)
    others = case._replace(X=np.delete(case.X, flipped, axis=1))
    assert_same(found, of_rows(others, names=found.terms, max_size=3), 1e-9)
    assert f"x{flipped + 1}" not in found.terms
    with pytest.raises(cbf.InputError, match="--always can't be dropped"):
        fit_summary(*statistics, mismatch="drop", always=f"x{flipped + 1}")


def test_options_may_name_a_dropped_variant():
    flipped, statistics = with_flip(region(5000, 60))
    name = f"x{flipped + 1}"
    named = {"model_prior": {name: 0.2, "x60": 0.1}, "exclusive": f"{name} + x59 + x60"}
    others = {"model_prior": {"x60": 0.1}, "exclusive": "x59 + x60"}
    with pytest.warns(UserWarning, match="Those were dropped"):
        found, expected = (
            fit_summary(*statistics, mismatch="drop", max_size=2, **each)
            for each in (named, others)
        )
    assert_same(found, expected, 1e-12)


def test_keeping_it_leads_the_summary():
    _, statistics = with_flip(region(5000, 60))
    flips = pytest.warns(cbf.ReliabilityWarning, match="LIKELY ALLELE FLIPS")
    with pytest.warns(UserWarning, match="There is a mismatch"), flips:
        result = fit_summary(*statistics, mismatch="keep", max_size=2)
    assert result.summary().startswith("LIKELY ALLELE FLIPS")


# Refusals


def changed(matrix, at, value):
    matrix = matrix.copy()
    matrix[at] = value
    return matrix


Z, LD, N = region(3000, 40).statistics


@pytest.mark.parametrize(
    ("z", "ld", "n", "message"),
    [
        (Z, LD, None, "need the sample size"),
        (Z, LD, 2, "--n takes a sample size"),
        (Z, None, N, "need the LD matrix"),
        (Z[1:], LD, N, "39 z scores, so the LD matrix must be 39 × 39"),
        (Z, LD[:, 1:], N, r"its shape is \(40, 39\)"),
        (changed(Z, 4, np.nan), LD, N, r"missing \(NaN\).* for x5\."),
        (Z, changed(changed(LD, 6, np.nan), np.s_[:, 6], np.nan), N, r"most of them for x7\."),
        (Z, changed(LD, (0, 9), LD[0, 9] + 0.1), N, "not symmetric.* x1 and x10"),
        (Z, np.tril(LD), N, "not symmetric"),
        (Z, 2 * LD, N, "1 on its diagonal"),
        (Z, changed(LD, ([0, 1], [1, 0]), 1.2), N, "from -1 to 1"),
        (Z, LD**2, N, "r²"),
        (LD, Z, N, "one number for each variant"),
    ],
)
def test_bad_statistics_are_refused(z, ld, n, message):
    with pytest.raises(cbf.InputError, match=message):
        fit_summary(z, ld, n)


@pytest.mark.parametrize("seed", range(5))
def test_positive_correlations_are_told_from_their_squares(seed):
    ld, rng = 0.9 ** np.abs(np.subtract.outer(range(80), range(80))), np.random.default_rng(seed)
    z = 8 * ld[20] + np.linalg.cholesky(ld) @ rng.normal(size=80)
    assert "x21" in fit_summary(z, ld, 10_000, max_size=2).credible_sets()["terms"][0]
    with pytest.raises(cbf.InputError, match="r²"):
        fit_summary(z, ld**2, 10_000)


@pytest.mark.parametrize(
    "options",
    [
        {"family": "binomial"},
        {"vcov": "hetero"},
        {"weights": "w"},
        {"absorb": "firm"},
        {"heredity": "strong"},
        {"formula": "y ~ ."},
        {"prior": "tess1"},
    ],
)
def test_options_that_need_rows_are_refused_by_name(options):
    with pytest.raises(cbf.InputError, match=next(iter(options))):
        fit_summary(Z, LD, N, **options)


def test_questions_that_need_rows_are_refused_by_name(tmp_path):
    result, rows = reloaded(fit_summary(Z[:8], LD[:8, :8], N), tmp_path), np.ones((2, 8))
    asked = {
        "Predictions": "predict",
        "Fitted": "fitted",
        "Residuals": "residuals",
        "Scores": "score",
    }
    for name, method in asked.items():
        with pytest.raises(cbf.InputError, match=f"{name}.* of summary statistics"):
            getattr(result, method)(rows)


# Files

SMALL = region(3000, 12)


@cache
def from_arrays():
    return fit_summary(*SMALL.statistics, names=SMALL.finemap_table()["rsid"])


def gwas_ssf(table):
    """The specification's mandatory columns, in its order, and then two that it encourages."""
    columns = {
        "chromosome": 1,
        "base_pair_location": table["position"],
        "effect_allele": "G",
        "other_allele": "A",
        "beta": table["beta"],
        "standard_error": table["se"],
        "effect_allele_frequency": "#NA",
        "p_value": 0.5,
        "rsid": table["rsid"],
        "n": 3000,
    }
    return pd.DataFrame(columns)


TABLES = {
    "finemap.z": lambda table: table.to_csv(sep=" ", index=False),
    "ssf.tsv": lambda table: gwas_ssf(table).to_csv(sep="\t", index=False),
    "ratios.tsv": lambda table: (
        gwas_ssf(table.assign(beta=np.exp(table.beta)))
        .rename(columns={"beta": "odds_ratio"})
        .to_csv(sep="\t", index=False)
    ),
    "excel.csv": lambda table: (
        "A title\n\n"
        + table.assign(z=table.beta / table.se)[["rsid", "position", "z"]]
        .rename(columns=str.upper)
        .to_csv(sep=";", decimal=",", index=False)
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_of_associations(name, tmp_path):
    (tmp_path / name).write_text(TABLES[name](table := SMALL.finemap_table()))
    result = fit_summary(tmp_path / name, *SMALL.statistics[1:])
    assert_same(result, from_arrays(), 1e-9)
    assert list(reloaded(result, tmp_path).problem.likelihood.positions) == list(table["position"])


def test_a_table_without_ids_or_with_its_own_n():
    table = gwas_ssf(SMALL.finemap_table())
    result = fit_summary(table.assign(rsid="#NA"), SMALL.statistics[1])
    assert (result.n, result.terms[1]) == (3000, "1:1000250:A:G")
    with pytest.raises(cbf.InputError, match="rsid has missing or repeated values"):
        fit_summary(table.assign(rsid="rs1", base_pair_location=1), SMALL.statistics[1])
    with pytest.raises(cbf.InputError, match="need the column z, or beta"):
        fit_summary(table.drop(columns="standard_error"), SMALL.statistics[1])


def text(ld, separator, ending="\n"):
    return "".join(separator.join(map(repr, row)) + ending for row in ld.tolist()).encode()


MATRICES = {
    "finemap.ld": lambda ld: text(ld, " "),
    "plink.ld": lambda ld: text(ld, "\t"),
    "spaces.ld": lambda ld: text(ld, " ", " \n"),
    "plink.ld.gz": lambda ld: gzip.compress(text(ld, "\t")),
    "windows.csv": lambda ld: b"\xef\xbb\xbf" + text(ld, ",", "\r\n") + b",,,\r\n",
    "plink.ld.bin": lambda ld: ld.tobytes(),
    "single.ld.bin": lambda ld: ld.astype("<f4").tobytes(),
}


@pytest.mark.parametrize("name", [*MATRICES, "ld.npy"])
def test_ld_matrices(name, tmp_path):
    z, ld, n = SMALL.statistics
    np.save(tmp_path / "ld.npy", ld)
    if name in MATRICES:
        (tmp_path / name).write_bytes(MATRICES[name](ld))
    result = fit_summary(z, tmp_path / name, n, from_arrays().terms)
    assert_same(result, from_arrays(), 1e-4 if "single" in name else 1e-12)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("pairs.ld", b" CHR_A BP_A SNP_A CHR_B BP_B SNP_B R\n 1 10 rs1 1 20 rs2 0.5\n"),
        ("triangle.ld", b"1\n0.5\t1\n"),
        ("short.ld.bin", bytes(80)),
        ("pickle.npy", b"\x80\x04N."),
    ],
)
def test_files_that_are_no_square_matrix(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(cbf.InputError, match=f"{name} as the LD matrix of 40 variants"):
        fit_summary(Z, tmp_path / name, N)


def test_labelled_statistics_are_matched_by_name():
    z, ld, n = SMALL.statistics
    names = list(from_arrays().terms)
    shuffled = pd.DataFrame(ld, names, names).iloc[::-1, ::-1]
    assert_same(fit_summary(pd.Series(z, names), shuffled, n), from_arrays(), 1e-12)
    assert_same(fit_summary(z, shuffled, n, names), from_arrays(), 1e-12)
    with pytest.raises(cbf.InputError, match="'other' has a z score, but no column"):
        fit_summary(pd.Series(z, ["other", *names[1:]]), shuffled, n)


def test_another_sample_size_is_another_analysis(tmp_path):
    z, ld, n = SMALL.statistics
    fit_summary(z, ld, n, out=tmp_path / "region.h5")
    with pytest.raises(cbf.InputError, match="other data or settings"):
        fit_summary(z, ld, n + 1, out=tmp_path / "region.h5")
