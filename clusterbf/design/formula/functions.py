"""The only functions that a formula can call: arithmetic, conditions, bases and factors.

A function with a `state` argument is a stateful transform, as `scale` and the splines are. It keeps
the statistics of the fit's rows there, as floats and lists of floats, and uses them for new rows.
Results store these states, so a key never changes its meaning:

value           mean, median, sd, min, max: the statistic
center, scale   center, scale, poly: x becomes (x - center) / scale
alpha, norms2   poly, unless raw: the recurrence in `polynomials.py`, from k = 0. For the monic
                polynomial p[k], norms2[k] is the sum of p[k]² over the rows of the fit, up to the
                degree, and alpha[k] is the sum of x p[k]² over norms2[k], up to one less
nodes, spans,   poly, in place of the four above where the recurrence loses digits: the Newton
change          basis of `polynomials.py`, and the matrix, row by row, that makes it orthonormal
knots           bs, ns, cr: in rising order, with the ends of the fit's range first and last
checked         ==, !=, %in% and relevel, on a factor: 1.0, as the fit's rows had the level named
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np

from clusterbf._util.messages import listed
from clusterbf.design.formula.polynomials import learn_basis, orthonormal
from clusterbf.design.formula.values import Factor, finite, numbers
from clusterbf.errors import InputError
from clusterbf.io.cells import label

State = dict[str, Any]
_MAX_BASIS_COLUMNS = 100


def _elementwise(function: np.ufunc) -> Callable[..., np.ndarray]:
    """A ufunc that takes only its operands, so that no argument reaches NumPy's `out`."""
    if function.nin == 1:
        return lambda x: function(numbers(x))
    return lambda x, y: function(numbers(x), numbers(y))


def _truth(test: np.ufunc, *operands: Any) -> np.ndarray:
    """1 or 0, and NaN where an operand is NaN, so that a comparison doesn't hide it."""
    arrays = [numbers(operand) for operand in operands]
    unknown = reduce(np.logical_or, map(np.isnan, arrays))
    return np.where(unknown, np.nan, test(*arrays) if test.nin == 1 else reduce(test, arrays))


def _equal(x: Any, y: Any, *, state: State) -> np.ndarray:
    """`x == y`, for numbers, for two factors, or for a factor and a level."""
    if isinstance(y, Factor) and not isinstance(x, Factor):
        x, y = y, x
    if not isinstance(x, Factor) or (x.stored and isinstance(y, np.ndarray)):
        return _truth(np.equal, x, y)
    if isinstance(y, Factor):
        return numbers(np.array(x.levels)[x.codes] == np.array(y.levels)[y.codes])
    return numbers(x.codes == _code(x, y, state))


def _among(x: Any, values: Any, *, state: State) -> np.ndarray:
    """`x %in% values`. On a factor, the rows of the fit must have one of the levels."""
    values = values if isinstance(values, tuple) else (values,)
    if not values or any(isinstance(value, Factor) or np.ndim(value) for value in values):
        raise ValueError("%in% takes a list of values, as in x %in% c(1, 2)")
    if not isinstance(x, Factor):
        return _truth(np.logical_or, 0, *(_truth(np.equal, x, value) for value in values))
    codes = (
        Factor(np.arange(len(values)), tuple(map(x.level_for, values))).reordered(x.levels).codes
    )
    _code(x, values[codes.argmax()], state)
    return numbers(np.isin(x.codes, codes))


def _ifelse(test: Any, yes: Any, no: Any) -> np.ndarray:
    return np.where(finite(test) != 0, numbers(yes), numbers(no))


def _log(x: Any, base: Any = None) -> np.ndarray:
    return np.log(numbers(x)) if base is None else np.log(numbers(x)) / np.log(numbers(base))


def _as_numeric(x: Any) -> np.ndarray:
    """The numbers that a file stores under the labels, or else those that the labels spell."""
    if not isinstance(x, Factor) or x.stored:
        return numbers(x)
    try:
        return np.array([x.stored_text.get(level, level) for level in x.levels], float)[x.codes]
    except ValueError:
        return numbers(x)


def _factor(x: Any, *, levels: Any = None) -> Factor:
    if not isinstance(x, Factor):
        distinct, codes = np.unique(_one_column(x), return_inverse=True)
        x = Factor(codes, tuple(map(label, distinct)))
    if levels is None:
        return x
    ordered = x.reordered([x.level_for(level) for level in np.atleast_1d(np.array(levels, object))])
    if (ordered.codes < 0).any():
        raise ValueError(f"the levels lack {x.levels[x.codes[ordered.codes.argmin()]]!r}")
    return ordered


