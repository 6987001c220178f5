"""The table that papers print: inclusion, mean, sd and sign, for one result or several."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

from clusterbf._util.checks import texts, whole
from clusterbf._util.messages import abridged, counted
from clusterbf.errors import InputError, unknown
from clusterbf.export import rounded, tables
from clusterbf.export.rounded import places_for, places_known, to_places
from clusterbf.posterior import joint_inclusion
from clusterbf.posterior.conditional import Per
from clusterbf.posterior.view import View
from clusterbf.report import digits, names, shown
from clusterbf.report.names import Labels
from clusterbf.report.notes import family_flag
from clusterbf.report.summary import restrictions
from clusterbf.result import Result

_HEADS = {"inclusion": "Inclusion", "mean": "Mean", "sd": "SD", "positive": "Positive"}
_OTHER_HEADS = {"lower": "Lower", "upper": "Upper", "per": "Per"}
_RATIO_COLUMNS = ("inclusion", "ratio", "positive")
_SIGN_ERROR = 0.002
"""The Monte Carlo error allowed for in P(β > 0)."""
_SHARE_ERROR = 0.004
"""The Monte Carlo error allowed for in P(any of several terms is in), where it comes from draws."""


def paper_table(
    results: Result | Sequence[Result] | Mapping[str, Result],
    path: str | Path | None = None,
    *,
    format: str | None = None,
    terms: int | joint_inclusion.Named | None = None,
    labels: Labels = None,
    columns: Sequence[str] | None = None,
    ratios: bool = False,
    per: Per = None,
    fixed: bool = True,
    given_inclusion: bool = False,
    level: float | None = None,
    draws: int = 4000,
    seed: int = 0,
    decimals: int | None = None,
) -> str:
    """Make the table that papers print: each coefficient's inclusion, mean, sd and sign.

    The ``always`` terms come first, but one of more than five columns follows the candidates unless
    it is named. A note describes the analysis. No number has more digits than are known.

    Parameters
    ----------
    results : Result, list of Result, or dict of Result by heading
        Several go side by side, with rows in the order of the first one's probabilities.
    path : str or Path, optional
        A file to write the text to as well.
    format : {"latex", "csv", "markdown"}, optional
        By default that of the path's ending, and with no path Markdown.
    terms : int, str or list of str, optional
        A number of the most probable candidates, or names of terms or columns. By default all of up
        to 100 candidates, and of more the most probable.
    labels : dict, optional
        Text to show in place of the names of terms or columns, as in ``{"age": "Age in years"}``.
    columns : list of str, optional
        Any of "inclusion", "mean", "sd" and "positive", which is P(β > 0) given inclusion. By
        default, all four. With `ratios`, any of "inclusion", "ratio" and "positive"; by default,
        the first two.
    ratios : bool, default False
        Give odds, rate or hazard ratios: the medians and intervals of `Result.ratios`, which are
        given inclusion. The intercept is left out.
    per : "sd" or mapping, optional
        The rise in each column that its ratio is for, as in `Result.ratios`.
    fixed : bool, default True
        Include the intercept and the ``always`` terms, even if `terms` does not name them.
    given_inclusion : bool, default False
        Take moments and intervals over the models that hold the term, and not over all.
    level : float, optional
        Add equal-tailed credible intervals of this probability. Ratios have 0.95 by default.
    draws : int, default 4000
        The number of posterior draws behind the intervals.
    seed : int, default 0
        The seed of the posterior draws.
    decimals : int, optional
        The most decimal places. By default, an sd has three significant digits.

    Returns
    -------
    str
        The text of the table.

    Examples
    --------
    >>> import clusterbf as cbf
    >>> result = cbf.fit("y ~ .", "jobs/data/hald.csv")
    >>> text = cbf.export.paper_table(result, "table.tex", columns=["inclusion", "mean"])
    >>> "Inclusion & Mean" in text
    True
    """
    kind, named = tables.format_of(format, path), _named(results)
    columns, decimals = _checked_columns(columns, ratios), tables.checked_decimals(decimals)
    if per is not None and not ratios:
        raise InputError("--per is for a table of ratios. Add --ratios (ratios=True in Python).")
    level = 0.95 if ratios and level is None else level
    every = list(named.values())
    rows, parts = _rows(every, terms, fixed, with_intercept=not ratios), {}
    shown_as = names.labelled(rows, [result.problem for result in every], labels)
    for name, result in named.items():
        own = rows.intersection(result.problem.reported.names, sort=False)
        part = _numbers(result, own, given_inclusion, decimals)
        if ratios:
            found = _ratios(result, level or 0.0, _own_rises(per, result, every), decimals)
            added = {"ratio": list(found)}
            part = part.join(found)[[c for each in columns for c in added.get(each, [each])]]
        elif level is None:
            part = part[columns]
        else:
            ends = rounded.intervals(result, level, given_inclusion, draws, seed, decimals)
            part = part[columns].join(ends[["lower", "upper"]])
        heads = _HEADS | _OTHER_HEADS | {"ratio": _ratio_name(result).capitalize()}
        parts[name] = part.reindex(rows).rename(columns={} if kind == "csv" else heads)
    table = pd.concat(parts, axis=1) if len(parts) > 1 else next(iter(parts.values()))
    loose = {name for result in every for name in _unidentified(result.view)}
    table.index = pd.Index(
        [text + " *" * (name in loose) for name, text in zip(rows, shown_as, strict=True)],
        name="term" if kind == "csv" else "Term",
    )
    note = [
        *_key(columns, given_inclusion, None if ratios else level, draws),
        _ratio_key(every, level, per) if level and "ratio" in columns else "",
        *_analyses(named, rows),
        "* Not identified by the data." * bool(loose.intersection(rows)),
    ]
    return tables.deliver(tables.written(table, kind, note=" ".join(filter(None, note))), path)


def _checked_columns(columns: Sequence[str] | None, ratios: bool) -> list[str]:
    known = list(_RATIO_COLUMNS if ratios else _HEADS)
    if columns is None:
        return known[:2] if ratios else known
    columns = list(dict.fromkeys(texts("columns", columns)))
    for name in columns or [""]:
        if name not in known:
            raise unknown("column", name, known)
    return columns


def _named(results: object) -> dict[str, Result]:
    """The results by heading. Those in a list are headed (1), (2) and so on."""
    if isinstance(results, Result):
        results = [results]
    if isinstance(results, list | tuple):
        results = {f"({place})": each for place, each in enumerate(results, 1)}
    every = list(results.values()) if isinstance(results, Mapping) else []
    if not (isinstance(results, Mapping) and {type(each) for each in every} == {Result}):
        raise InputError(
            "Give a result, a list of results, or a dictionary of them by heading. "
            "clusterbf.load opens a saved one."
        )
    return {str(name): each for name, each in results.items()}


def _rows(
    results: list[Result],
    terms: int | joint_inclusion.Named | None,
    fixed: bool,
    with_intercept: bool,
) -> pd.Index:
    """The coefficients that any result shows: the focus regressors, candidates, and other fixed."""
    problems = [result.problem for result in results]
    asked = names.checked(problems, terms) if isinstance(terms, Iterable) else []
    wanted: set[str] = set()
    first, ranked, controls, last = [], [], [], []
    for result, problem in zip(results, problems, strict=True):
        view, every, c0 = result.view, np.array(problem.reported.names, object), len(problem.fixed)
        if asked:
            rows = names.coefficients(problem, asked)
        elif terms is None:
            rows = shown.coefficients(view, shown.terms(view))
        else:
            rows = shown.coefficients(view, view.most_probable(whole("The number of terms", terms)))
        constant = names.intercept(problem)
        always = np.setdiff1d(np.arange(c0), constant).astype(int)
        wanted.update(every[rows], every[always] if fixed else [])
        wanted.update(every[constant] if fixed and with_intercept else [])
        first += [*every[rows[np.isin(rows, always)]], *every[names.focus(problem)]]
        inclusion = result.coefficients["inclusion"].iloc[c0:]
        ranked += list(inclusion.round(12).sort_values(ascending=False, kind="stable").index)
        controls += list(every[always])
        last += list(every[constant])
    return pd.Index([name for name in first + ranked + controls + last if name in wanted]).unique()


def _own_rises(per: Per, result: Result, results: list[Result]) -> Per:
    """`per` without the columns that only the other results have."""
    if not isinstance(per, Mapping | pd.Series):
        return per
    others = {name for each in results for name in each.problem.reported.names}
    others -= set(result.problem.reported.names)
    return {name: rise for name, rise in per.items() if name not in others}


def _ratios(result: Result, level: float, per: Per, decimals: int | None) -> pd.DataFrame:
    """One result's ratios given inclusion, with their intervals and any rises, rounded."""
    found = result.ratios(level, per=per)
    table = found[["ratio_given_inclusion", "lower", "upper"]]
    table = table.set_axis(["ratio", "lower", "upper"], axis=1)
    table = table.map(lambda value: rounded.ratio(value, decimals))
    if per is None:
        return table
    return table.assign(per=[Decimal(f"{float(f'{rise:.4g}'):.12g}") for rise in found["per"]])


