"""The kernel's arrays of model-averaged moments: making them, and reading a chunk's from them."""

from dataclasses import replace

import numpy as np

from clusterbf.engines.common.partial import MixtureMoments, mix
from clusterbf.engines.full.lapack_fallback import LapackFallback, packed_positions
from clusterbf.engines.full.plan import FullPlan
from clusterbf.kernel.common.lanes import WIDTH
from clusterbf.kernel.common.memory import in_lanes
from clusterbf.kernel.full.arrays import LaneMoments
from clusterbf.kernel.full.moments import MIN_WEIGHT, NOISE, WEIGHT, state_rows
from clusterbf.problem.problem import Problem


def new_moments(
    problem: Problem, pairs: int, columns: int, capacity: tuple[int, ...]
) -> LaneMoments:
    """Moments at zero. `capacity` is for exported blocks, and for their numbers."""
    p, spare = problem.p, problem.residual_df - 2
    state, joint = state_rows(p, columns).length, 3 * (p + 1) * (p + 2) // 2
    return LaneMoments(
        scale=np.full(pairs, -np.inf),
        state=in_lanes(pairs * state),
        joint=in_lanes(pairs * joint),
        inverse_df=np.array([1 / spare if spare > 0 else 0.0]),
        columns=int(columns),
        exported=np.zeros(2, np.int64),
        nodes=np.empty((capacity[0], 4), np.int64),
        records=np.empty(capacity[1]),
    )


def read_moments(
    plan: FullPlan,
    fallback: LapackFallback,
    moments: LaneMoments,
    sets: np.ndarray,
    stop: np.ndarray,
) -> MixtureMoments:
    """Mixes the lanes and the exported blocks, in the user's order of terms and columns.

    `sets` is the field of that name, which the kernel sums with the inclusion probabilities.
    """
    p, pairs = plan.problem.p, len(moments.scale)
    state = moments.state.reshape(pairs, -1, WIDTH).transpose(2, 0, 1)
    parts = _lanes(state, p, fallback.in_user_order) if moments.columns == fallback.edge[-1] else []
    if moments.exported[0] or not parts:
        nodes = moments.nodes[: moments.exported[0]]
        each = [
            fallback.average(nodes, moments.records, pair, unit, stop)
            for pair, unit in enumerate(moments.scale)
        ]
        parts.append(tuple(map(np.array, zip(*each, strict=True))))
    whole = sum(part[0] for part in parts)
    share = 1 / np.where(whole > MIN_WEIGHT, whole, np.inf)[:, None, None]
    both, only = share * _joint(plan, moments, state.sum(axis=0))
    with np.errstate(divide="ignore"):
        mixed = mix(
            [
                MixtureMoments(
                    np.log(weight * (whole > MIN_WEIGHT)), mean, covariance, noise, both, only, sets
                )
                for weight, mean, covariance, noise in parts
            ]
        )
    return replace(mixed, log_mass=mixed.log_mass + moments.scale)


def _lanes(state: np.ndarray, p: int, column: np.ndarray) -> list[tuple[np.ndarray, ...]]:
    """For each lane, the fields of `WeightedMoments`, with a first axis of pairs."""
    rows = state_rows(p, len(column))
    weight = state[..., rows.sums + WEIGHT]
    weight = np.where(weight > MIN_WEIGHT, weight, 0)
    share = 1 / np.where(weight > 0, weight, 1)
    covariance = state[..., rows.covariance + packed_positions(column)] * share[..., None, None]
    noise = state[..., rows.sums + NOISE] * share
    return list(zip(weight, state[..., column], covariance, noise, strict=True))


def _joint(plan: FullPlan, moments: LaneMoments, state: np.ndarray) -> np.ndarray:
    """(2, pairs, p, p) the weight with both of two terms, and with only the first."""
    p = plan.problem.p
    rows, depth = state_rows(p, moments.columns), p - np.argsort(plan.order)
    joint = moments.joint.sum(axis=1).reshape(len(state), -1, 3)[:, packed_positions(depth)]
    both = joint[..., 0]
    only = np.where(depth[:, None] > depth, joint[..., 1], joint[..., 2])
    both[:, range(p), range(p)] = state[:, rows.terms + 2 * depth]
    only[:, range(p), range(p)] = state[:, rows.terms + 2 * depth + 1]
    return np.array([both, only])
