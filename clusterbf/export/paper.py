"""The table that papers print: inclusion, mean, sd and sign, for one result or several."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from clusterbf._util.checks import texts, whole
from clusterbf._util.messages import abridged, counted
from clusterbf.errors import InputError, unknown
from clusterbf.export import rounded, tables
from clusterbf.export.rounded import places_for, places_known, to_places
from clusterbf.posterior import joint_inclusion
from clusterbf.posterior.view import View
from clusterbf.report import digits, shown
from clusterbf.report.notes import family_flag
from clusterbf.report.summary import restrictions
from clusterbf.result import Result

_HEADS = {"inclusion": "Inclusion", "mean": "Mean", "sd": "SD", "positive": "Positive"}
COLUMNS = tuple(_HEADS)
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
    columns: Sequence[str] = COLUMNS,
    fixed: bool = True,
    given_inclusion: bool = False,
    level: float | None = None,
    draws: int = 4000,
    seed: int = 0,
    decimals: int | None = None,
) -> str:
    """Make the table that papers print: each coefficient's inclusion, mean, sd and sign.

    A note under the table describes the analysis. No number has more digits than are known.

    Parameters
    ----------
    results : Result, list of Result, or dict of Result by heading
        Several go side by side, with rows in the order of the first one's probabilities.
    path : str or Path, optional
        A file to write the text to as well.
    format : {"latex", "csv", "markdown"}, optional
        By default that of the path's ending, and with no path Markdown.
    terms : int, str or list of str, optional
        A number of the most probable terms, or their names. By default all of up to 100 terms, and
        of more the most probable.
    columns : list of str, optional
        Any of "inclusion", "mean", "sd" and "positive", which is P(β > 0) given inclusion. By
        default, all four.
    fixed : bool, default True
        Include the intercept and the ``always`` terms.
    given_inclusion : bool, default False
        Take moments and intervals over the models that hold the term, and not over all.
    level : float, optional
        Add equal-tailed credible intervals of this probability.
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
    columns = list(dict.fromkeys(texts("columns", columns)))
    for name in columns or [""]:
        if name not in _HEADS:
            raise unknown("column", name, _HEADS)
    decimals = tables.checked_decimals(decimals)
    rows = _rows(list(named.values()), terms, fixed)
    parts = {}
    for name, result in named.items():
        own = rows.intersection(result.problem.reported.names, sort=False)
        part = _numbers(result, own, given_inclusion, decimals)[columns]
        if level is not None:
            ends = rounded.intervals(result, level, given_inclusion, draws, seed, decimals)
            part = part.join(ends[["lower", "upper"]])
        parts[name] = part.reindex(rows)
    table = pd.concat(parts, axis=1) if len(parts) > 1 else next(iter(parts.values()))
    loose = {name for result in named.values() for name in _unidentified(result.view)}
    table.index = pd.Index([name + " *" * (name in loose) for name in rows], name="term")
    if kind != "csv":
        heads = _HEADS | {"lower": "Lower", "upper": "Upper"}
        table = table.rename(columns=heads, level=-1).rename_axis("Term")
    note = [
        *_key(columns, given_inclusion, level, draws),
        *_analyses(named, rows),
        "* Not identified by the data." * bool(loose.intersection(rows)),
    ]
    return tables.deliver(tables.written(table, kind, note=" ".join(filter(None, note))), path)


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
    results: list[Result], terms: int | joint_inclusion.Named | None, fixed: bool
) -> pd.Index:
    """The candidates' coefficients that any result shows, and then the fixed ones."""
    if isinstance(terms, Iterable):
        terms = _known_terms(results, terms)
    wanted, ranked = set(), []
    for result in results:
        view, names = result.view, np.array(result.problem.reported.names, object)
        if terms is None:
            chosen = shown.terms(view)
        elif isinstance(terms, Iterable):
            chosen = np.flatnonzero(np.isin(result.terms, list(terms)))
        else:
            chosen = view.most_probable(whole("The number of terms", terms))
        wanted.update(names[shown.coefficients(view, chosen)])
        inclusion = result.coefficients["inclusion"].iloc[len(result.problem.fixed) :]
        ranked += list(inclusion.round(12).sort_values(ascending=False, kind="stable").index)
    always = [name for result in results for name in result.problem.fixed] * fixed
    always.sort(key=lambda name: name == "Intercept")
    return pd.Index([*(name for name in ranked if name in wanted), *always]).unique()


def _known_terms(results: list[Result], terms: joint_inclusion.Named) -> list[str]:
    """The terms named, each of which some result must have. "a + b" must be in one as a whole."""
    found = []
    for name in [terms] if isinstance(terms, str) else list(map(str, terms)) or [""]:
        for result in results:
            try:
                found += [result.terms[j] for j in joint_inclusion.named(result.view, name)]
                break
            except InputError:
                if result is results[-1]:
                    raise
    return found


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
