"""The priors on coefficients by name: their arguments, their defaults and the checks on them.

Most are members of the robust family, h(g) = a r^a (g + b)^(−a−1) for g > r − b, and differ in how
r depends on the rows n, the model's rank k and the number k0 of fixed columns.
"""

import numpy as np

from clusterbf.errors import InputError, unknown
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.syntax import bind, spell, split_call

_ALIASES = {"r1": "robust", "r2": "berger", "li": "hyper-g-n", "jzs": "zellner-siow"}
"""The other names that Forte's thesis has for some priors."""
_R_NAMES = {
    "gzellner": "unit-information",
    "uip": "unit-information",
    "g-prior": "unit-information",
    "liangetal": "hyper-g-n",
    "fls": "bric",
    "robust.g": "robust-2012",
    "zs-null": "zellner-siow",
    "ebl": "eb-local",
}
"""Names from BayesVarSel, BAS and BMS, which are refused with the nearest prior here."""
_ARGUMENTS: dict[str, tuple[str, ...]] = {
    "robust": ("a", "b", "rho"),
    "berger": (),
    "tess1": (),
    "tess2": (),
    "hyper-g-n": (),
    "zellner-siow": ("r",),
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
_MAX_SHAPE = 1e4
_MAX_SCALE = 1e30


def parse_prior(text: str, n: int, k0: int, columns: int) -> Prior:
    """The prior that `text` names, for n rows, k0 fixed columns and so many candidate columns."""
    if not isinstance(text, str):
        raise InputError(f"A prior is given by its name, such as 'robust', not {text!r}.")
    family, plain, named = split_call(text)
    family = _ALIASES.get(family, family)
    if family in _R_NAMES:
        raise InputError(f"Unknown prior {text!r}. The nearest here is {_R_NAMES[family]!r}.")
    if family not in _ARGUMENTS:
        raise unknown("prior", family, [*_ARGUMENTS, "R1", "R2", "Li", "JZS"])
    given = bind(text, _ARGUMENTS[family], plain, named)
    for holds, rule in _conditions(family, given, n):
        if not holds:
            raise InputError(f"The prior {text!r} needs {rule}.")
    form, numbers = _definition(family, given, n, k0, columns)
    return Prior(
        _canonical_name(family, given), form, {k: float(v) for k, v in numbers.items()}, n, k0
    )


def _canonical_name(family: str, given: dict[str, float]) -> str:
    """The one spelling of a prior that results show, and that fingerprints cover."""
    if not given:
        return family
    if family not in ("robust", "zellner-siow"):
        return f"{family}({spell(*given.values())})"
    keys = [key for key in _ARGUMENTS[family] if key in given]
    return f"{family}({', '.join(f'{key}={spell(given[key])}' for key in keys)})"


def _definition(
    family: str, given: dict[str, float], n: int, k0: int, columns: int
) -> tuple[str, dict[str, float]]:
    """The form and the numbers of a Prior, with every default filled in."""
    robust = {"a": 0.5, "b": 1, "r0": 1, "r1": 0, "d0": 1, "d1": 0}
    match family:
        case "robust":
            a, b = given.get("a", 0.5), given.get("b", 1)
            by_rank = {"r0": n + b, "d0": k0 + 2, "d1": 1}
            r = {"r0": given["rho"] * (n + b)} if "rho" in given else by_rank
            return "robust", robust | {"a": a, "b": b} | r
        case "berger":
            return "robust", robust | {"r0": n + 1, "r1": n + 1, "d0": 3, "d1": 1}
        case "robust-2012":
            return "robust", robust | {"r0": n + 1, "d0": k0, "d1": 1}
        case "hyper-g-n":
            return "robust", robust | {"b": n, "r0": n}
        case "hyper-g":
            return "robust", robust | {"a": given.get("a", 3) / 2 - 1}
        case "tess1":
            return "tess", robust | {"s0": 2, "s1": 0}
        case "tess2":
            return "tess", robust | {"s0": k0 + 2, "s1": 1}
        case "zellner-siow":
            return family, {"scale": n * given.get("r", 1) ** 2}
        case "intrinsic" | "eb-local" | "bic":
            return family, {}
    named = {"unit-information": n, "bric": max(n, columns**2), "ric": columns**2}
    return "fixed", {"g": given.get("value") or named[family]}


def _conditions(family: str, given: dict[str, float], n: int) -> list[tuple[bool, str]]:
    """For each condition on the arguments, whether it holds, and its text."""
    if family == "g":
        return [(0 < given.get("value", 0) <= _MAX_SCALE, "a value in (0, 1e30], as in g(100)")]
    if family == "hyper-g":
        return [(2 < given.get("a", 3) <= _MAX_SHAPE, "2 < a ≤ 10000")]
    if family == "zellner-siow":
        return [(1e-4 <= given.get("r", 1) <= 1e4, "0.0001 ≤ r ≤ 10000")]
    b = given.get("b", 1)
    least = b / (abs(b) + n)
    rho = given.get("rho", least)
    return [
        (0 < given.get("a", 0.5) <= _MAX_SHAPE, "0 < a ≤ 10000"),
        (1 <= b <= n, f"1 ≤ b ≤ n = {n}"),
        (least * (1 - 1e-12) <= rho <= _MAX_SCALE, f"b/(b + n) = {least:.6g} ≤ rho ≤ 1e30"),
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
    r"""The log Bayes factor of one normal linear model against the null model.

    The null model has only the `k0` columns that are in every model. Under a g-prior with the
    hyperprior :math:`h(g)`, the Bayes factor is

    .. math::

        B = \int (1 + g)^{(n - k_0 - k)/2} \, (1 + gq)^{-(n - k_0)/2} \, h(g) \, dg.

    Parameters
    ----------
    prior : str
        A prior on the coefficients, as `fit` takes it, such as ``"robust"`` or ``"g(100)"``.
    n : int
        The number of rows.
    k : int
        The number of the model's columns beyond the null model's, or their rank if they are
        linearly dependent.
    k0 : int, default 1
        The number of columns in the null model: the intercept and any ``always`` terms.
    q : float, default 1.0
        The model's residual sum of squares over the null model's. If the null model is the
        intercept alone, that is :math:`1 - R^2`.
    p : int, optional
        The number of candidate columns. Only ``"bric"`` and ``"ric"`` need it.
    effective_size : float, optional
        The model's effective sample size, from 1 to `n`. Only ``"tess1"`` and ``"tess2"`` need it.

    Returns
    -------
    float
        The natural logarithm of :math:`B`. It is 0 if ``k`` is 0 or ``k + k0`` is ``n``.

    Raises
    ------
    InputError
        If the prior is unknown, or a number is out of range or is missing.

    Examples
    --------
    Eight predictors with :math:`R^2 = 0.83`, on 47 rows:

    >>> import clusterbf as cbf
    >>> round(cbf.log_bayes_factor("robust", n=47, k=8, q=0.17), 2)
    22.59
    >>> round(cbf.log_bayes_factor("unit-information", n=47, k=8, q=0.17), 2)
    23.04
    """
    if not all(value >= 0 and value % 1 == 0 for value in (n, k, k0)) or k + k0 > n or n < 1:
        raise InputError(
            "The rows n, the model's candidate columns k and the fixed columns k0 must be whole "
            f"numbers with k + k0 ≤ n: got {n}, {k}, {k0}."
        )
    if not (1e-200 <= q <= 1 or (0 <= q <= 1 and k + k0 == n)):
        raise InputError(
            "q is the model's residual sum of squares over the null model's, from 1e-200 to 1: "
            f"got {q}."
        )
    parsed = parse_prior(prior, int(n), int(k0), p or 0)
    if parsed.name in ("bric", "ric") and (p or 0) < max(k, 1):
        raise InputError(f"{parsed.name} needs p=, the number of candidate columns, at least k.")
    if parsed.uses_effective_size and not 1 <= (effective_size or 0) <= n:
        raise InputError(
            f"{parsed.name} needs effective_size=, the model's effective sample size, from 1 to n."
        )
    model = np.array([int(k)]), np.array([float(q)]), np.array([effective_size or 0.0])
    return float(parsed.log_bayes_factor(*model)[0])
