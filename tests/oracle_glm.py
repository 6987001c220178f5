"""Logistic and Poisson posteriors by brute force. It shares no code with the package.

Bayes factors take a fit at each of 85 values of g. Coefficients take no approximation at
all: their posterior is summed on a grid. A linear programme finds the separated rows.
"""

import math
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import interpolate, optimize, special

LOG_G = np.arange(-9, 25, 0.4)
S = np.arange(-32, 70, 0.02)


def hyperprior(name, k, n, k0, columns):
    """Values of g, and the log of the prior mass that each stands for."""
    fixed = {"unit-information": n, "bric": max(n, columns**2), "ric": columns**2}
    if name in fixed or name.startswith("g("):
        return np.array([fixed.get(name) or float(name[2:-1])], float), np.zeros(1)
    if name == "zellner-siow":
        g = np.exp(S)
        log_h = 0.5 * math.log(n / 2 / math.pi) - 1.5 * S - n / 2 / g
    elif name == "intrinsic":
        g = n / (k + 2) + np.exp(S)
        log_h = 0.5 * (math.log(n / (k + 2)) - S) - np.log(math.pi * g)
    else:
        b, r = {
            "robust": (1, (n + 1) / (k + k0 + 2)),
            "robust-2012": (1, (n + 1) / (k + k0)),
            "berger": (1, (n + 1) * (k + 1) / (k + 3)),
            "hyper-g": (1, 1),
            "hyper-g-n": (n, n),
        }[name]
        r = max(r, b)
        g = r - b + np.exp(S)
        log_h = math.log(0.5) + 0.5 * math.log(r) - 1.5 * np.log(g + b)
    return g, log_h + S + math.log(S[1] - S[0])


def independent(matrix):
    lengths = np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
    left, sizes, _ = np.linalg.svd(matrix / lengths, full_matrices=False)
    return left[:, sizes > 1e-9]


class Grid(NamedTuple):
    """A posterior as points, each a row of all the coefficients, and their probabilities."""

    points: np.ndarray
    probability: np.ndarray


