"""One Markov chain over the models: its state, and runs of a fixed transition kernel.

`clusterbf.kernel.mcmc.entries` describes the steps. Nothing is adapted here. A run's target is

    (B(γ) P(γ) exp(−λ d(γ)))^β,

where d counts the terms in which the model γ differs from a central one. The posterior has λ = 0
and β = 1. A stiffness λ > 0 gives umbrella sampling, and a large inverse temperature β gives greedy
ascent.
"""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clusterbf.engines.mcmc.kernel_inputs import PackedSchedule, Target
from clusterbf.engines.mcmc.python_stage import PythonStage
from clusterbf.engines.mcmc.reference_set import reference_size
from clusterbf.engines.mcmc.terms import NO_TERMS
from clusterbf.families.marginal import MoveStage
from clusterbf.kernel.common.loading import load_kernel
from clusterbf.kernel.common.memory import aligned
from clusterbf.kernel.mcmc import arrays, entries
from clusterbf.kernel.mcmc.vectors import padded_to_lanes
from clusterbf.models import ABSENT, Models

_QUENCH_INVERSE_TEMPERATURE, _QUENCH_SCANS = 1e3, 16
_BANNED_LOG_ODDS = -1e12
_MOST_CACHED = 2**18
_CALL_NANOSECONDS = 5e4
"""The nominal cost of a run of no scans."""


class ChainStoppedError(Exception):
    """The worker was told to stop while a chain was running."""


class ScanSums(NamedTuple):
    """Sums over some scans, as in the kernel's `ScanTally`, with the moves in the schedule's order.

    `tries` counts how often each move was tried.
    """

    scans: int
    tries: np.ndarray
    inclusion: np.ndarray
    acceptance: np.ndarray
    replacements: np.ndarray
    sizes: np.ndarray
    distances: np.ndarray
    in_reference: int
    saturated: int

    def plus(self, other: "ScanSums") -> "ScanSums":
        return ScanSums(*map(operator.add, self, other))


