import numpy as np
import pytest

from clusterbf.models import Models
from clusterbf.problem.least_squares import fit_models
from clusterbf.problem.residual_ratios import exact_ranks_and_ratios
from tests.builders import fit, table, table_oracle
from tests.closeness import assert_allclose


@pytest.mark.parametrize("n", [5, 30])
@pytest.mark.parametrize("exact", [True, False])
def test_every_model_against_the_oracle_with_dependent_columns(n, exact):
    data = table(n=n, p=6)
    data = data.assign(x1=data["x0"] * 1e6, x4=data["x2"] + data["x3"] + 7)
    problem, naive = fit(data, max_size=6).problem, table_oracle(data, max_size=6)
    models = Models.of(naive.models)
    lengths, seen = problem.regression.lengths, []
    for fits in fit_models(problem, models, exact):
        fields = fits.positions, fits.columns, fits.estimate, fits.root, fits.rank, fits.q
        for position, columns, estimate, root, rank, q in zip(*fields, strict=True):
            beta, inverse = (each.astype(float) for each in naive.estimate(position))
            unit = lengths[columns]
            assert rank == naive.fits[position].rank
            assert q == pytest.approx(naive.fits[position].q, rel=1e-9)
            assert_allclose(estimate, beta[columns] * unit / lengths[-1], rtol=1e-8, atol=1e-11)
            scaled = inverse[np.ix_(columns, columns)] * np.outer(unit, unit)
            assert_allclose(root @ root.T, scaled, rtol=1e-8, atol=1e-11)
            seen.append(position)
    assert sorted(seen) == list(range(64))


@pytest.mark.parametrize("gap", [1e-3, 1e-5, 1e-8])
def test_cholesky_fits_keep_six_digits_in_nearly_singular_models(gap):
    data = table(n=40, p=4)
    problem = fit(
        data.assign(x1=data["x0"] + gap * data["x1"], y=data["x2"] + gap * data["y"])
    ).problem
    models = Models.of([(0, 1), (0, 2), (2, 3), (0, 1, 3), (0, 1, 2)])
    for cholesky, qr in zip(
        fit_models(problem, models, exact=False), fit_models(problem, models), strict=True
    ):
        assert_allclose(cholesky.q, qr.q, rtol=1e-6)
        assert_allclose(cholesky.estimate, qr.estimate, rtol=2e-6, atol=1e-10)
        assert_allclose(
            cholesky.root @ cholesky.root.swapaxes(1, 2),
            qr.root @ qr.root.swapaxes(1, 2),
            rtol=2e-6,
        )


@pytest.mark.parametrize("gap", [1, 1e-2, 1e-3])
def test_exact_ratios_keep_the_digits_that_cross_products_lose(gap):
    data = table(n=40, p=5)
    data = data.assign(x1=data["x0"] + gap * data["x1"], x4=-data["x3"])
    data["y"] = data["x2"] + gap * data["y"]
    naive = table_oracle(data)
    rank, q = exact_ranks_and_ratios(fit(data).problem, Models.of(naive.models))
    assert rank.tolist() == [each.rank for each in naive.fits]
    assert_allclose(q, [float(each.q) for each in naive.fits], rtol=1e-14 / gap, atol=0)
