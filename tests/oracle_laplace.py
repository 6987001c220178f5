"""Cox and negative binomial Bayes factors by brute force. It shares no code with the package.

Risk sets are listed one by one. The negative binomial's κ is an ordinary parameter, beside α.
"""

import math

import numpy as np
from scipy import interpolate, optimize, special, stats

from tests.oracle_glm import LOG_G, S, hyperprior, independent


class LaplaceOracle:
    """A subclass has `n`, `k0`, `blocks`, `null`, and `fit` and `prior_precision` of columns."""

    def columns(self, terms):
        return np.column_stack([self.blocks[j] for j in terms])

    def laplace(self, terms, values):
        """L(g) at each of these values of g."""
        x, found, start = self.columns(terms), [], None
        a = self.prior_precision(x)
        for g in values:
            gain, s, start = self.fit(x, a / g, start)
            log_det = np.linalg.slogdet(np.eye(len(a)) + g * np.linalg.solve(a, s))[1]
            found.append(gain - self.null - log_det / 2)
        return np.array(found)

    def log_bayes_factor(self, terms, prior):
        if not terms:
            return 0.0
        x, every = self.columns(terms), self.columns(range(len(self.blocks))).shape[1]
        k = x.shape[1]
        if prior == "bic":
            return self.fit(x, np.zeros((k, k)), None)[0] - self.null - k / 2 * math.log(self.n)
        if prior != "eb-local":
            g, log_mass = hyperprior(prior, k, self.n, self.k0, every)
            if len(g) == 1:
                return self.laplace(terms, g)[0]
        spline = interpolate.CubicSpline(LOG_G[::2], self.laplace(terms, np.exp(LOG_G[::2])))
        if prior == "eb-local":
            return max(spline(S.clip(*spline.x[[0, -1]])).max(), 0)
        t, last = np.log(g), spline.x[-1]
        logs = spline(t.clip(spline.x[0], last)) + spline(last, 1) * np.maximum(t - last, 0)
        return special.logsumexp(logs + log_mass)

    def inclusion(self, prior):
        """Under the uniform model prior."""
        p = len(self.blocks)
        held = np.arange(2**p)[:, None] >> np.arange(p) & 1
        logs = [self.log_bayes_factor(tuple(np.flatnonzero(each)), prior) for each in held]
        return special.softmax(logs) @ held


def adjusted(information, nuisance):
    """The Schur complement of the first so many parameters."""
    own, cross = information[nuisance:, nuisance:], information[:nuisance, nuisance:]
    return own - cross.T @ np.linalg.solve(information[:nuisance, :nuisance], cross)


class CoxOracle(LaplaceOracle):
    def __init__(self, stop, event, blocks, start=None, strata=None, offset=None, always=None):
        n = len(stop)
        stop, self.event = np.asarray(stop), np.asarray(event) > 0
        start = np.full(n, -np.inf) if start is None else np.asarray(start)
        self.strata = np.zeros(n) if strata is None else np.asarray(strata)
        self.offset = np.zeros(n) if offset is None else np.asarray(offset)
        self.always = np.zeros((n, 0)) if always is None else np.reshape(always, (n, -1))
        self.blocks = [np.reshape(block, (n, -1)) for block in blocks]
        self.n, self.k0 = self.event.sum(), 1 + self.always.shape[1]
        sets, self.when = [], []
        for stratum, time in sorted(
            set(zip(self.strata[self.event], stop[self.event], strict=True))
        ):
            at_risk = (self.strata == stratum) & (start < time) & (time <= stop)
            dying = at_risk & self.event & (stop == time)
            for gone in np.arange(dying.sum()) / dying.sum():
                sets.append(at_risk - gone * dying)
                self.when.append((stratum, time))
        with np.errstate(divide="ignore"):
            self.log_sets = np.log(sets)
        self.null, _, self.alpha = self.fit(np.zeros((n, 0)), np.zeros((0, 0)), None)

    def derivatives(self, x, theta):
        eta = x @ theta + self.offset
        shares = special.softmax(self.log_sets + eta, axis=1)
        means = shares @ x
        apart = x - means[:, None]
        value = eta[self.event].sum() - special.logsumexp(self.log_sets + eta, axis=1).sum()
        weighted = (apart * shares[..., None]).reshape(shares.size, -1)
        information = weighted.T @ apart.reshape(shares.size, -1)
        return value, x[self.event].sum(axis=0) - means.sum(axis=0), information

    def prior_precision(self, x):
        theta = np.append(self.alpha, np.zeros(x.shape[1]))
        return adjusted(self.derivatives(np.hstack([self.always, x]), theta)[2], self.k0 - 1)

    def fit(self, x, precision, start):
        """The penalised maximum, the information on β given α, and the estimate."""
        x, penalty = np.hstack([self.always, x]), np.pad(precision, (self.k0 - 1, 0))
        theta = np.zeros(x.shape[1]) if start is None else start
        for _ in range(5000):
            value, gradient, information = self.derivatives(x, theta)
            step = np.linalg.solve(information + penalty, gradient := gradient - penalty @ theta)
            if step @ gradient < 1e-16:
                gain = value - theta @ penalty @ theta / 2
                return gain, adjusted(information, self.k0 - 1), theta
            scale = 1.0
            while scale * np.ptp(x @ step) > 1 and (
                self.derivatives(x, new := theta + scale * step)[0] - new @ penalty @ new / 2
                < value - theta @ penalty @ theta / 2
            ):
                scale /= 2
            theta = theta + scale * step
        raise AssertionError("The oracle's fit did not converge.")

    def survival(self, eta, new_eta, stratum, times):
        """exp(−Λ₀(t) exp η) of one new row, for the rows' linear predictors without the offset."""
        jumps = np.exp(new_eta - special.logsumexp(self.log_sets + eta + self.offset, axis=1))
        counted = [[s == stratum and t <= time for s, t in self.when] for time in times]
        return np.exp(-(counted @ jumps))