class Chain:
    """A chain for one thread. `model` has its present terms, and may be set between runs.

    Its arrays hold models up to some number of columns. A run that needs more is repeated from the
    same model and seed with larger arrays, so the limit never truncates the target.
    """

    def __init__(
        self,
        target: Target,
        packed: PackedSchedule,
        model: np.ndarray,
        rng: np.random.Generator,
        stop: np.ndarray,
    ) -> None:
        self.problem, self.model, self.rng = target.problem, model, rng
        self.seconds, self.moves_tried = 0.0, 0
        self.draws: list[np.ndarray] = []
        self._target, self._packed, self._stop = target, packed, stop
        self._kernel = load_kernel(entries)
        self._found: list[tuple[Models, np.ndarray]] = []
        self._bias, self._in_centre = np.zeros(self.problem.p), np.zeros(self.problem.p, np.int64)
        self._allocate(int(1.5 * self.problem.widths[model].sum()) + 8)

    def restart(self, model: np.ndarray) -> None:
        """Begins another chain in the same arrays, with no draws and no work counted."""
        self.model, self.draws, self.seconds, self.moves_tried = model, [], 0.0, 0

    def run(
        self,
        scans: int,
        draws: int = 0,
        *,
        inverse_temperature: float = 1.0,
        centre: np.ndarray = NO_TERMS,
        stiffness: float = 0.0,
        banned: np.ndarray = NO_TERMS,
        climbs: bool = False,
    ) -> ScanSums:
        """Makes so many scans, and appends so many evenly spaced models to `self.draws`, as rows.

        `banned` terms never enter. A run of no scans only fits `self.model`. One that `climbs`
        ends when it gains no more, and its sums mean nothing.
        """
        schedule = self._packed.schedule
        if stiffness:
            self._bias[:] = -stiffness
        self._in_centre[centre], self._bias[centre] = 1, stiffness
        self._bias[banned] = _BANNED_LOG_ODDS
        task = arrays.ScanTask(
            scans=scans,
            proposals=float(schedule.metropolis_steps),
            replacements=float(schedule.replacements),
            bias=self._bias,
            inverse_temperature=inverse_temperature,
            climbs=int(climbs),
            in_centre=self._in_centre,
            centre_size=len(centre),
            stop=self._stop,
        )
        seed = int(self.rng.integers(2**63))
        while (tally := self._attempt(task, draws, seed)) is None:
            self._read_cache()
            self._allocate(int(1.4 * self._tables.capacity) + 1)
        self._in_centre[centre] = self._bias[slice(None) if stiffness else banned] = 0

        self.model = self._state.terms[: self._state.counts[arrays.SIZE]].copy()
        if self._state.counts[arrays.FAULT]:
            raised = self._python_stage and self._python_stage.error
            raise raised or self._target.marginal.fault(self.model)
        if draws:
            self.draws.append(tally.draws)
        tries, by_move = -(-scans >> schedule.levels), np.empty((2, len(schedule.levels)))
        by_move[:, self._packed.order] = tally.inclusion, tally.acceptance
        self.moves_tried += int(tally.moves_tried[0])
        counts = int(tally.in_reference[0]), int(tally.saturated[0])
        tallies = by_move[0], by_move[1], tally.replacements, tally.sizes, tally.distances
        return ScanSums(scans, tries, *tallies, *counts)

    def quench(self, banned: np.ndarray = NO_TERMS) -> np.ndarray:
        """Climbs to a local mode by scans at a temperature near zero, and returns its terms."""
        self.run(
            _QUENCH_SCANS,
            inverse_temperature=_QUENCH_INVERSE_TEMPERATURE,
            banned=banned,
            climbs=True,
        )
        return self.model

    @property
    def score(self) -> float:
        """log B + log P of the model in which the last run ended."""
        values, by_size = self._state.values, self._tables.by_size
        return float(values[arrays.LOG_B] + values[arrays.LOG_ODDS] + by_size[len(self.model)])

    @property
    def in_reference_set(self) -> bool:
        """Whether the last run ended there."""
        return bool(self._state.counts[arrays.KEY] in self._packed.reference_keys)

    def found(self) -> tuple[Models, np.ndarray]:
        """The best models that it met outside the reference set, and their scores. Ask once."""
        self._read_cache()
        models, scores = zip(*self._found, strict=True)
        return Models.joined(models), np.concatenate(scores)

    def _attempt(self, task: arrays.ScanTask, draws: int, seed: int) -> arrays.ScanTally | None:
        """One call of the kernel. Returns None if the arrays proved too small."""
        state, data, capacity = self._state, self._target.data, self._tables.capacity
        if self.problem.widths[self.model].sum() > capacity:
            return None
        tally = arrays.ScanTally(
            inclusion=np.zeros(len(state.uniforms)),
            acceptance=np.zeros(len(state.uniforms)),
            replacements=np.zeros(len(state.weights)),
            moves_tried=np.zeros(1, np.int64),
            sizes=np.zeros(data.max_size + 1, np.int64),
            distances=np.zeros(data.max_size + task.centre_size + 1, np.int64),
            in_reference=np.zeros(1, np.int64),
            saturated=np.zeros(1, np.int64),
            draws=np.zeros((draws, capacity + 1), np.int64),
            cache_multiplier=self._cache_multiplier,
            cache_keys=self._cache_keys,
            cache_scores=self._cache_scores,
            cache_models=self._cache_models,
        )
        state.counts[arrays.SEED], state.counts[arrays.RANDOM_COUNT] = seed, 0
        state.values[arrays.NANOSECONDS] = _CALL_NANOSECONDS
        self._kernel.run(data, self._tables, self._packed.table, task, state, tally, self.model)
        if self._stop[0]:
            raise ChainStoppedError
        self.seconds += state.values[arrays.NANOSECONDS] / 1e9
        return None if state.counts[arrays.FAULT] == arrays.OVER_CAPACITY else tally

    def _allocate(self, columns: int) -> None:
        """Makes a new state and an empty cache, for models of at least so many columns."""
        target = self._target
        self._tables = target.tables(columns)
        capacity = self._tables.capacity
        self._state = _empty_state(target.data, self._packed, capacity)
        self._python_stage = None
        if not self.problem.weighed_by_least_squares:
            stage = target.marginal.move_stage(target.prior, target.data.term_keys, capacity)
            if stage is None:
                self._python_stage = PythonStage(target.marginal, target.prior, self._state)
                stage = self._python_stage.move_stage()
            self._stage: MoveStage = stage  # It keeps the memory behind its addresses alive.
            self._state = self._state._replace(stage=stage.function, stage_record=stage.record)

        slots = min(2 << reference_size(self.problem).bit_length(), _MOST_CACHED)
        self._cache_multiplier = 2 * int(self.rng.integers(2**62)) + 1
        self._cache_keys, self._cache_scores = np.zeros(slots, np.int64), np.full(slots, -np.inf)
        self._cache_models = np.zeros((slots, capacity + 1), np.int64)

    def _read_cache(self) -> None:
        """Adds the best of the kernel's cache to the models found."""
        scores, rows = self._cache_scores, self._cache_models
        best = np.flatnonzero(scores > -np.inf)
        best = best[np.argsort(-scores[best], kind="stable")[: reference_size(self.problem)]]
        self._found.append((models_of([rows[best]]), scores[best]))


