"""The kernel's tables against the integrals, out to the limits of what a user may ask for."""

import numba
import numpy as np
import pytest

from clusterbf.engines.common.weight_tables import fit_table
from clusterbf.kernel.common import lanes, piecewise
from clusterbf.priors.names import parse_prior
from tests.closeness import assert_allclose

PRIORS = ["robust", "hyper-g-n", "zellner-siow", "intrinsic", "bric", "eb-local", "bic"]
EXTREMES = ["hyper-g(10000)", "robust(a=0.001)", "robust(rho=1e30)", "g(1e30)", "g(1e-9)"]
SHAPES = [(3, 1, 0.1), (13, 11, 1e-24), (203, 10, 0.1), (600, 500, 1e-3), (10**6, 40, 1e-12)]


@numba.njit
def read(series, first, shift, points):
    together, alone = np.empty_like(points), np.empty_like(points)
    for row in range(len(points)):
        lanes.store(together, row, piecewise.interpolate(series, first, shift, points, row))
        for lane in range(lanes.WIDTH):
            alone[row, lane] = piecewise.interpolate_one(series, first, shift, points[row, lane])
    return together.ravel(), alone.ravel()


@pytest.mark.parametrize(("n", "k", "least_q"), SHAPES)
@pytest.mark.parametrize("prior", PRIORS + EXTREMES)
def test_a_table_is_the_integral_between_its_nodes_and_at_its_ends(prior, n, k, least_q):
    hyperprior = parse_prior(prior, n, 1, k).hyperprior(k)
    table = fit_table(hyperprior, least_q, 3, whole=True)
    x = np.exp(np.random.default_rng(0).uniform(np.log(0.01 / n), -np.log(least_q), 64))
    x[:2] = 0, 1 / least_q
    points = (x * table.axis[0] + 1).reshape(-1, lanes.WIDTH)
    assert points.max() <= table.axis[1]
    true = hyperprior.integrals(x)
    expected = hyperprior.residual_df / 2 * np.log1p(x) + true.remainder, true.mean, true.variance
    size = 30 + k + np.abs(true.remainder) + n * np.log1p(x)
    leeway = 2e-13 * size, 1e-10 * true.mean, 1e-9 * (true.variance + true.mean**2)
    for series, value, error in zip(table.series, expected, leeway, strict=True):
        for got in read(np.ascontiguousarray(series), -table.lowest, table.shift, points):
            assert np.all(np.abs(got - value) <= error)


def test_a_saturated_model_keeps_the_prior_of_g():
    table = fit_table(parse_prior("g(4)", 10, 1, 9).hyperprior(9), 1e-24, 3, whole=True)
    points = np.full((1, lanes.WIDTH), table.axis[1])
    values = [read(series, -table.lowest, table.shift, points)[0][0] for series in table.series]
    assert_allclose(values, [0, 1 / 5, 0])
