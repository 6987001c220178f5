"""Which of the kernel's separately compiled stages a run needs. Only those are compiled."""

from collections.abc import Callable

import numpy as np

from clusterbf._util.messages import Say
from clusterbf.engines.common.channels import channels_of
from clusterbf.engines.full.order import UNROLLED_COLUMNS, all_by_lapack
from clusterbf.engines.full.plan import FullPlan
from clusterbf.kernel.common.loading import load_kernel, load_stage
from clusterbf.kernel.full import (
    batch,
    cholesky,
    dilution,
    draws,
    entries,
    leaves,
    pruning,
    weights,
    windows,
)
from clusterbf.kernel.full.arrays import Stages
from clusterbf.problem.problem import Problem

SPECIALISED_FROM = 2**21
"""Above so many models, fitting windows and compiling unrolled code pay for themselves."""
_UNROLLED_GUARDED = _UNROLLED_AVERAGING = 4
"""The most columns that are unrolled, in the stages where a model takes more registers."""
_CLOSE_FIT = 3e6
"""Above this (n − k0)/Q, the raw moments of `kernel.full.leaf_moments` would lose digits."""


def worth_specialising(problem: Problem) -> bool:
    return problem.space.count > SPECIALISED_FROM


def load_stages(plan: FullPlan, locating: bool, say: Say | None) -> Stages:
    """The addresses of the stages, which are compiled first if the cache lacks them.

    `locating` takes blocks of full rank alone, so a seed finds the same models in every release.
    """
    problem, specialised, channels = plan.problem, plan.specialised, channels_of(plan.problem)
    averaging, regression = problem.exact_averages and not locating, problem.regression
    dependent = not regression.factor.diagonal()[:-1].all()
    guarded = dependent and specialised and not (averaging or locating or problem.dilution)
    load_kernel(entries, say)

    def load(stage: Callable[..., float], needed: object = True) -> int:
        return load_stage(stage, say) if needed else 0

    tables, by_window = [], []
    for prior, odds in zip(channels.priors, channels.log_odds, strict=True):
        tess = prior.uses_effective_size
        plain = windows.by_window_with_moments if averaging else windows.by_window
        fits = specialised and not (odds.any() or problem.dilution or (tess and averaging))
        table = weights.by_table_under_tess if tess else weights.by_table
        tables.append(load(dilution.by_prior_alone if prior.form == "flat" else table))
        by_window.append(load(windows.by_window_under_tess if tess else plain, fits))
    diluted = load(dilution.by_diluted_table, problem.dilution)
    stages = Stages(
        batch=load(batch.run_batch),
        weigh=load(batch.weigh),
        fit=load(leaves.givens_stage(_digits(plan, UNROLLED_COLUMNS))),
        fit_by_cholesky=load(cholesky.cholesky_stage(_digits(plan, UNROLLED_COLUMNS)), specialised),
        fit_dependent=load(leaves.guarded_givens_stage(_digits(plan, _UNROLLED_GUARDED)), guarded),
        select_rank=load(leaves.select_rank, guarded),
        table=np.array([diluted or table for table in tables], np.int64),
        undiluted=np.array(tables, np.int64),
        dilute_node=load(dilution.dilute_node, diluted),
        dilute=load(dilution.dilution_stage(_digits(plan, UNROLLED_COLUMNS)), diluted),
        window=np.array(by_window, np.int64),
        prune=load(pruning.prune, len(plan.allowance)),
        locate=load(draws.locate, locating),
        average=0,
        recurse=0,
        export_blocks=0,
        project_minimum_norm=0,
    )
    if not averaging:
        return stages
    from clusterbf.kernel.full.averaging import average, recursion_stage
    from clusterbf.kernel.full.dependent import export_blocks, project_minimum_norm

    close = problem.residual_df > _CLOSE_FIT * regression.least_q
    return stages._replace(
        average=load(average),
        recurse=load(recursion_stage("" if close else _digits(plan, _UNROLLED_AVERAGING))),
        export_blocks=load(export_blocks, dependent or all_by_lapack(problem)),
        project_minimum_norm=load(project_minimum_norm, dependent and not all_by_lapack(problem)),
    )


def _digits(plan: FullPlan, most: int) -> str:
    """The widths of the terms to unroll, from the bottom up, with at most `most` columns."""
    widths = plan.problem.widths[plan.order[::-1][: plan.deepest * plan.specialised]]
    return "".join(map(str, widths[widths.cumsum() <= most]))
