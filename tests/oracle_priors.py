"""The oracle's priors, straight from their definitions. Nothing here comes from clusterbf."""

import math
import re
from typing import NamedTuple

import numpy as np

# One of every kind, spelled as users spell them.
PRIORS = (
    "robust",
    "berger",
    "tess1",
    "tess2",
    "hyper-g-n",
    "zellner-siow",
    "robust(a=0.25, b=2, rho=0.75)",
    "robust-2012",
    "hyper-g",
    "hyper-g(4)",
    "intrinsic",
    "g(7.5)",
    "unit-information",
    "bric",
    "ric",
    "eb-local",
    "bic",
)
STEP = 0.125
"""Of the trapezoid rule, in the log of g."""


class Evidence(NamedTuple):
    """A Bayes factor, and moments given the model of u = 1/(1 + g) and t = 1 - u."""

    log_bayes_factor: float
    mean_u: float
    variance_u: float
    noise: float  # E[u + tQ]
    spread: float  # E[t (u + tQ)]


def split(text):
    """'name(1, b=2)' as ('name', [1.0, 2.0]): arguments count by position."""
    name, arguments = re.fullmatch(r"([\w-]+)(?:\((.*)\))?", text).groups()
    return name, [float(each.split("=")[-1]) for each in (arguments or "").split(",") if each]


def evidence(prior, n, k, k0, q, effective_n=None, columns=None):
    """B = ∫ (1 + g)^((n - k0 - k)/2) (1 + gQ)^(-(n - k0)/2) h(g) dg, and the moments of g."""
    saturated = k + k0 == n
    if k == 0:
        return Evidence(0.0, 0.0, 0.0, 1.0, 1.0)
    if prior == "bic":
        value = 0.0 if saturated else -n / 2 * math.log(q) - k / 2 * math.log(n)
        return Evidence(value, 0.0, 0.0, q, q)
    g, log_mass = hyperprior_nodes(prior, n, k, k0, q, effective_n, columns)
    log_mass = log_mass + (n - k0) / 2 * np.log1p(g * (1 - q) / (1 + g * q)) - k / 2 * np.log1p(g)
    peak = log_mass.max()
    mass = np.exp(log_mass - peak)
    value = 0.0 if saturated else peak + math.log(mass.sum())
    mass /= mass.sum()
    u, t = 1 / (1 + g), g / (1 + g)
    mean_u, noise = mass @ u, u + t * q
    return Evidence(value, mean_u, mass @ (u - mean_u) ** 2, mass @ noise, mass @ (t * noise))


def hyperprior_nodes(prior, n, k, k0, q, effective_n, columns):
    """The hyperprior's nodes g and their log masses, by the trapezoid rule in log(g - lower)."""
    name, arguments = split(prior)
    fixed = {
        "g": lambda: arguments[0],
        "unit-information": lambda: n,
        "bric": lambda: max(n, columns**2),
        "ric": lambda: columns**2,
        "eb-local": lambda: max((1 - q) / k / q * (n - k0 - k) - 1, 0) if k + k0 < n else 0,
    }
    if name in fixed:
        return np.array([float(fixed[name]())]), np.zeros(1)
    x = np.arange(-70, 25 + math.log(n / q) + 40 / (k / 2) if q > 0 else 250, STEP)
    excess, log_width = np.exp(x), x + math.log(STEP)
    if name == "zellner-siow":
        rate = n * (arguments or [1])[0] ** 2 / 2
        return excess, log_width + math.log(rate / math.pi) / 2 - 1.5 * x - rate / excess
    if name == "intrinsic":
        c = n / (k + 2)
        return c + excess, log_width + math.log(c**0.5 / math.pi) - np.log(c + excess) - x / 2
    a, b, r = robust_parameters(name, arguments, n, k, k0, effective_n)
    r = max(r, b)
    return r - b + excess, log_width + math.log(a * r**a) - (a + 1) * np.log(r + excess)


def robust_parameters(name, arguments, n, k, k0, effective_n):
    """(a, b, r) of h(g) = a r^a (g + b)^(-a - 1), for g > r - b."""
    if name == "robust" and arguments:
        a, b, rho = arguments
        return a, b, rho * (n + b)
    return {
        "robust": lambda: (0.5, 1, (n + 1) / (k + k0 + 2)),
        "berger": lambda: (0.5, 1, (n + 1) * (k + 1) / (k + 3)),
        "tess1": lambda: (0.5, 1, (effective_n + 1) / 2),
        "tess2": lambda: (0.5, 1, (effective_n + 1) / (k + k0 + 2)),
        "hyper-g-n": lambda: (0.5, n, n),
        "robust-2012": lambda: (0.5, 1, (n + 1) / (k + k0)),
        "hyper-g": lambda: (((arguments or [3])[0] - 2) / 2, 1, 1),
    }[name]()


def model_probabilities(model_prior, holds):
    """The prior probability of each allowed model; `holds` is a (models, terms) boolean array.

    `model_prior` is a name, "bernoulli(q)" or "bernoulli(q1, ..., qp)", "beta-binomial(a, b)",
    or a list of p + 1 masses.
    """
    p, sizes = holds.shape[1], holds.sum(axis=1)
    name, arguments = split(model_prior) if isinstance(model_prior, str) else ("", model_prior)
    if name in ("uniform", "bernoulli"):
        q = np.array(arguments or [0.5])
        weight = np.where(holds, q, 1 - q).prod(axis=1)
        return weight / weight.sum()
    masses = arguments
    if name:
        a, b = {"scott-berger": (1, 1), "beta-binomial": arguments}[name]
        masses = [math.comb(p, s) * math.gamma(a + s) * math.gamma(b + p - s) for s in range(p + 1)]
    weight = np.array(masses, float)[sizes] / np.bincount(sizes)[sizes]
    return weight / weight.sum()
