"""The oracle's signs and predictive densities: Student's for each model and each value of g."""

from itertools import combinations

import numpy as np
from scipy import stats

from tests.oracle_priors import hyperprior_nodes


def students(oracle, prior, model_prior, rows, noise=0.0):
    """For each model: its flags, and by g the weight, centre and scale of rows @ coefficients."""
    residual_df, k0 = oracle.n - oracle.k0, oracle.k0
    on_fixed, fixed_inverse = oracle.on_fixed.astype(float), oracle.fixed_inverse.astype(float)
    slopes = rows[:, k0:] - rows[:, :k0] @ on_fixed[:, :-1]
    rest = noise + np.einsum("ra,ab,rb->r", rows[:, :k0], fixed_inverse, rows[:, :k0])
    for position, probability in enumerate(oracle.posterior(prior, model_prior).probabilities):
        fit, u, mass = oracle.fits[position], np.zeros(1), np.ones(1)
        if fit.rank and prior != "bic":
            given = oracle.n, fit.rank, k0, fit.q, fit.effective_n, len(oracle.owner)
            g, logs = hyperprior_nodes(prior, *given)
            logs = (
                logs
                + (residual_df - fit.rank) / 2 * np.log1p(g)
                - residual_df / 2 * np.log1p(g * fit.q)
            )
            mass = np.exp(logs - logs.max())
            u, mass = 1 / (1 + g[mass > 1e-9]), mass[mass > 1e-9]
        estimate, inverse = (each.astype(float) for each in oracle.estimate(position))
        t = 1 - u[:, None]
        centre = rows[:, :k0] @ on_fixed[:, -1] + t * (slopes @ estimate)
        spread = rest + t * np.einsum("ra,ab,rb->r", slopes, inverse, slopes)
        scale = np.sqrt(float(oracle.null_sse) * (1 - t + t * fit.q) * spread / residual_df)
        yield oracle.holds[position], probability * mass / mass.sum(), centre, scale


def positive(oracle, prior="robust", model_prior="scott-berger", rows=None, owners=None):
    """Of each row of coefficients, given that any of its owners is in; −1 is in every model."""
    if rows is None:
        owners = np.append(np.full(oracle.k0, -1), oracle.owner)
        rows = np.eye(len(owners))
    above, whole = np.zeros((2, len(rows)))
    for holds, weight, centre, scale in students(oracle, prior, model_prior, rows):
        held = np.array([np.append(holds, True)[each].any() for each in owners])
        z = np.divide(centre, scale, out=np.full(centre.shape, -np.inf), where=scale > 0)
        above += held * (weight @ stats.t.cdf(z, oracle.n - oracle.k0))
        whole += held * weight.sum()
    return above / whole


def log_density(oracle, rows, y, prior="robust", model_prior="scott-berger", weights=1.0):
    parts = students(oracle, prior, model_prior, rows, 1 / weights)
    residual_df = oracle.n - oracle.k0
    return np.log(sum(w @ stats.t.pdf(y, residual_df, mid, scale) for _, w, mid, scale in parts))


def all_subsets(X, y, g, log_prior=lambda size: 0, max_size=None):
    """In closed form under a fixed g: the models' flags, their probabilities, and P(β > 0 | in)."""
    X, y = X - X.mean(axis=0), np.asarray(y - y.mean())
    X, y, (n, p), t = X / np.linalg.norm(X, axis=0), y / np.linalg.norm(y), X.shape, g / (1 + g)
    held, logs, above = [np.zeros((1, p), bool)], [[log_prior(0)]], [np.zeros((1, p))]
    for k in range(1, (max_size or p) + 1):
        models = np.array(list(combinations(range(p), k)))
        inverse, with_y = (
            np.linalg.inv((X.T @ X)[models[..., None], models[:, None]]),
            (y @ X)[models],
        )
        estimate = np.einsum("mab,mb->ma", inverse, with_y)
        residual = 1 - t * (estimate * with_y).sum(axis=1)
        logs.append(log_prior(k) - k / 2 * np.log1p(g) - (n - 1) / 2 * np.log(residual))
        scale = np.sqrt(t * residual[:, None] * np.einsum("maa->ma", inverse) / (n - 1))
        held.append(np.zeros((len(models), p), bool))
        above.append(np.zeros((len(models), p)))
        np.put_along_axis(held[-1], models, True, axis=1)
        np.put_along_axis(above[-1], models, stats.t.cdf(t * estimate / scale, n - 1), axis=1)
    held, logs = np.vstack(held), np.concatenate(logs)
    probability = np.exp(logs - np.logaddexp.reduce(logs))
    return held, probability, probability @ np.vstack(above) / (probability @ held)
