"""The priors on coefficients, by name."""

from dataclasses import dataclass, field

import numpy as np

from clusterbf.errors import InputError, unknown
from clusterbf.priors import laws
from clusterbf.priors.spelling import bind, spell, split_call

_THESIS = {"r1": "robust", "r2": "berger", "li": "hyper-g-n", "jzs": "zellner-siow"}
_IN_R = {
    "gzellner": "unit-information",
    "uip": "unit-information",
    "g-prior": "unit-information",
    "liangetal": "hyper-g-n",
    "fls": "bric",
    "robust.g": "robust-2012",
    "zs-null": "zellner-siow",
    "ebl": "eb-local",
}
_ARGUMENTS: dict[str, tuple[str, ...]] = {
    "robust": ("a", "b", "rho"),
    "berger": (),
    "tess1": (),
    "tess2": (),
    "hyper-g-n": (),
    "zellner-siow": (),
    "robust-2012": (),
    "hyper-g": ("a",),
    "intrinsic": (),
    "g": ("value",),
    "unit-information": (),
    "bric": (),
    "ric": (),
    "eb-local": (),
    "bic": (),
}
_LARGEST_TAIL = 1e4
_LARGEST_SCALE = 1e30
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Prior:
    """A prior for a problem of n rows, k0 fixed columns and `columns` candidate columns."""

    family: str
    n: int
    k0: int
    columns: int
    arguments: dict[str, float] = field(default_factory=dict)

    @property
    def name(self) -> str:
        if not self.arguments:
            return self.family
        if self.family != "robust":
            return f"{self.family}({spell(*self.arguments.values())})"
        keys = [key for key in _ARGUMENTS["robust"] if key in self.arguments]
        return f"robust({', '.join(f'{key}={spell(self.arguments[key])}' for key in keys)})"

    @property
    def uses_effective_size(self) -> bool:
        return self.family in ("tess1", "tess2")

    def slope(self, k: int) -> float:
        """TESS has r = max(slope · (nT + 1), 1). The slope is 0 for the other priors."""
        return {"tess1": 1 / 2, "tess2": 1 / (k + self.k0 + 2)}.get(self.family, 0.0)

    def law(self, k: int) -> laws.Law:
        """The law of g at rank k. For TESS it is that of r = 1, which `_dilation` stretches."""
        n, freedom, given = self.n, self.n - self.k0, self.arguments
        match self.family:
            case "robust":
                b, rho = given.get("b", 1.0), given.get("rho", 1 / (k + self.k0 + 2))
                return laws.robust(k, freedom, given.get("a", 0.5), b, rho * (n + b))
            case "berger":
                return laws.robust(k, freedom, 0.5, 1, (n + 1) * (k + 1) / (k + 3))
            case "robust-2012":
                return laws.robust(k, freedom, 0.5, 1, (n + 1) / max(k + self.k0, 1))
            case "tess1" | "tess2":
                return laws.robust(k, freedom, 0.5, 1, 1)
            case "hyper-g-n":
                return laws.robust(k, freedom, 0.5, n, n)
            case "hyper-g":
                return laws.robust(k, freedom, given.get("a", 3) / 2 - 1, 1, 1)
            case "zellner-siow":
                return laws.zellner_siow(k, freedom, n)
            case "intrinsic":
                return laws.intrinsic(k, freedom, n)
            case "eb-local":
                return laws.LocalEmpirical(k, freedom)
            case "bic":
                return laws.Schwarz(k, freedom, n)
        squared = self.columns**2
        named = {"unit-information": n, "bric": max(n, squared), "ric": squared}
        return laws.Fixed(k, freedom, given.get("value") or named[self.family])

    def log_bayes_factor(self, k: np.ndarray, q: np.ndarray, effective: np.ndarray) -> np.ndarray:
        """log B of models with ranks k, ratios Q and effective sample sizes nT."""
        result = np.zeros(len(q))
        for law, rows, x, r in self._by_rank(k, q, effective):
            if not law.trivial:
                plain = -law.freedom / 2 * np.log(q[rows]) - law.k / 2 * np.log(r)
                result[rows] = plain + law.moments(x).remainder
        return result

    def shrinkage(
        self, k: np.ndarray, q: np.ndarray, effective: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean and variance of u = 1/(1 + g) in each model."""
        mean, variance = np.zeros((2, len(q)))
        for law, rows, x, r in self._by_rank(k, q, effective):
            moments = law.moments(x)
            mean[rows], variance[rows] = moments.mean / r, moments.variance / r**2
        return mean, variance

    def draw_shrinkage(
        self, k: np.ndarray, q: np.ndarray, effective: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """One posterior draw of u = 1/(1 + g) in each model."""
        u = rng.random(len(q))
        for law, rows, x, r in self._by_rank(k, q, effective):
            u[rows] = law.draw(x, u[rows]) / r
        return u

    def _by_rank(
        self, k: np.ndarray, q: np.ndarray, effective: np.ndarray
    ) -> list[tuple[laws.Law, np.ndarray, np.ndarray, np.ndarray]]:
        """Batches of models with one law: their rows, x = (1/Q − 1)/r, and the dilation r."""
        batches = []
        for rank in np.unique(k).tolist():
            law = self.law(rank)
            alike = np.flatnonzero(k == rank)
            for rows in np.split(alike, range(_ROWS_AT_ONCE, len(alike), _ROWS_AT_ONCE)):
                r = self._dilation(rank, effective[rows])
                x = 0 * r if law.trivial else np.maximum(1 - q[rows], 0) / q[rows] / r
                batches.append((law, rows, x, r))
        return batches

    def _dilation(self, k: int, effective: np.ndarray) -> np.ndarray:
        return np.maximum(self.slope(k) * (effective + 1), 1)


def parse_prior(text: str, n: int, k0: int, columns: int) -> Prior:
    """The prior that `text` names, checked against the problem's size."""
    if not isinstance(text, str):
        raise InputError(f"A prior is given by its name, such as 'robust', not {text!r}.")
    family, plain, named = split_call(text)
    family = _THESIS.get(family, family)
    if family in _IN_R:
        raise InputError(f"Unknown prior {text!r}. The nearest here is {_IN_R[family]!r}.")
    if family not in _ARGUMENTS:
        raise unknown("prior", family, [*_ARGUMENTS, "R1", "R2", "Li", "JZS"])
    given = bind(text, _ARGUMENTS[family], plain, named)
    for holds, rule in _rules(family, given, n):
        if not holds:
            raise InputError(f"The prior {text!r} needs {rule}.")
    return Prior(family, n, k0, columns, given)


def _rules(family: str, given: dict[str, float], n: int) -> list[tuple[bool, str]]:
    if family == "g":
        return [(0 < given.get("value", 0) <= _LARGEST_SCALE, "a value in (0, 1e30], as in g(100)")]
    if family == "hyper-g":
        return [(2 < given.get("a", 3) <= _LARGEST_TAIL, "2 < a ≤ 10000")]
    b = given.get("b", 1)
    least = b / (abs(b) + n)
    rho = given.get("rho", least)
    return [
        (0 < given.get("a", 0.5) <= _LARGEST_TAIL, "0 < a ≤ 10000"),
        (1 <= b <= n, f"1 ≤ b ≤ n = {n}"),
        (least * (1 - 1e-12) <= rho <= _LARGEST_SCALE, f"b/(b + n) = {least:.6g} ≤ rho ≤ 1e30"),
    ]


def log_bayes_factor(
    prior: str,
    n: int,
    k: int,
    k0: int = 1,
    q: float = 1.0,
    *,
    p: int | None = None,
    effective_size: float | None = None,
) -> float:
    """The log Bayes factor, against the null model, of a model of rank k with Q = SSE/SSE0.

    `bric` and `ric` need `p`, the number of candidate columns, and TESS needs `effective_size`.
    """
    if not all(value >= 0 and value % 1 == 0 for value in (n, k, k0)) or k + k0 > n or n < 1:
        raise InputError(f"n, k and k0 must be whole numbers with k + k0 ≤ n: got {n}, {k}, {k0}.")
    if not (1e-200 <= q <= 1 or (0 <= q <= 1 and k + k0 == n)):
        raise InputError(f"q is SSE(model)/SSE(null model), from 1e-200 to 1: got {q}.")
    parsed = parse_prior(prior, int(n), int(k0), p or 0)
    if parsed.family in ("bric", "ric") and (p or 0) < max(k, 1):
        raise InputError(f"{parsed.name} needs p=, the number of candidate columns, at least k.")
    if parsed.uses_effective_size and not 1 <= (effective_size or 0) <= n:
        raise InputError(f"{parsed.name} needs effective_size=, the model's nT, from 1 to n.")
    model = np.array([int(k)]), np.array([float(q)]), np.array([effective_size or 0.0])
    return float(parsed.log_bayes_factor(*model)[0])