class NegativeBinomialOracle(LaplaceOracle):
    def __init__(self, y, blocks, offset=None, always=None):
        self.y, self.n = np.asarray(y, float), len(y)
        self.offset = np.zeros(self.n) if offset is None else np.asarray(offset)
        self.fixed = np.column_stack([np.ones(self.n), *([] if always is None else [always])])
        self.blocks = [np.reshape(block, (self.n, -1)) for block in blocks]
        self.k0 = self.fixed.shape[1]
        self.null, _, (alpha, kappa) = self.fit(np.zeros((self.n, 0)), np.zeros((0, 0)), None)
        mean = np.exp(self.fixed @ alpha + self.offset)
        self.null_weight = mean / (1 + kappa * mean)

    def log_likelihood(self, mean, kappa):
        if kappa == 0:
            return stats.poisson.logpmf(self.y, mean).sum()
        return stats.nbinom.logpmf(self.y, 1 / kappa, 1 / (1 + kappa * mean)).sum()

    def prior_precision(self, x):
        x = np.hstack([self.fixed, x])
        assert independent(x).shape == x.shape
        return adjusted(x.T * self.null_weight @ x, self.k0)

    def size_score(self, mean, size):
        """The first two derivatives of ℓ in the size, 1/κ."""
        y, total = self.y, size + mean
        first = special.digamma(y + size) - special.digamma(size) - np.log1p(mean / size)
        second = special.polygamma(1, y + size) - special.polygamma(1, size) + 1 / size - 1 / total
        return (first + (mean - y) / total).sum(), (second - (mean - y) / total**2).sum()

    def best_kappa(self, mean):
        if ((self.y - mean) ** 2 - self.y).sum() <= 0:
            return 0.0
        root = optimize.brentq(lambda t: self.size_score(mean, np.exp(t))[0], -12, 13, xtol=1e-13)
        return math.exp(-root)

    def fit(self, x, precision, start):
        """Alternates between Newton's step given κ, and κ given the means."""
        x, penalty, y = np.hstack([self.fixed, x]), np.pad(precision, (self.k0, 0)), self.y
        level = math.log(y.sum() / np.exp(self.offset).sum())
        theta = np.eye(x.shape[1])[0] * level if start is None else start[0]
        for _ in range(5000):
            kappa = self.best_kappa(mean := np.exp(x @ theta + self.offset))
            information = x.T * (mean * (1 + kappa * y) / (1 + kappa * mean) ** 2) @ x
            gradient = x.T @ ((y - mean) / (1 + kappa * mean)) - penalty @ theta
            step = np.linalg.solve(information + penalty, gradient)
            if step @ gradient < 1e-15:
                break
            theta = theta + step / max(np.abs(x @ step).max(), 1)
        else:
            raise AssertionError("The oracle's fit did not converge.")
        gain = self.log_likelihood(mean, kappa) - theta @ penalty @ theta / 2
        if kappa:
            cross = x.T @ (mean * (mean - y) / (1 / kappa + mean) ** 2)
            information = (
                information - np.outer(cross, cross) / -self.size_score(mean, 1 / kappa)[1]
            )
        return gain, adjusted(information, self.k0), (theta, kappa)
