"""The summary of a result: one sequence of paragraphs and tables, as plain text or as HTML.

Each function takes a view for every pair of priors, with the pair shown first.
"""

import html
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from clusterbf._util.messages import abridged, counted
from clusterbf.posterior.credible_sets import LEVEL
from clusterbf.posterior.view import MANY_TERMS, View
from clusterbf.problem.problem import Problem
from clusterbf.report import digits, shown, terminal
from clusterbf.report.names import focus
from clusterbf.report.notes import advice_on_units, cautions, warnings_of

Block: TypeAlias = str | pd.DataFrame
"""A paragraph, or a table of text whose first column names the rows."""

LOG_NORMALIZER_GLOSS = "log marginal likelihood against the null model"
CREDIBLE_SETS = f"{LEVEL:.0%} credible sets"
CREDIBLE_SETS_GLOSS = "at least one term of each is in the model"

_HEADS = {
    "mean_se": "s.e.",
    "mean_given_inclusion": "mean if in",
    "sd_given_inclusion": "sd if in",
    "positive": "P(>0) if in",
}
_STYLE = "<style>.clusterbf tr > :first-child { text-align: left !important; }</style>"


def as_text(views: Sequence[View], width: int) -> str:
    """The summary for a terminal that is `width` characters wide."""
    return "\n\n".join(
        terminal.paragraph(block, width) if isinstance(block, str) else terminal.table(block, width)
        for block in _blocks(views)
    )


def as_html(views: Sequence[View]) -> str:
    """The summary as a fragment of HTML, for a notebook."""
    # MathJax would set a name between two dollar signs as mathematics.
    parts = ['<div class="clusterbf tex2jax_ignore mathjax_ignore">', _STYLE]
    for block in _blocks(views):
        if isinstance(block, str):
            parts.append("<p>" + html.escape(block).replace("\n", "<br>") + "</p>")
        else:
            with pd.option_context("display.max_colwidth", None):
                parts.append(block.to_html(index=False, border=0))
    return "\n".join([*parts, "</div>"])


def _blocks(views: Sequence[View]) -> Iterator[Block]:
    view = views[0]
    yield from warnings_of(views)
    yield _heading(view)
    for name in dict.fromkeys(each.model_prior.name for each in views):
        alike = [each for each in views if each.model_prior.name == name]
        label = digits.clipped(alike[0].model_prior.label)
        yield from _probabilities(alike, f" under {label}" if len(views) > 1 else "")
    under = f" under {digits.pair_label(view)}" if len(views) > 1 else ""
    yield f"Median probability model{under}: {digits.short_label(*view.terms(view.median_model))}"
    if any(len(each.terms) > 1 for each in view.credible_sets or ()):
        yield f"{CREDIBLE_SETS}{under}: {CREDIBLE_SETS_GLOSS}"
        yield shown_credible_sets(view)
    if len(view.top):
        yield from _top_models(view, under)
    if len(views) > 1:
        yield from _pairs(views)
    if view.averaged:
        yield from _coefficients(view, under)
    if said := cautions(view):
        yield "\n".join(["Notes", *(f"- {note}" for note in said)])


def method(view: View) -> str:
    """The method that was used, with its precision, tolerance or approximation."""
    problem = view.problem
    if view.sampled:
        return f"sample, precision {problem.precision:g}, seed {problem.seed}"
    if approximation := problem.likelihood.approximation:
        return f"exact: every model, by {approximation}"
    return "exact" + f", tolerance {problem.tolerance:g}" * bool(problem.tolerance)


def restrictions(problem: Problem) -> list[str]:
    """Phrases for the restrictions that leave fewer than 2^p models."""
    space = problem.space
    said = {
        f"{space.heredity} heredity": space.heredity != "none",
        f"size at most {space.max_size}": space.capped,
        f"at most {space.max_columns} column{'s' * (space.max_columns != 1)}": space.max_columns
        is not None,
        counted(len(space.exclusive), "exclusive set"): bool(space.exclusive),
    }
    return [restriction for restriction, holds in said.items() if holds]