def _ratio_name(result: Result) -> str:
    return result.problem.likelihood.ratios.removesuffix("s")


def _ratio_key(results: list[Result], level: float, per: Per) -> str:
    """The note's sentences that define the columns of ratios."""
    kinds = " and ".join(dict.fromkeys(map(_ratio_name, results))).capitalize()
    return (
        f"{kinds}: the posterior median over the models that hold the term, for a rise of "
        f"{'one unit' if per is None else 'the amount under Per'}. Lower and Upper: a central "
        f"{100 * level:g}% credible interval over those models."
    )


def _numbers(result: Result, rows: pd.Index, given: bool, decimals: int | None) -> pd.DataFrame:
    """One result's columns, rounded to what its errors allow.

    By default an sd has three significant digits, and its mean as many decimal places.
    """
    view, every = result.view, result.coefficients
    table, errors = every.loc[rows], _inclusion_errors(view)[every.index.get_indexer(rows)]
    mean, sd = (table[name + "_given_inclusion" * given] for name in ("mean", "sd"))
    se = table["mean_se"] / (table["inclusion"].where(table["mean_se"] > 0, 1) if given else 1)
    most = [
        places_for(size, 3) if decimals is None else decimals
        for size in sd.where(sd > 0, mean.abs())
    ]
    sd_places = list(
        map(places_known, digits.SD_RELATIVE_ERROR * view.averaged_by_draws * sd, most)
    )
    mean_places = map(places_known, se, sd_places if decimals is None else most)
    usual = 3 if decimals is None else decimals
    inclusion_places = digits.decimals(errors, usual, min(usual, 1))
    numbers = {
        "inclusion": [to_places(value, inclusion_places) for value in table["inclusion"]],
        "mean": list(map(to_places, mean, mean_places)),
        "sd": list(map(to_places, sd, sd_places)),
        "positive": [
            to_places(each, places_known(_SIGN_ERROR, usual)) for each in table["positive"]
        ],
    }
    return pd.DataFrame(numbers, rows, dtype=object)