def models_of(parts: Sequence[np.ndarray]) -> Models:
    """From arrays of the kernel's rows, each of which has a model's size and then its terms."""
    sizes = np.concatenate([rows[:, 0] for rows in parts])
    width, start = sizes.max(initial=1), 0
    terms = np.empty((len(sizes), width), np.int32)
    for rows in parts:
        terms[start : start + len(rows), : rows.shape[1] - 1] = rows[:, 1 : width + 1]
        start += len(rows)
    terms[np.arange(width) >= sizes[:, None]] = ABSENT
    return Models(np.sort(terms, axis=1))


def _empty_state(
    data: arrays.ModelData, packed: PackedSchedule, capacity: int
) -> arrays.ChainState:
    """The null model, not yet fitted, with arrays for models of up to `capacity` columns."""
    table, rows = packed.table, min(capacity, data.length) + 1
    stride, widest_move = table.span + padded_to_lanes.py_func(capacity + 1), 2 * capacity + 1
    counts = np.zeros(arrays.FAULT + 1, np.int64)
    counts[arrays.KEY] = 1
    return arrays.ChainState(
        counts=counts,
        values=np.zeros(arrays.NANOSECONDS + 1),
        terms=np.zeros(widest_move, np.int64),
        included=np.zeros(len(data.term_keys), np.int64),
        move_terms=np.append(packed.move_terms, [0, 0]),
        uniforms=np.zeros(len(table.single_column)),
        move_log_odds=np.zeros(len(table.single_column)),
        column_log_odds=aligned(table.span),
        weights=aligned(table.span),
        stride=stride,
        rows=aligned(rows * stride),
        sweep_diagonal=aligned(stride),
        sweep_y=aligned(stride),
        position=table.active_index.copy(),
        slots=np.full(rows, -1),
        collinear=np.zeros(len(table.active_index), np.int64),
        spare_row=aligned(table.span),
        by_row=np.zeros(rows),
        move_columns=np.zeros(widest_move, np.int64),
        coordinates=np.zeros((widest_move, rows)),
        schur=np.zeros((widest_move, widest_move)),
        basis_columns=np.zeros(capacity, np.int64),
        ranks=np.zeros(capacity + 1, np.int64),
        pivots=np.zeros(capacity),
        basis=np.zeros(rows * data.length),
        stage=0,
        stage_record=0,
    )