def _heading(view: View) -> str:
    """The opening paragraph: the data, the method, the priors and the overall fit."""
    problem = view.problem
    size = [
        counted(problem.rows, "row" if problem.likelihood.least_squares else "observation"),
        counted(problem.p, "candidate"),
        f"{digits.count_of_models(view)} model{'s' * (problem.space.count != 1)}",
    ]
    normalizer = view.posterior.log_normalizer, view.errors.log_normalizer
    lines = [
        digits.clipped(" ".join(problem.formula.split())),
        ", ".join([*size, *restrictions(problem)]),
        *([f"Family: {text}"] if (text := problem.likelihood.description) else []),
        f"Method: {method(view)}",
        *([f"Weights: {name}"] if (name := problem.coding.weights) else []),
        *([f"Fixed effects: {name}"] if (name := problem.coding.absorb) else []),
        f"In every model: {', '.join(problem.fixed) or 'nothing'}",
        f"Prior {view.prior.name}, model prior {digits.clipped(view.model_prior.label)}",
        *([f"Dilution: {problem.dilution.power:g}"] if problem.dilution else []),
        f"Log normaliser {digits.with_error(*normalizer, 4)}: {LOG_NORMALIZER_GLOSS}",
    ]
    size_se = float(np.linalg.norm(view.errors.inclusion))
    mean = f"Mean size {view.mean_size:.{digits.decimals(size_se, 2)}f}"
    name = "within " * bool(problem.coding.absorbed) + "R-squared"  # Some MPI launchers need ASCII.
    fit = "" if view.r_squared is None else f", {name} {view.r_squared:.3f}"
    return "\n".join([*lines, f"{mean} (prior {view.prior_mean_size:.2f}){fit}"])


def _probabilities(views: Sequence[View], under: str) -> Iterator[Block]:
    """Inclusion and dimension, for pairs that share a model prior."""
    first, terms, sizes = views[0], shown.terms(views[0]), shown.sizes(views)
    heads = digits.posterior_heads(views)
    some = f" (the {len(terms)} most probable terms)" * (len(terms) < first.problem.p)
    yield f"Inclusion probabilities{under}{some}"
    names = [first.problem.terms[j] for j in terms]
    found = [(view.posterior.inclusion[terms], view.errors.inclusion[terms]) for view in views]
    yield _table("term", names, first.model_prior.inclusion[terms], heads, found, first.sampled)
    if some:
        yield shown.left_out(first, terms)
    others = max(np.delete(view.dimension, sizes).max(initial=-1) for view in views)
    rest = "round to 0" if others < shown.LEAST_SHOWN else "are less probable"
    yield (
        f"Dimension probabilities{under}, by number of terms"
        + f" (other sizes {rest})" * bool(others >= 0)
    )
    found = [(view.posterior.dimension[sizes], view.errors.dimension[sizes]) for view in views]
    prior = first.model_prior.dimension[sizes]
    yield _table("size", list(map(str, sizes)), prior, heads, found, first.sampled)


def _table(
    corner: str,
    rows: Sequence[str],
    prior: np.ndarray,
    heads: Sequence[str],
    found: Sequence[tuple[np.ndarray, np.ndarray]],
    sampled: bool,
) -> pd.DataFrame:
    """Prior and posterior probabilities by row. `found` has each head's values and errors."""
    columns = digits.columns(heads, *zip(*found, strict=True))
    table = pd.DataFrame(
        {corner: list(rows), "prior": [f"{value:.4f}" for value in prior]} | columns
    )
    return table if sampled else table.iloc[:, :-1]


def shown_credible_sets(view: View) -> pd.DataFrame:
    """The default credible sets as text, with the least correlation in each."""
    sets = (view.credible_sets or [])[:MANY_TERMS]
    named = (abridged(view.names_of(each.terms), " or ") for each in sets)
    table = {
        "terms": [f"#{place}: {names}" for place, names in enumerate(named, 1)],
        "size": [str(len(each.terms)) for each in sets],
        "probability": [f"{each.probability:.{2 if view.sampled else 3}f}" for each in sets],
        "least |r|": [f"{each.min_correlation:.2f}" for each in sets],
    }
    return pd.DataFrame(table)