class GlmOracle:
    """`blocks` are the terms' columns, and the coefficients are X0's and then theirs.

    `y` counts the events in a row of this `size`, which is its trials or its weight.
    """

    def __init__(self, family, fixed, blocks, y, size=None, offset=None, allowed=None):
        self.binomial, self.fixed = "binomial" in family, fixed
        self.y, self.blocks = np.asarray(y, float), [np.reshape(b, (len(y), -1)) for b in blocks]
        self.size = np.ones(len(y)) if size is None else np.asarray(size, float)
        self.offset = np.zeros(len(y)) if offset is None else np.asarray(offset, float)
        self.n, self.k0, self.p = round(self.size.sum()), fixed.shape[1], len(blocks)
        self.columns = sum(block.shape[1] for block in self.blocks)
        every = (terms for size in range(self.p + 1) for terms in combinations(range(self.p), size))
        self.models = [terms for terms in every if allowed is None or allowed(terms)]
        self.dispersion, self.curve = 1.0, cache(self._curve)
        if family.startswith("quasi"):
            full = independent(self.design(range(self.p)))
            mean, weight, _ = self.moments(full @ self.newton(full)[0])
            self.n = len(y)
            self.dispersion = ((self.y - mean) ** 2 / weight).sum() / (self.n - full.shape[1])
        null = self.moments(fixed @ self.newton(fixed)[0])
        self.null_weight, self.null_likelihood = (each / self.dispersion for each in null[1:])

    def design(self, terms):
        return np.hstack([self.fixed, *(self.blocks[j] for j in terms)])

    def moments(self, eta, rows=slice(None)):
        """The means, the variances and the log likelihood. `eta` may have a row for each point."""
        size, y, total = self.size[rows], self.y[rows], eta + self.offset[rows]
        if self.binomial:
            yes, no = special.expit(total), special.expit(-total)
            logs = -np.logaddexp(0, -total) @ y - np.logaddexp(0, total) @ (size - y)
            return size * yes, size * yes * no, logs
        mean = size * np.exp(np.minimum(total, 300))
        return mean, mean, total @ y - mean.sum(axis=-1)

    def newton(self, basis, penalty=0.0, start=None, rows=slice(None)):
        """The penalised estimate, and the likelihood's information there."""
        theta = np.zeros(basis.shape[1]) if start is None else start.copy()
        for _ in range(3000):
            mean, weight, _ = self.moments(basis @ theta, rows)
            information = basis.T * weight @ basis / self.dispersion
            gradient = basis.T @ (self.y[rows] - mean) / self.dispersion - np.dot(penalty, theta)
            step = np.linalg.solve(information + penalty, gradient)
            longest = np.abs(basis @ step).max(initial=0)
            if longest < 1e-9 or (longest < 1e-3 and step @ gradient < 1e-16):
                return theta, information
            theta += step / max(longest / 1.5, 1)
        raise AssertionError("The oracle's fit did not converge.")

    def separated_rows(self, basis):
        """The most rows that one direction can take to their outcomes, with the others still."""
        sign = (self.y == self.size) * self.binomial - 1.0 * (self.y == 0)
        moving, (n, k) = sign != 0, basis.shape
        if not moving.any() or not k:
            return np.zeros(n, bool)
        slack = np.eye(n)[:, moving]
        found = optimize.linprog(
            np.append(np.zeros(k), -np.ones(moving.sum())),
            A_ub=np.hstack([-sign[:, None] * basis, slack])[moving],
            b_ub=np.zeros(moving.sum()),
            A_eq=np.hstack([basis, 0 * slack])[~moving],
            b_eq=np.zeros((~moving).sum()),
            bounds=[(None, None)] * k + [(0, 1)] * moving.sum(),
        )
        return slack @ found.x[k:] > 0.5

    def greatest_likelihood(self, terms):
        rows = ~self.separated_rows(independent(self.design(terms)))
        if not rows.any():
            return 0.0
        basis = independent(self.design(terms)[rows])
        return self.moments(basis @ self.newton(basis, rows=rows)[0], rows)[2] / self.dispersion

    def projected(self, terms):
        """V: the terms' columns less their fit on X0, under the null model's weights."""
        x, root = self.design(terms)[:, self.k0 :], np.sqrt(self.null_weight)[:, None]
        return x - self.fixed @ np.linalg.lstsq(self.fixed * root, x * root)[0]

    def laplace(self, terms, values):
        """L(g) and ½ log det H_αα, at each of these values of g."""
        v, k0, found, theta = independent(self.projected(terms)), self.k0, [], None
        basis, a = np.hstack([self.fixed, v]), v.T * self.null_weight @ v
        for g in values:
            penalty = np.pad(a / g, (k0, 0))
            theta, h = self.newton(basis, penalty, theta)
            s = h[k0:, k0:] - h[k0:, :k0] @ np.linalg.solve(h[:k0, :k0], h[:k0, k0:])
            gain = self.moments(basis @ theta)[2] / self.dispersion - self.null_likelihood
            log_det = np.linalg.slogdet(np.eye(len(a)) + g * np.linalg.solve(a, s))[1]
            fixed = np.linalg.slogdet(h[:k0, :k0])[1] / 2
            found.append((gain - theta @ penalty @ theta / 2 - log_det / 2, fixed))
        return np.transpose(found)

    def _curve(self, terms, which=0):
        """One of those as a function of log g. It goes on in a straight line above the last fit."""
        spline = interpolate.CubicSpline(LOG_G, self.laplace(terms, np.exp(LOG_G))[which])
        slope = spline(LOG_G[-1], 1)
        return lambda t: spline(t.clip(*LOG_G[[0, -1]])) + slope * np.maximum(t - LOG_G[-1], 0)

    def log_bayes_factor(self, terms, prior):
        k = independent(self.design(terms)).shape[1] - self.k0
        if not k:
            return 0.0
        if prior == "bic":
            return self.greatest_likelihood(terms) - self.null_likelihood - k / 2 * math.log(self.n)
        if prior == "eb-local":
            return max(self.curve(terms)(S).max(), 0)
        g, log_mass = hyperprior(prior, k, self.n, self.k0, self.columns)
        logs = self.laplace(terms, g)[0] if len(g) == 1 else self.curve(terms)(np.log(g))
        return special.logsumexp(logs + log_mass)

    def log_prior(self, terms, prior, slopes):
        """The density of rows of slopes, with g summed out. `bic` stands for a flat one.

        Under separation, the flat prior on the fixed columns has the height √det H_αα at each g.
        """
        v, k = self.projected(terms), slopes.shape[1]
        if not k or prior == "bic":
            return np.zeros(len(slopes))
        a = v.T * self.null_weight @ v
        squares = np.maximum(((slopes @ a) * slopes).sum(axis=1), 1e-12)
        g, log_mass = hyperprior(prior, k, self.n, self.k0, self.columns)
        log_mass = log_mass - k / 2 * np.log(2 * np.pi * g) + np.linalg.slogdet(a)[1] / 2
        if len(g) == 1:
            return log_mass - squares / 2 / g
        if self.separated_rows(independent(self.design(terms))).any():
            log_mass = log_mass + self.curve(terms, 1)(np.log(g))
        at = np.linspace(np.log(squares.min()), np.log(squares.max()), 600)
        logs = special.logsumexp(log_mass - np.exp(at)[:, None] / 2 / g, axis=1)
        return np.interp(np.log(squares), at, logs)

    def quadrature(self, terms, prior, axes=None, count=1e5):
        """A model's exact posterior, and the log of its marginal likelihood.

        By default about `count` points span 7 sds each way of the estimate, in oblique directions.
        Or else `axes` has, for each coefficient in turn, a function from the earlier ones' points
        to a row of values for each.
        """
        design = self.design(terms)
        if axes is None:
            centre, information = self.newton(design)
            root, d = np.linalg.cholesky(np.linalg.inv(information)), len(centre)
            z = np.linspace(-7, 7, min(round(count ** (1 / d)), 120))
            turn = np.linalg.qr(np.random.default_rng(0).normal(size=(d, d)))[0]
            mesh = np.stack(np.meshgrid(*[z] * len(root)), axis=-1).reshape(-1, len(root))
            points = centre + mesh @ turn @ root.T
            log_volume = np.log(root.diagonal() * (z[1] - z[0])).sum()
        else:
            points, log_volume = np.zeros((1, 0)), np.zeros(1)
            for axis in axes:
                values = np.broadcast_to(row := axis(points), (len(points), row.shape[-1]))
                log_volume = (log_volume[:, None] + np.log(np.gradient(values, axis=1))).ravel()
                points = np.column_stack([points.repeat(values.shape[1], axis=0), values.ravel()])
        parts = np.array_split(points, 1 + len(points) // 4096)
        logs = np.concatenate([self.moments(part @ design.T)[2] for part in parts])
        logs = logs / self.dispersion + log_volume
        logs += self.log_prior(terms, prior, points[:, self.k0 :])
        owner = np.repeat(np.arange(-1, self.p), [self.k0, *(b.shape[1] for b in self.blocks)])
        place = np.eye(len(owner))[np.isin(owner, [-1, *terms])]
        return Grid(points @ place, special.softmax(logs)), special.logsumexp(logs)

    def posterior(self, prior="robust", model_prior="scott-berger"):
        return Posterior(self, prior, model_prior)


class Posterior:
    def __init__(self, oracle, prior, model_prior):
        self.oracle, self.prior, self.models = oracle, prior, oracle.models
        sizes = np.array([len(terms) for terms in self.models])
        chance = np.ones(len(sizes)) if model_prior == "uniform" else 1 / np.bincount(sizes)[sizes]
        self.log_bayes_factor = np.array([oracle.log_bayes_factor(m, prior) for m in self.models])
        logs = self.log_bayes_factor + np.log(chance / chance.sum())
        self.log_normalizer, self.probability = special.logsumexp(logs), special.softmax(logs)
        self.held = np.array([[j in terms for j in range(oracle.p)] for terms in self.models])
        self.inclusion = self.probability @ self.held

    def grid(self):
        """The coefficients' posterior over all models, less the points of next to no weight."""
        grids = [self.oracle.quadrature(terms, self.prior)[0] for terms in self.models]
        shares = (grid.probability * p for grid, p in zip(grids, self.probability, strict=True))
        points, probability = np.vstack([grid.points for grid in grids]), np.concatenate([*shares])
        return Grid(points[probability > 1e-13], probability[probability > 1e-13])