def _inclusion_errors(view: View) -> np.ndarray:
    """By coefficient: its inclusion probability's standard error, plus the pruning bound."""
    reported = view.problem.reported
    by_set = np.full(len(reported.sets), _SHARE_ERROR * view.averaged_by_draws)
    errors = reported.inclusion(view.errors.inclusion, by_set, always=0)
    return errors + view.posterior.omitted_mass_bound


def _unidentified(view: View) -> list[str]:
    reported = view.problem.reported
    return [reported.names[row] for row in np.flatnonzero(~reported.identified)]


def _key(columns: list[str], given: bool, level: float | None, draws: int) -> list[str]:
    """The note's sentences that define the columns."""
    over = "the models that hold the term" if given else "all models"
    moments = " and ".join(_HEADS[name] for name in ("mean", "sd") if name in columns)
    return [
        "Inclusion: the posterior probability that the term is in the model."
        * ("inclusion" in columns),
        moments and f"{moments}: posterior, over {over}.",
        "Positive: the probability that the coefficient is above zero, if its term is in."
        * ("positive" in columns),
        f"Lower and Upper: a central {100 * level:g}% credible interval over {over}, from "
        f"{draws:,} draws."
        if level
        else "",
    ]


def _analyses(named: dict[str, Result], rows: pd.Index) -> list[str]:
    """The note's sentences on the analyses.

    What holds for all is said once, and a prior that a heading names is not repeated.
    """
    facts = {name: _facts(result, rows) for name, result in named.items()}
    shared = [fact for fact in next(iter(facts.values())) if all(fact in f for f in facts.values())]
    own = {}
    for name, each in facts.items():
        view = named[name].view
        headed = [f"prior {view.prior.name}"] * _has_part(name, digits.prior_label(view.prior.name))
        headed += [f"model prior {view.model_prior.label}"] * _has_part(
            name, view.model_prior.label
        )
        own[name] = [fact for fact in each if fact not in shared + headed]
    common = "; ".join(shared)
    return [
        common and f"{common[0].upper()}{common[1:]}.",
        *(f"{name}: {'; '.join(each)}." for name, each in own.items() if each),
    ]


def _has_part(heading: str, part: str) -> bool:
    return f", {part}, " in f", {heading}, "


def _facts(result: Result, rows: pd.Index) -> list[str]:
    """Phrases that describe one analysis: its data, priors, method and warnings."""
    view = result.view
    problem, bound = view.problem, view.posterior.omitted_mass_bound
    reported, worst = problem.reported, digits.error(view.errors.inclusion.max())
    absent = ~pd.Index(reported.names).isin(rows)
    candidates, c0 = len(absent) - len(problem.fixed), len(problem.fixed)
    always = [name for name, out in zip(problem.fixed, absent, strict=False) if out]
    if view.sampled:
        method = f"models sampled, with standard errors of inclusion of up to {worst}"
    else:
        method = f"probabilities within {bound:.2g}" if bound else "exact probabilities"
    sets = [f"at most one of {each}" for each in problem.exclusive]
    facts = [
        f"response {problem.response}",
        (family := problem.likelihood.description) and f"family {family.replace(';', ',')}",
        f"n = {result.n:,}",
        problem.coding.absorb and f"fixed effects {problem.coding.absorb}",
        problem.coding.weights and f"weights {problem.coding.weights}",
        ", ".join([counted(problem.p, "candidate term"), *restrictions(problem)]),
        digits.clipped(" and ".join(sets), 300),
        f"prior {view.prior.name}",
        f"model prior {digits.clipped(view.model_prior.label, 300)}",
        f"dilution {problem.dilution.power:g}" if problem.dilution else "",
        method,
        problem.likelihood.approximation,
        "coefficients from drawn models" * (view.averaged_by_draws and not view.sampled),
        f"not shown, {absent[c0:].sum():,} of {candidates:,} candidate coefficients"
        * bool(absent[c0:].any()),
        f"also in every model, {abridged(always)}" * bool(always),
        "under separation, medians stand for means" * view.conditional.has_medians(),
        family_flag(problem),
        "NOT CONVERGED" * bool(view.errors.warning),
    ]
    return list(filter(None, facts))
