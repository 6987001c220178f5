"""The total of a dilution prior over very many models, by sequential Monte Carlo (SMC).

The target at step s is f(γ) = exp(Σ log odds)·det(R_γ)^power, on the allowed models of size s. A
particle is a model that starts empty and gains one term at each step.

A model can be reached from any of its *removable* terms, which are those that heredity lets it
lose. The backward kernel removes term j with probability b_j/Σ b_i, where b = exp(−log odds) and
the sum is over the removable terms. The forward kernel adds j in proportion to f(γ + j)/f(γ) times
b_j/(b_j + Σ b_i). That is the locally optimal proposal, unless j makes a main effect irremovable.
Particles are resampled when their effective number falls below half. Each size's sum of f is
estimated without bias, and independent replicates give the standard errors.
"""

import math

import numpy as np

from clusterbf.models import ABSENT, Models
from clusterbf.priors.dilution import Dilution
from clusterbf.priors.models import ModelPrior
from clusterbf.priors.space import ModelSpace

REPLICATES = 32
MIN_PARTICLES, MAX_PARTICLES = 4, 2048
"""In one replicate. Between these, the number follows from the counted work and memory."""
_MAX_NANOSECONDS = 3e9
_MAX_FACTOR_ENTRIES = 2**24
_LOG_NEGLIGIBLE = math.log(1e-10)
"""Of the mass of all larger sizes, beside that of the heaviest size."""
_MIN_SQUARED_PIVOT = 1e-12
"""What rounding in cross-products may leave of a dependent unit column."""


