"""Which of the kernel's stages a walk needs. Only those are compiled."""

from collections.abc import Callable

import numpy as np

from clusterbf._util.messages import Say
from clusterbf.engines.common.channels import channels_of
from clusterbf.engines.full.order import WRITTEN_OUT, is_wide
from clusterbf.engines.full.plan import Plan
from clusterbf.kernel.common import weights, windows
from clusterbf.kernel.common.arrays import Stages
from clusterbf.kernel.common.loading import load_kernel, load_stage
from clusterbf.kernel.full import batch, bounds, dilution, draws, entries, leaves, products
from clusterbf.problem.problem import Problem

_TUNED_FROM = 2**21
_GUARDED = _AVERAGING = 4
"""The most columns in the levels that are written out, where a model takes more registers."""
_CLOSE_FIT = 3e6
"""Of (n − k0)/Q: see `kernel.leaf_moments`."""


def worth_tuning(problem: Problem) -> bool:
    return problem.space.count > _TUNED_FROM


def load_stages(plan: Plan, locating: bool, say: Say | None) -> Stages:
    """Locating takes blocks of full rank alone, so that a seed finds the same models ever after."""
    problem, tuned, channels = plan.problem, plan.tuned, channels_of(plan.problem)
    averaging, regression = problem.exact_averages and not locating, problem.regression
    dependent = not regression.factor.diagonal()[:-1].all()
    guarded = dependent and tuned and not (averaging or locating or problem.dilution)
    load_kernel(entries, say)

    def load(stage: Callable[..., float], needed: object = True) -> int:
        return load_stage(stage, say) if needed else 0

    tables, short_cuts = [], []
    for prior, tilt in zip(channels.priors, channels.tilts, strict=True):
        tess = prior.uses_effective_size
        plain = windows.by_window_with_moments if averaging else windows.by_window
        fits = tuned and not (tilt.any() or problem.dilution or (tess and averaging))
        table = weights.by_table_under_tess if tess else weights.by_table
        tables.append(load(dilution.by_prior if prior.form == "flat" else table))
        short_cuts.append(load(windows.by_window_under_tess if tess else plain, fits))
    diluted = load(dilution.by_diluted_table, problem.dilution)
    stages = Stages(
        batch=load(batch.run_batch),
        weigh=load(batch.weigh),
        fit=load(leaves.fitting(_digits(plan, WRITTEN_OUT))),
        fit_by_products=load(products.fitting_by_products(_digits(plan, WRITTEN_OUT)), tuned),
        fit_dependent=load(leaves.fitting_dependent(_digits(plan, _GUARDED)), guarded),
        select_rank=load(leaves.select_rank, guarded),
        table=np.array([diluted or table for table in tables], np.int64),
        undiluted=np.array(tables, np.int64),
        dilute_node=load(dilution.dilute_node, diluted),
        dilute=load(dilution.diluting(_digits(plan, WRITTEN_OUT)), diluted),
        window=np.array(short_cuts, np.int64),
        skip=load(bounds.skip, len(plan.allowance)),
        locate=load(draws.locate, locating),
        average=0,
        climb=0,
        hand_over=0,
        shorten=0,
    )
    if not averaging:
        return stages
    from clusterbf.kernel.full.averaging import average, climbing
    from clusterbf.kernel.full.dependent import hand_over, shorten

    close = problem.residual_df > _CLOSE_FIT * regression.least_q
    return stages._replace(
        average=load(average),
        climb=load(climbing("" if close else _digits(plan, _AVERAGING))),
        hand_over=load(hand_over, dependent or is_wide(problem)),
        shorten=load(shorten, dependent and not is_wide(problem)),
    )


def _digits(plan: Plan, most: int) -> str:
    """The widths of the terms to write out, from the bottom of the tree up."""
    widths = plan.problem.widths[plan.order[::-1][: plan.deepest * plan.tuned]]
    return "".join(map(str, widths[widths.cumsum() <= most]))