def _relevel(x: Any, ref: Any, *, state: State) -> Factor:
    x = _factor(x)
    first = _code(x, ref, state)
    return x.reordered([x.levels[i] for i in sorted(range(len(x.levels)), key=first.__ne__)])


def _strata(first: Any, *others: Any) -> Factor:
    """A factor with a level for each combination of these factors' levels that occurs."""
    factors = [_factor(each) for each in (first, *others)]
    if not others:
        return factors[0]
    cells, codes = np.unique([each.codes for each in factors], axis=1, return_inverse=True)
    labels = (np.array(each.levels)[at] for each, at in zip(factors, cells, strict=True))
    return Factor(codes.ravel(), tuple(map(", ".join, zip(*labels, strict=True))))


def _surv(*arguments: Any, **keywords: Any) -> NoReturn:
    """The Cox family's reader evaluates the arguments itself, so this is any other use."""
    raise ValueError("a survival time can only be the response, under --family cox")


def _code(x: Factor, level: Any, state: State) -> int:
    """The code of `level`. The rows of the fit must have it; new ones needn't, and get -1."""
    code = int(Factor(np.array(0), (x.level_for(level),)).reordered(x.levels).codes)
    if code < 0 and not state:
        raise ValueError(f"no row holds {label(level)!r}. The levels are {listed(x.levels)}")
    state["checked"] = 1.0
    return code


def _learned(statistic: Callable[[np.ndarray], Any]) -> Callable[..., float]:
    """A stateful transform that gives this statistic of the fit's rows."""

    def function(x: Any, *, state: State) -> float:
        if not state:
            state["value"] = float(statistic(_one_column(x)))
        return float(state["value"])

    return function


def _scale(x: Any, center: Any = True, scale: Any = True, *, state: State) -> np.ndarray:
    if center not in (0, 1) or scale not in (0, 1):
        raise ValueError("center and scale are TRUE or FALSE. For other values write I((x - a)/b)")
    x = _one_column(x)
    if not state:
        state["center"] = float(x.mean()) if center else 0.0
        spread = np.sqrt(np.sum((x - state["center"]) ** 2) / max(len(x) - 1, 1))
        state["scale"] = float(spread) if scale and np.ptp(x) > 0 else 1.0
    return (x - float(state["center"])) / float(state["scale"])


def _poly(x: Any, degree: Any = 1, *, raw: Any = False, state: State) -> np.ndarray:
    """The orthonormal polynomials of degree 1 to `degree`, or with `raw` the powers of x."""
    x, degree = _one_column(x), _count("degree", degree)
    if raw:
        return x[:, None] ** np.arange(1.0, degree + 1)
    if not state:
        state.update(learn_basis(x, degree))
    return orthonormal(x, degree, state)


def _bs(x: Any, df: Any = None, knots: Any = None, degree: Any = 3, *, state: State) -> np.ndarray:
    """The B-spline basis without its first column, as in R. The outer polynomials extrapolate."""
    from formulaic import transforms

    x, degree = _one_column(x), _count("degree", degree)
    inner = 0 if df is None else _count("df", df, least=degree) - degree
    placed = _knots(x, inner, knots, state)
    return _spline(partial(transforms.basis_spline, degree=degree), x, placed)


def _ns(x: Any, df: Any = None, knots: Any = None, *, state: State) -> np.ndarray:
    """The cardinal basis of natural cubic splines: each is 1 at one knot and 0 at the others.

    They are linear beyond the outer knots. The first is left out, which gives the span of R's `ns`.
    """
    from formulaic import transforms

    x = _one_column(x)
    placed = _knots(x, 0 if df is None else _count("df", df) - 1, knots, state)
    if len(placed) == 2:
        return ((x - placed[0]) / (placed[1] - placed[0]))[:, None]
    return _spline(transforms.natural_cubic_spline, x, placed)[:, 1:]


def _cr(x: Any, df: Any = None, knots: Any = None, *, state: State) -> np.ndarray:
    """`ns` with the conventions of mgcv: `df` counts the constant, and ties count once."""
    x = _one_column(x)
    _knots(np.unique(x), 0 if df is None else _count("df", df, least=2) - 2, knots, state)
    return _ns(x, state=state)


