"""From the data and the user's settings to a Problem, checked before any model is fitted.

The data are a Design's rows, or cross-products that stand in for them. Either is first reduced to a
Regression. From there on the two share every step: the candidate terms that are left, the model
space, the priors, what is to be computed, the notes and the fingerprint.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from clusterbf._util.messages import count_text
from clusterbf.design.design import Design
from clusterbf.design.limits import check_term_count
from clusterbf.errors import InputError
from clusterbf.families.registry import family_named
from clusterbf.io.wide import column_blocks
from clusterbf.models import TERMS_IN_A_WORD
from clusterbf.options import Settings
from clusterbf.priors.coefficients import Prior
from clusterbf.priors.dilution import Dilution
from clusterbf.priors.models import ModelPrior, parse_model_prior
from clusterbf.priors.names import parse_prior
from clusterbf.priors.space import ModelSpace, shared
from clusterbf.priors.syntax import spell
from clusterbf.problem.column_limit import limit_notes, with_column_limit
from clusterbf.problem.cross_products import CrossProducts
from clusterbf.problem.exact_averages import exact_by_default
from clusterbf.problem.exclusive import exclusive_notes, exclusive_sets
from clusterbf.problem.large_reduction import reduce_large
from clusterbf.problem.likelihood import Likelihood, WorkingProblem
from clusterbf.problem.notes import dependency_notes, left_out_notes, saturation_notes
from clusterbf.problem.problem import (
    Problem,
    auto_model_prior,
    is_narrow,
    is_weighed_by_least_squares,
)
from clusterbf.problem.reduction import Reduction, candidate_names, reduce_dense
from clusterbf.problem.regression import Regression, is_large
from clusterbf.problem.reported import reported_coefficients
from clusterbf.problem.within_transformation import absorb_effects

NO_PRUNING_UP_TO = 2**26
"""Under a dilution, so many models are enumerated without pruning, which keeps its total exact."""
_BYTES_PER_TOP_MODEL = 1000
_UNCHECKED_BYTES = 2**28

Named = TypeVar("Named", Prior, ModelPrior)


class _Candidates(NamedTuple):
    """The terms with a column that the reduction kept, at their `positions` among the design's."""

    positions: list[int]
    terms: tuple[str, ...]
    columns: tuple[str, ...]
    widths: np.ndarray
    left_out: tuple[str, ...]


def reduce_design(design: Design, find_rounded: bool = True) -> Reduction:
    reduce = reduce_large if is_large(design.candidates.shape[1]) else reduce_dense
    return reduce(design, find_rounded)


def build_problem(
    design: Design, settings: Settings, reduce: Callable[[Design], Reduction] = reduce_design
) -> Problem:
    """The Problem of a design's rows. Raises an InputError for unsuitable data or settings."""
    check_term_count(len(design.terms))
    family = family_named(settings.family)
    family.check_vcov(settings)
    data_fingerprint, design = _data_fingerprint(design), absorb_effects(design)
    working = family.working_problem(design, settings, reduce)
    return _assemble(design, working, data_fingerprint, settings)


def check_needs_no_rows(settings: Settings) -> None:
    """Raises an InputError for a family or a --vcov that cross-products can't serve."""
    if (family := family_named(settings.family)).needs_rows:
        raise InputError(f"--family {family.name} needs the rows, and not just summary statistics.")
    if settings.vcov not in (None, "iid"):
        raise InputError(f"--vcov {settings.vcov} needs the rows, and not just summary statistics.")


def problem_from_cross_products(
    products: CrossProducts,
    settings: Settings,
    likelihood: Likelihood | None = None,
    notes: tuple[str, ...] = (),
) -> Problem:
    """The Problem of a linear model that any rows with these cross-products would give.

    A `likelihood` takes the place of the family's, and the `notes` come before the others.
    """
    check_needs_no_rows(settings)

    def reduce(design: Design) -> Reduction:
        # Pseudo-observations were never stored, so they have no rounding of their own.
        reduced = reduce_design(design, find_rounded=False)
        return reduced._replace(regression=products.with_true_counts(reduced.regression))

    design, family = replace(products.design(), notes=notes), family_named(settings.family)
    working = family.working_problem(design, replace(settings, vcov="iid"), reduce)
    working = working._replace(likelihood=likelihood or working.likelihood)
    problem = _assemble(design, working, products.fingerprint(), settings, products.left_out)
    for prior in problem.priors:
        if prior.uses_effective_size:
            raise InputError(
                f"The prior {prior.name} needs the rows, for the columns' effective sample sizes. "
                "With summary statistics, choose another."
            )
    return problem


