"""The kernel's arrays of moments: making them, and reading a chunk's averages from them."""

from dataclasses import replace

import numpy as np

from clusterbf.engines.common.partial import ChunkAverages, mix
from clusterbf.engines.full.lapack_fallback import Finisher, packed
from clusterbf.engines.full.plan import Plan
from clusterbf.kernel.common.arrays import Moments
from clusterbf.kernel.common.lanes import WIDTH
from clusterbf.kernel.common.memory import in_lanes
from clusterbf.kernel.full.states import NOISE, TINY, WEIGHT, state_rows
from clusterbf.problem.problem import Problem


def new_moments(problem: Problem, pairs: int, columns: int, room: np.ndarray) -> Moments:
    """`room` is for blocks that are handed over, and for their numbers."""
    p, spare = problem.p, problem.residual_df - 2
    state, joint = state_rows(p, columns).length, 3 * (p + 1) * (p + 2) // 2
    return Moments(
        scale=np.full(pairs, -np.inf),
        state=in_lanes(pairs * state),
        joint=in_lanes(pairs * joint),
        inverse_df=np.array([1 / spare if spare > 0 else 0.0]),
        columns=int(columns),
        handed=np.zeros(2, np.int64),
        nodes=np.empty((room[0], 4), np.int64),
        records=np.empty(room[1]),
    )


def read_moments(
    plan: Plan, finisher: Finisher, moments: Moments, stop: np.ndarray
) -> ChunkAverages:
    """Mixes the lanes and the blocks handed over, in the user's order of terms and columns."""
    p, pairs = plan.problem.p, len(moments.scale)
    state = moments.state.reshape(pairs, -1, WIDTH).transpose(2, 0, 1)
    parts = _lanes(state, p, finisher.in_user_order) if moments.columns == finisher.edge[-1] else []
    if moments.handed[0] or not parts:
        nodes = moments.nodes[: moments.handed[0]]
        each = [
            finisher.finish(nodes, moments.records, pair, unit, stop)
            for pair, unit in enumerate(moments.scale)
        ]
        parts.append(tuple(map(np.array, zip(*each, strict=True))))
    whole = sum(part[0] for part in parts)
    share = 1 / np.where(whole > TINY, whole, np.inf)[:, None, None]
    both, only = share * _joint(plan, moments, state.sum(axis=0))
    with np.errstate(divide="ignore"):
        mixed = mix(
            [
                ChunkAverages(np.log(weight * (whole > TINY)), mean, covariance, noise, both, only)
                for weight, mean, covariance, noise in parts
            ]
        )
    return replace(mixed, log_mass=mixed.log_mass + moments.scale)


def _lanes(state: np.ndarray, p: int, column: np.ndarray) -> list[tuple[np.ndarray, ...]]:
    """For each lane, the fields of `Mixed` by pair."""
    rows = state_rows(p, len(column))
    weight = state[..., rows.sums + WEIGHT]
    weight = np.where(weight > TINY, weight, 0)
    share = 1 / np.where(weight > 0, weight, 1)
    covariance = state[..., rows.covariance + packed(column)] * share[..., None, None]
    noise = state[..., rows.sums + NOISE] * share
    return list(zip(weight, state[..., column], covariance, noise, strict=True))


def _joint(plan: Plan, moments: Moments, state: np.ndarray) -> np.ndarray:
    """The weight with both of two terms, and with only the first."""
    p = plan.problem.p
    rows, depth = state_rows(p, moments.columns), p - np.argsort(plan.order)
    joint = moments.joint.sum(axis=1).reshape(len(state), -1, 3)[:, packed(depth)]
    both = joint[..., 0]
    only = np.where(depth[:, None] > depth, joint[..., 1], joint[..., 2])
    both[:, range(p), range(p)] = state[:, rows.terms + 2 * depth]
    only[:, range(p), range(p)] = state[:, rows.terms + 2 * depth + 1]
    return np.array([both, only])