def estimate_masses(
    prior: ModelPrior, dilution: Dilution, space: ModelSpace, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Logs of estimates of Σ P₀·det(R)^power: (replicates, sizes) and (replicates, p).

    The first sums over the models of each size, and the second over those that hold each term.
    """
    sampler = _Sampler(prior, dilution, space, rng)
    pilot, _ = sampler.run(MIN_PARTICLES)
    steps = int(np.flatnonzero(np.append(True, pilot > -np.inf))[-1]) + 1
    particles = _affordable_particles(dilution, steps)
    sizes, terms = zip(*(sampler.run(particles) for _ in range(REPLICATES)), strict=True)
    return np.array(sizes), np.array(terms)


def _affordable_particles(dilution: Dilution, steps: int) -> int:
    """From nominal costs, so that a seed gives one result on any machine."""
    widths = dilution.widths
    rank, c = steps * widths.mean(), widths.sum()
    rows = len(dilution.columns.factor) * dilution.columns.large
    nanoseconds = rank * c * (rank + rows / 10 + 40) + steps * 300 * (widths**2)[widths > 1].sum()
    most = min(_MAX_NANOSECONDS / REPLICATES / nanoseconds, _MAX_FACTOR_ENTRIES / rank / c)
    return int(np.clip(most, MIN_PARTICLES, MAX_PARTICLES))


class _Sampler:
    def __init__(
        self, prior: ModelPrior, dilution: Dilution, space: ModelSpace, rng: np.random.Generator
    ) -> None:
        self.prior, self.dilution, self.space, self.rng = prior, dilution, space, rng
        # By size, the log of Σ exp(Σ log odds); and of the undiluted mass of that size and above.
        self.log_undiluted = space.generating_polynomial(prior.log_odds).log_weights()
        self.log_tail = np.logaddexp.accumulate((prior.by_size + self.log_undiluted)[::-1])[::-1]
        self.children = np.flatnonzero(list(map(bool, space.needs)))
        self.needs = Models.of([space.needs[child] for child in self.children.tolist()])
        self.backward = np.exp(-prior.log_odds.clip(-200, 200))
        self.factors = _CholeskyFactors(dilution)

    def run(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """One replicate of `count` particles: its log masses by size and by term.

        It stops where the larger sizes would be negligible, were they diluted no further.

        A term's mass is Rao-Blackwellised. A model in which the term is removable is counted from
        the step before, by the weight of adding the term to each particle. Only the models in which
        it is irremovable are counted from the particles that hold it.
        """
        space, by_size, factors = self.space, self.prior.by_size, self.factors
        sizes, terms = np.full(len(by_size), -np.inf), np.full(space.p, -np.inf)
        held, weight, log_scale = np.zeros((count, space.p), bool), np.full(count, 1 / count), 0.0
        factors.reset(count)
        with np.errstate(divide="ignore"):
            for size in range(len(by_size)):
                addable, irremovable = self._constraints(held)
                removable = (held & ~irremovable) @ self.backward
                weight = weight / removable if size else weight
                log_scale, weight = log_scale + math.log(weight.sum()), weight / weight.sum()
                sizes[size] = by_size[size] + log_scale
                terms = np.logaddexp(terms, sizes[size] + np.log(weight @ irremovable))
                log_rest = self.log_tail[size] + log_scale - self.log_undiluted[size]
                if size == space.max_size or log_rest < sizes.max() + _LOG_NEGLIGIBLE:
                    break

                # The ratios f(γ + j)/f(γ), by particle and term.
                logs = self.dilution.power * factors.log_pivots() + self.dilution.log_odds
                logs = np.where(
                    addable & (weight > 0)[:, None], logs + self.prior.log_odds, -np.inf
                )
                if (peak := logs.max()) == -np.inf:
                    break
                ratios, log_scale = np.exp(logs - peak), log_scale + peak
                terms = np.logaddexp(terms, by_size[size + 1] + log_scale + np.log(weight @ ratios))

                proposal = ratios * self.backward / (removable[:, None] + self.backward)
                cumulative = proposal.cumsum(axis=1)
                weight = weight * cumulative[:, -1]
                if not weight.all() or 2 * weight.sum() ** 2 < count * (weight @ weight):
                    kept = self.rng.choice(count, count, p=weight / weight.sum())
                    held, cumulative, removable = held[kept], cumulative[kept], removable[kept]
                    weight = np.full(count, weight.mean())
                    factors.resample(kept)
                targets = self.rng.random((count, 1)) * cumulative[:, -1:]
                chosen = (cumulative > targets).argmax(axis=1)
                held[np.arange(count), chosen] = True
                # The next step divides by the backward kernel's true denominator.
                weight = weight * (removable + self.backward[chosen])
                factors.add(chosen)
        return sizes, terms

    def _constraints(self, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(particles, p) flags: the terms that each model may add, and those that it can't lose."""
        space, columns, needs = self.space, self.dilution.columns, self.needs.positions
        max_columns = min(space.binding_columns or np.inf, columns.n - columns.k0)
        addable = ~held & (self.factors.rank[:, None] + self.dilution.widths <= max_columns)
        if space.exclusive:
            addable &= ~space.barred(Models.from_flags(held).positions)
        present, irremovable = held[:, needs] & (needs != ABSENT), np.zeros_like(held)
        met = present.sum(axis=2)
        addable[:, self.children] &= met == self.needs.sizes if space.strong else met > 0
        relying = held[:, self.children] & (space.strong | (met == 1))
        particle, child, place = (present & relying[:, :, None]).nonzero()
        irremovable[particle, needs[child, place]] = True
        return addable, irremovable


class _CholeskyFactors:
    """For each particle, a partial Cholesky factorisation of VᵀV, pivoted on its own columns.

    rank   (particles) the number of its columns
    rows   (particles, room, c) the factor's rows: every column in an orthonormal basis of those
    schur  for each width, (particles, its terms, width, width): the diagonal blocks of the Schur
           complement, whose determinants are what those terms would multiply det VᵀV by
    """

    def __init__(self, dilution: Dilution) -> None:
        self.unit, self.widths = dilution.columns.factor[:, :-1], dilution.widths
        self.first = self.widths.cumsum() - self.widths
        self.gram = None if dilution.columns.large else self.unit.T @ self.unit
        self.by_width = [np.flatnonzero(self.widths == width) for width in np.unique(self.widths)]
        self.columns = [self.first[j, None] + np.arange(self.widths[j[0]]) for j in self.by_width]
        self.blocks = [
            np.array([self.unit[:, own].T @ self.unit[:, own] for own in each])
            if each.shape[1] > 1
            else np.ones((len(each), 1, 1))
            for each in self.columns
        ]
        self.reset(0)

    def reset(self, count: int) -> None:
        """To so many null models."""
        self.rank, self.rows = np.zeros(count, int), np.zeros((count, 0, self.unit.shape[1]))
        self.schur = [np.tile(each, (count, 1, 1, 1)) for each in self.blocks]

    def resample(self, kept: np.ndarray) -> None:
        self.rank, self.rows = self.rank[kept], self.rows[kept]
        self.schur = [each[kept] for each in self.schur]

    def log_pivots(self) -> np.ndarray:
        """(particles, p) what each term would add to log det VᵀV."""
        logs = np.zeros((len(self.rank), len(self.widths)))
        for terms, blocks in zip(self.by_width, self.schur, strict=True):
            values = np.linalg.eigvalsh(blocks) if blocks.shape[-1] > 1 else blocks[..., 0]
            logs[:, terms] = np.log(np.where(values > _MIN_SQUARED_PIVOT, values, 0)).sum(axis=2)
        return logs

    def add(self, terms: np.ndarray) -> None:
        """Gives each particle its term: a Cholesky step for each of that term's columns."""
        every = np.arange(len(terms))
        for offset in range(self.widths[terms].max()):
            active = offset < self.widths[terms]
            column, used = self.first[terms] + offset * active, int(self.rank.max())
            if used == self.rows.shape[1]:
                self.rows = np.pad(self.rows, ((0, 0), (0, used // 2 + 4), (0, 0)))
            rows = self.rows[:, :used]
            row = self.unit[:, column].T @ self.unit if self.gram is None else self.gram[column]
            row -= (rows[every, :, column][:, None] @ rows)[:, 0]
            row *= (active / np.sqrt(np.maximum(row[every, column], _MIN_SQUARED_PIVOT)))[:, None]
            self.rows[every, self.rank], self.rank = row, self.rank + active
            for columns, blocks in zip(self.columns, self.schur, strict=True):
                own = row[:, columns]
                blocks -= own[..., None] * own[..., None, :]