def _assemble(
    design: Design,
    working: WorkingProblem,
    data_fingerprint: str,
    settings: Settings,
    removed: tuple[str, ...] = (),
) -> Problem:
    """Everything after the reduction. The terms `removed` were left out before the design."""
    regression, likelihood = working.reduced.regression, working.likelihood
    candidates = _candidates(design, regression, removed)
    _, terms, columns, widths, left_out = candidates
    space = _model_space(design, working, candidates, settings)
    priors = _distinct(
        parse_prior(name, regression.n, regression.k0, len(columns)) for name in settings.prior
    )
    model_priors = _model_priors(working, candidates, space, settings)
    top = _top(settings.top, space.count, len(priors) * len(model_priors))
    for prior in priors:
        likelihood.check_prior(prior)
    exact_averages, tolerance = False, 0.0  # Only the least-squares kernels have these.
    if is_weighed_by_least_squares(regression, likelihood, bool(settings.dilution)):
        exact_averages = _exact_averages(regression, widths, space, settings)
        tolerance = _tolerance(regression, space, settings)

    data = data_fingerprint + " unrounded" * working.reduced.restored
    names = design.response, design.fixed_names, terms, columns
    asked: tuple = _names(priors), _names(model_priors), top, exact_averages, tolerance
    asked += (settings.dilution,) * (settings.dilution > 0)
    asked += (likelihood.family,) if working.identity is None else working.identity
    owners = np.repeat(np.arange(len(terms)), widths)
    reported = reported_coefficients(design, regression, owners, space)
    return Problem(
        formula=design.formula,
        response=design.response,
        fixed_names=design.fixed_names,
        terms=terms,
        columns=columns,
        left_out=left_out,
        widths=widths,
        coding=design.coding,
        regression=regression,
        likelihood=likelihood,
        reported=reported.without_intercept() if likelihood.has_baseline else reported,
        space=space,
        priors=priors,
        model_priors=model_priors,
        top=top,
        average=settings.average is not False,
        exact_averages=exact_averages and not regression.large,
        tolerance=tolerance * is_narrow(space.p, regression),
        notes=_notes(design, working, terms, space, settings),
        data_fingerprint=data_fingerprint,
        fingerprint=analysis_fingerprint(data, names, space, asked),
    )


def _candidates(design: Design, regression: Regression, removed: tuple[str, ...]) -> _Candidates:
    terms, names = design.terms, candidate_names(design)
    owners = np.arange(len(terms)).repeat([len(term.columns) for term in terms])
    widths = np.bincount(owners[regression.kept], minlength=len(terms)).astype(np.int64)
    kept = widths.nonzero()[0].tolist()
    if not len(kept):
        raise InputError(
            "There are no candidate terms: each is constant, in --always, or explained by it "
            "or by --absorb. Add some to the formula."
        )
    return _Candidates(
        positions=kept,
        terms=tuple(terms[j].name for j in kept),
        columns=tuple(names[j] for j in regression.kept.tolist()),
        widths=widths[widths > 0],
        left_out=tuple(terms[j].name for j in (widths == 0).nonzero()[0]) + removed,
    )


def _model_space(
    design: Design, working: WorkingProblem, candidates: _Candidates, settings: Settings
) -> ModelSpace:
    p, heredity = len(candidates.terms), settings.heredity or "none"
    sets = exclusive_sets(
        settings.exclusive, candidates.terms, candidates.left_out, design.fixed_names
    )
    needs = _main_effects(design, candidates.positions, heredity)
    space = ModelSpace(needs, heredity, min(settings.max_size or p, p), exclusive=sets)
    if working.likelihood.least_squares:
        regression = working.reduced.regression
        residual_df = regression.n - regression.k0
        space = with_column_limit(space, candidates.widths, residual_df, settings.max_size)
    return shared(space.trimmed() if sets else space)


def _main_effects(design: Design, kept: list[int], heredity: str) -> tuple[tuple[int, ...], ...]:
    """`ModelSpace.needs`. A main effect that is fixed or was left out counts as present."""
    if heredity == "none":
        return ((),) * len(kept)
    needs, place = [], {term: j for j, term in enumerate(kept)}
    for term in (design.terms[j] for j in kept):
        parents = {place[parent] for parent in term.parents if parent in place}
        anchored = term.anchored or any(parent not in place for parent in term.parents)
        needs.append(tuple(sorted(parents)) if heredity == "strong" or not anchored else ())
    if not any(needs) and not design.always_products:
        raise InputError(
            f"--heredity {heredity} restricts nothing: no product or power depends on a main "
            "effect among the candidates. Write them as a:b, I(a*b) or I(a^2), or drop the option."
        )
    return tuple(needs)