def _knots(x: np.ndarray, inner: int, given: Any, state: State) -> list[float]:
    """The ends of the fit's range, and between them the given knots or `inner` quantiles."""
    if not state:
        placed = np.quantile(x, np.linspace(0, 1, inner + 2))
        if given is not None:
            placed = np.r_[x.min(), np.sort(numbers(given).ravel()), x.max()]
        state["knots"] = placed.tolist()
    knots = [float(knot) for knot in state["knots"]]
    _count("the number of knots", len(knots), least=2)
    if not (np.diff(knots) > 0).all():
        raise ValueError(
            "the knots must differ, and lie inside the range of the data. "
            "Lower df, or give knots = c(…)"
        )
    return knots


def _spline(basis: Callable[..., Any], x: np.ndarray, knots: list[float]) -> np.ndarray:
    """formulaic's basis on these knots. Even its last bits are part of a result's fingerprint."""
    columns = basis(
        x, knots=knots[1:-1], lower_bound=knots[0], upper_bound=knots[-1], extrapolation="extend"
    )
    return np.column_stack(list(columns.values()))


def _one_column(x: Any) -> np.ndarray:
    array = finite(x)
    if array.ndim != 1:
        raise ValueError("its first argument must be one column")
    return array


def _count(name: str, value: Any, least: int = 1) -> int:
    if np.ndim(value) or value not in range(least, _MAX_BASIS_COLUMNS + 1):
        raise ValueError(f"{name} must be a whole number from {least} to {_MAX_BASIS_COLUMNS}")
    return int(value)


_AS_IN_NUMPY = "abs sign floor sqrt square exp exp2 expm1 log2 log10 log1p power"
_TRIGONOMETRY = "sin cos tan asin acos atan sinh cosh tanh asinh"

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": lambda x: x,
    "log": _log,
    **{name: _elementwise(getattr(np, name)) for name in f"{_AS_IN_NUMPY} {_TRIGONOMETRY}".split()},
    "ceiling": _elementwise(np.ceil),
    "pmin": _elementwise(np.minimum),
    "pmax": _elementwise(np.maximum),
    "ifelse": _ifelse,
    "as.numeric": _as_numeric,
    "mean": _learned(np.mean),
    "median": _learned(np.median),
    "sd": _learned(partial(np.std, ddof=1)),
    "min": _learned(np.min),
    "max": _learned(np.max),
    "center": lambda x, *, state: _scale(x, scale=False, state=state),
    "scale": _scale,
    "poly": _poly,
    "bs": _bs,
    "ns": _ns,
    "cr": _cr,
    "factor": _factor,
    "relevel": _relevel,
    "c": lambda *items: items,
    "offset": _elementwise(np.positive),
    "cbind": lambda successes, failures: np.column_stack([numbers(successes), numbers(failures)]),
    "Surv": _surv,
    "strata": _strata,
}
CONDITIONS: dict[str, Callable[..., Any]] = {
    "<": partial(_truth, np.less),
    "<=": partial(_truth, np.less_equal),
    ">": partial(_truth, np.greater),
    ">=": partial(_truth, np.greater_equal),
    "==": _equal,
    "%in%": _among,
    "!=": lambda x, y, *, state: 1 - _equal(x, y, state=state),
    "&": partial(_truth, np.logical_and),
    "|": partial(_truth, np.logical_or),
    "!": partial(_truth, np.logical_not),
}
OPERATORS: dict[str, Callable[..., Any]] = {
    "+": _elementwise(np.add),
    "-": _elementwise(np.subtract),
    "*": _elementwise(np.multiply),
    "/": _elementwise(np.divide),
    "^": _elementwise(np.power),
    "negative": _elementwise(np.negative),
    **CONDITIONS,
}

_INSTEAD = {
    "group": "A group is a term of its own, as in y ~ group(log(a), log(b)) + c.",
    "interaction": "Write the product of two factors as f:g.",
    "cluster": 'For clustered errors in a linear model, give --vcov "cluster(COLUMN)".',
    "tt": "For an effect that changes with time, split the rows: Surv(start, stop, status).",
    "cut": "Write bands as factor((x > 10) + (x > 20)), or make the column in the table.",
    "as.integer": "Write as.numeric(x), or floor(x).",
    **dict.fromkeys(("ordered", "as.ordered", "as.character"), "Write factor(x)."),
    **dict.fromkeys(("lag", "lead", "diff"), "Make that column in the table."),
}


def check_call(function: str, spelled: str) -> None:
    """Refuse a function that isn't on the list."""
    if function in FUNCTIONS:
        return
    advice = _INSTEAD.get(function, f"The functions are: {', '.join(FUNCTIONS)}.")
    if function.startswith(("contr.", "Treatment", "Sum")):
        advice = "Write factor(f), or relevel(f, 'level') to choose its reference level."
    raise InputError(f"A formula can't call {spelled!r}. {advice}")