def _top_models(view: View, under: str) -> Iterator[Block]:
    probability, se = view.probability(view.top.score), view.errors.log_normalizer
    head = view.top[: shown.TOP_MODELS]
    yield (
        f"Top models{' found' * view.sampled}{under} (the {len(probability):,} kept hold "
        f"{digits.probability(min(probability.sum(), 1), se)} of the probability)"
    )
    terms = view.terms(head.models)
    table = {
        "model": [f"#{place}: {digits.short_label(held)}" for place, held in enumerate(terms, 1)],
        "size": [str(len(held)) for held in terms],
        "probability": [digits.probability(value, se) for value in probability[: shown.TOP_MODELS]],
    }
    if view.sampled:
        table["s.e."] = [digits.error(value * se) for value in probability[: shown.TOP_MODELS]]
    table["log Bayes factor"] = [f"{value:.3f}" for value in head.log_bayes_factor]
    yield pd.DataFrame(table)


def _pairs(views: Sequence[View]) -> Iterator[Block]:
    """A row for each pair of priors: its log normaliser, and the top models' probabilities."""
    head = views[0].top[: shown.TOP_MODELS]
    those = ", and the probabilities of those models" if len(head) else ""
    yield f"Every pair of priors: the log normaliser{those}"
    rows = []
    for view in views:
        se = view.errors.log_normalizer
        row = {
            "priors": digits.pair_label(view, ", "),
            "log normaliser": f"{view.posterior.log_normalizer:.{digits.decimals(se, 3, 0)}f}",
        }
        if view.sampled:
            row["s.e."] = digits.error(se)
        for place, value in enumerate(view.probability(view.score(head)), 1):
            row[f"#{place}"] = digits.probability(value, se)
        if view.problem.tolerance and not view.sampled:
            row["error bound"] = f"{view.posterior.omitted_mass_bound:.2g}"
        if any(other.posterior.saturated >= shown.LEAST_SHOWN for other in views):
            row["saturated"] = digits.probability(view.posterior.saturated, se)
        rows.append(row)
    yield pd.DataFrame(rows)


def _coefficients(view: View, under: str) -> Iterator[Block]:
    table = shown_coefficients(view)
    remarks = {
        "from draws": bool(table["mean_se"].any()),
        f"{len(table):,} of {len(view.problem.reported.names):,}": len(table)
        < len(view.problem.reported.names),
        "* not identified": not table["identified"].all(),
    }
    marked = "; ".join(remark for remark, holds in remarks.items() if holds)
    yield f"Model-averaged coefficients{under}" + f" ({marked})" * bool(marked)
    text = digits.coefficients(table).drop(columns=["inclusion", "identified"])
    text.columns = pd.Index([_HEADS.get(name, name) for name in text])
    text.insert(0, "column", [name + " *" * (not ok) for name, ok in table["identified"].items()])
    yield text
    yield '"If in" means given that the term is in the model.'
    if (likelihood := view.problem.likelihood).ratios:
        yield f"{likelihood.ratios.capitalize()} given inclusion: medians and 95% intervals"
        ratios, advice = shown_ratios(view)
        yield ratios.reset_index()
        if advice:
            yield advice


def shown_ratios(view: View) -> tuple[pd.DataFrame, str]:
    """The focus regressors' and candidates' ratios as text, and any advice on their units."""
    rows = np.append(focus(view.problem), shown.coefficients(view, shown.terms(view)))
    ratios = view.conditional.ratios(0.025).iloc[rows]
    table = ratios[["ratio_given_inclusion", "lower", "upper"]]
    text = table.set_axis(["median", "2.5%", "97.5%"], axis=1).map(digits.ratio)
    return text, advice_on_units(ratios)


def shown_coefficients(view: View) -> pd.DataFrame:
    """The rows of the table of coefficients for the fixed columns and the terms shown."""
    fixed = np.arange(len(view.problem.fixed))
    return view.coefficients().iloc[np.append(fixed, shown.coefficients(view, shown.terms(view)))]