def _model_priors(
    working: WorkingProblem, candidates: _Candidates, space: ModelSpace, settings: Settings
) -> tuple[ModelPrior, ...]:
    """With any dilution attached. It is normalised later, when its total is known."""
    regression, terms, widths = working.reduced.regression, candidates.terms, candidates.widths
    auto = auto_model_prior(widths, regression, working.likelihood)
    model_priors = _distinct(
        parse_model_prior(given, terms, space, candidates.left_out, auto)
        for given in settings.model_prior
    )
    if not settings.dilution:
        return model_priors
    dilution = Dilution.of(settings.dilution, working.likelihood.of_rows(regression), widths, terms)
    return tuple(replace(each, dilution=dilution) for each in model_priors)


def _exact_averages(
    regression: Regression, widths: np.ndarray, space: ModelSpace, settings: Settings
) -> bool:
    """Whether exact averages are wanted."""
    if settings.average is None:
        return exact_by_default(space, widths, regression)
    return settings.average


def _tolerance(regression: Regression, space: ModelSpace, settings: Settings) -> float:
    """The tolerance that was given, or 0 where the priors allow no pruning.

    A dilution's total takes every model, so it is pruned only in a very long full enumeration.
    """
    full_enumeration = is_narrow(space.p, regression)
    if settings.dilution and not (full_enumeration and space.count > NO_PRUNING_UP_TO):
        return 0.0
    return settings.tolerance


def _notes(
    design: Design,
    working: WorkingProblem,
    terms: Sequence[str],
    space: ModelSpace,
    settings: Settings,
) -> tuple[str, ...]:
    regression = working.reduced.regression
    notes = [*design.notes, *working.notes]
    notes += limit_notes(space, terms, regression) + exclusive_notes(space, terms)
    if settings.dilution:
        notes.append(
            "The model prior is diluted by the determinant of each model's correlation matrix, to "
            f"the power {spell(settings.dilution)}."
        )
    notes += left_out_notes(design, regression)
    if working.likelihood.least_squares:
        notes += saturation_notes(design, regression, space)
    return (*notes, *dependency_notes(design, working.reduced, space))


def _distinct(priors: Iterable[Named]) -> tuple[Named, ...]:
    return tuple({prior.name: prior for prior in priors}.values())


def _names(priors: Iterable[Named]) -> tuple[str, ...]:
    return tuple(prior.name for prior in priors)


def _top(given: int | str, models: int, pairs: int) -> int:
    """How many top models to keep. Raises an InputError if they would not fit in memory."""
    top = models if given == "all" else min(int(given), models)
    needed = top * pairs * _BYTES_PER_TOP_MODEL
    if needed > _UNCHECKED_BYTES:
        from clusterbf._util.machine import free_memory

        if needed > (memory := free_memory()):
            gigabytes = f"{needed / 1e9:,.1f}" if needed < 10**15 else count_text(needed // 10**9)
            raise InputError(
                f"--top {given} keeps {count_text(top)} models for each pair of priors, which "
                f"needs about {gigabytes} GB of memory; {memory / 1e9:,.1f} GB is free. Give a "
                "smaller --top: inclusion probabilities and averages cover all models whatever it "
                "is."
            )
    return top


def _data_fingerprint(design: Design) -> str:
    """SHA-256 of the numbers, column by column."""
    digest = hashlib.sha256(repr((design.fixed.shape, design.candidates.shape)).encode())
    weights = () if design.weights is None else (design.weights,)
    for name in "trials", "offset", "times", "strata", "clusters":
        values = getattr(design, name)
        digest.update(b"" if values is None else name.encode() + values.astype("<f8").tobytes())
    n, c = design.candidates.shape
    candidates = (column for at in column_blocks(c, n) for column in design.candidates[:, at].T)
    for column in chain([design.y], design.fixed.T, candidates, weights, design.levels):
        digest.update(np.ascontiguousarray(column, "<f8").data)
    return digest.hexdigest()


def analysis_fingerprint(data: str, names: tuple, space: ModelSpace, asked: tuple) -> str:
    """SHA-256 of the data's fingerprint, the names, the model space and the settings.

    Stored results are known by this, so an analysis must keep its value in every release. That is
    why main effects are bit masks where they fit a word, and later options appear only if in use.
    """
    needs: Sequence[object] = space.needs
    if space.p <= TERMS_IN_A_WORD:
        needs = [sum(1 << main for main in need) for need in space.needs]
    columns = (space.binding_columns,) if space.binding_columns else ()
    sets = (space.exclusive,) if space.exclusive else ()
    described = data, names, (needs, space.heredity, space.max_size, *columns, *sets), asked
    return hashlib.sha256(repr(described).encode()).hexdigest()
