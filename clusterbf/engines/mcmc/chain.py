"""One chain, for one thread."""

import operator
from typing import NamedTuple

import numpy as np

from clusterbf.engines.mcmc.python_stage import python_stage
from clusterbf.engines.mcmc.ranking import most_known
from clusterbf.engines.mcmc.rules import Prepared, Rules, whole_lanes
from clusterbf.families.marginal import MoveStage
from clusterbf.kernel.common.loading import load_kernel
from clusterbf.kernel.common.memory import aligned
from clusterbf.kernel.mcmc import entries, records
from clusterbf.models import Models

_QUENCH_POWER, _QUENCH_SCANS = 1e3, 9
_MOST_CACHED = 2**18
NOWHERE = np.zeros(0, np.int64)


class StoppedError(Exception):
    """The worker was closed."""


class Sums(NamedTuple):
    """Over some scans. Moves are in the Scan's order, and `tries` counts each one's turns."""

    scans: int
    tries: np.ndarray
    inclusion: np.ndarray
    flow: np.ndarray
    sizes: np.ndarray
    distances: np.ndarray
    known: int
    saturated: int

    def plus(self, other: "Sums") -> "Sums":
        return Sums(*map(operator.add, self, other))


class Chain:
    """`model` is where it stands. When a model needs larger arrays, the run is repeated."""

    def __init__(
        self,
        rules: Rules,
        prepared: Prepared,
        model: np.ndarray,
        rng: np.random.Generator,
        stop: np.ndarray,
    ) -> None:
        self.rules, self.prepared, self.model, self.rng, self.stop = (
            rules,
            prepared,
            model,
            rng,
            stop,
        )
        self.kernel, self.problem = load_kernel(entries), rules.problem
        self.seconds, self.weighed = 0.0, 0
        self.draws: list[np.ndarray] = []
        self._finds: list[tuple[Models, np.ndarray]] = []
        self._pull, self._home = np.zeros(self.problem.p), np.zeros(self.problem.p, np.int64)
        self._allocate(int(1.5 * self.problem.widths[model].sum()) + 8)

    def _allocate(self, columns: int) -> None:
        self.priors = self.rules.priors(columns)
        room, moves, length = self.priors.room, self.prepared.moves, self.rules.data.length
        stride, rows = moves.span + whole_lanes(room + 1), min(room, length) + 1
        count = np.zeros(records.FAULT + 1, np.int64)
        count[records.KEY] = 1
        self._stage = stage = self._move_stage(room)
        self.arrays = records.Chain(
            counts=count,
            value=np.zeros(records.NANOSECONDS + 1),
            terms=np.zeros(2 * room + 1, np.int64),
            held=np.zeros(self.problem.p, np.int64),
            moved=np.append(self.prepared.moved, [0, 0]),
            clocks=np.zeros(len(moves.single)),
            lean=np.zeros(len(moves.single)),
            stride=stride,
            rows=aligned(rows * stride),
            left=aligned(stride),
            along=aligned(stride),
            position=moves.place.copy(),
            slots=np.full(rows, -1),
            tied=np.zeros(len(moves.place), np.int64),
            spare=aligned(moves.span),
            weights=np.zeros(rows),
            picked=np.zeros(2 * room + 1, np.int64),
            gathered=np.zeros((2 * room + 1, rows)),
            system=np.zeros((2 * room + 1, 2 * room + 1)),
            listed=np.zeros(room, np.int64),
            ranks=np.zeros(room + 1, np.int64),
            pivots=np.zeros(room),
            basis=np.zeros(rows * length),
            fitter=stage.function,
            fitter_record=stage.record,
        )
        slots = min(2 << most_known(self.problem).bit_length(), _MOST_CACHED)
        keys = np.zeros(slots + 1, np.int64)
        keys[-1] = 2 * self.rng.integers(2**62) + 1
        self._cache = keys, np.full(slots, -np.inf), np.zeros((slots, room + 1), np.int64)

    def _move_stage(self, room: int) -> MoveStage:
        """What gives log B after a move. At address 0, the kernel's own least squares do."""
        rules = self.rules
        if self.problem.likelihood.least_squares:
            return MoveStage(0, 0, None)
        compiled = rules.marginal.move_stage(rules.prior, rules.data.keys, room)
        return compiled or python_stage(rules.marginal, rules.prior, lambda: self.arrays)

    def run(
        self,
        scans: int,
        draws: int = 0,
        power: float = 1.0,
        toward: np.ndarray = NOWHERE,
        pull: float = 0.0,
        banned: np.ndarray = NOWHERE,
    ) -> Sums:
        """With weights times exp(−`pull` × the distance from the model `toward`), to a `power`."""
        if pull:
            self._pull[:] = -pull
        self._home[toward], self._pull[toward], self._pull[banned] = 1, pull, -1e12
        task = records.Task(
            scans,
            float(self.prepared.scan.tries),
            self._pull,
            power,
            self._home,
            len(toward),
            self.stop,
        )
        seed = int(self.rng.integers(2**63))
        while (tally := self._attempt(task, draws, seed)) is None:
            self._harvest()
            self._allocate(int(1.4 * self.priors.room) + 1)
        self._home[toward] = self._pull[slice(None) if pull else banned] = 0
        self.model = self.arrays.terms[: self.arrays.counts[records.SIZE]].copy()
        if self.arrays.counts[records.FAULT]:
            raised = getattr(self._stage.owner, "raised", None)
            raise raised or self.rules.marginal.fault(self.model)
        self.draws += [row[1 : 1 + row[0]] for row in tally.draws]
        tries, by_move = -(-scans >> self.prepared.scan.levels), np.empty((2, len(tally.flow)))
        by_move[:, self.prepared.order] = tally.inclusion, tally.flow
        self.weighed += int(tries.sum() + scans * task.tries)
        counts = int(tally.known[0]), int(tally.saturated[0])
        return Sums(scans, tries, by_move[0], by_move[1], tally.sizes, tally.distances, *counts)

    def _attempt(self, task: records.Task, draws: int, seed: int) -> records.Tally | None:
        """None if there was no room."""
        arrays, data, room = self.arrays, self.rules.data, self.priors.room
        if self.problem.widths[self.model].sum() > room:
            return None
        keys, scores, found = self._cache
        tally = records.Tally(
            inclusion=np.zeros(len(arrays.clocks)),
            flow=np.zeros(len(arrays.clocks)),
            sizes=np.zeros(data.max_size + 1, np.int64),
            distances=np.zeros(data.max_size + task.away + 1, np.int64),
            known=np.zeros(1, np.int64),
            saturated=np.zeros(1, np.int64),
            draws=np.zeros((draws, room + 1), np.int64),
            keys=keys,
            scores=scores,
            found=found,
        )
        arrays.counts[records.RANDOM], arrays.value[records.NANOSECONDS] = seed, 5e4
        self.kernel.run(data, self.priors, self.prepared.moves, task, arrays, tally, self.model)
        if self.stop[0]:
            raise StoppedError
        self.seconds += arrays.value[records.NANOSECONDS] / 1e9
        return None if arrays.counts[records.FAULT] == records.NO_ROOM else tally

    def quench(self, banned: np.ndarray = NOWHERE) -> np.ndarray:
        """Climbs to a model that no move improves."""
        self.run(_QUENCH_SCANS, power=_QUENCH_POWER, banned=banned)
        return self.model

    @property
    def score(self) -> float:
        """log B + log P of the model in which the last run ended."""
        value = self.arrays.value
        return float(
            value[records.LOG_B] + value[records.TILT] + self.priors.by_size[len(self.model)]
        )

    @property
    def is_known(self) -> bool:
        return bool(self.arrays.counts[records.KEY] in self.prepared.keys)

    def _harvest(self) -> None:
        _, scores, rows = self._cache
        best = np.flatnonzero(scores > -np.inf)
        best = best[np.argsort(-scores[best], kind="stable")[: most_known(self.problem)]]
        sizes, terms = rows[best, 0], rows[best, 1 : 1 + max(rows[best, 0].max(initial=0), 1)]
        held = np.where(np.arange(terms.shape[1]) < sizes[:, None], terms, -1)
        self._finds.append((Models(np.sort(held, axis=1).astype(np.int32)), scores[best]))

    def finds(self) -> tuple[Models, np.ndarray]:
        """The best models that it met and that were not known, and their scores. Ask once."""
        self._harvest()
        models, scores = zip(*self._finds, strict=True)
        return Models.joined(models), np.concatenate(scores)
