"""The entry points: Bayes factors, and posterior draws, for a list of models."""

from clusterbf.kernel.common.arrays import Int
from clusterbf.kernel.common.compiling import compact, unliteral
from clusterbf.kernel.common.lanes import compiled, inlined
from clusterbf.kernel.common.references import refer
from clusterbf.kernel.glm.arrays import (
    FAILED,
    FINITE,
    STATUS,
    FitBatch,
    HmcBatch,
    HyperpriorGrid,
    Observations,
    Workspace,
)
from clusterbf.kernel.glm.basis import set_model
from clusterbf.kernel.glm.hmc import run_chain
from clusterbf.kernel.glm.laplace import fit_model
from clusterbf.kernel.glm.likelihood import HESSIAN, ask
from clusterbf.kernel.glm.linear_algebra import basis_times
from clusterbf.kernel.glm.newton import differentiate, objective


@compiled
def _add_start(
    rows: Observations, work: Workspace, batch: FitBatch, model: int, times: float
) -> None:
    """Adds ±1 times a fitted model's estimate to `work.start`, or with 0 clears its columns."""
    compact()
    estimate, place = batch.estimates[model], rows.k0
    for column in range(place):
        work.start[column] = work.start[column] * abs(times) + times * estimate[column]
    for term in batch.terms[model]:
        for column in range(
            rows.first_column[term], rows.first_column[term + 1] if term >= 0 else 0
        ):
            work.start[column] = work.start[column] * abs(times) + times * estimate[place]
            place += 1


@inlined
def _size(batch: FitBatch, model: int) -> int:
    """The model's number of terms."""
    size = 0
    for term in batch.terms[model]:
        size += term >= 0
    return size


def fit_models(rows: Observations, work: Workspace, prior: HyperpriorGrid, batch: FitBatch) -> None:
    """Fits each model of the batch, from the warm start that it names.

    A separated model's estimate is far out, so it serves as a start only for a larger model.
    """
    compact()
    rows, work, prior, batch = refer(rows), refer(work), refer(prior), refer(batch)
    for model in batch.order:
        if batch.stop[0]:
            return
        width, (a, b, c) = set_model(rows, work, batch.terms[model]), batch.starts[model]
        finite = a >= 0 and batch.fits[a, STATUS] == FINITE
        usable = finite or (a >= 0 and _size(batch, a) < _size(batch, model))
        if usable:
            _add_start(rows, work, batch, a, 1.0)
        if finite and b >= 0 and batch.fits[b, STATUS] == FINITE:
            _add_start(rows, work, batch, b, 1.0)
            _add_start(rows, work, batch, c, -1.0)
        fit_model(rows, work, prior, width, batch.estimates[model])
        for place in range(width):
            work.start[work.columns[place]] = 0
        if usable and b < 0:
            _add_start(rows, work, batch, a, 0.0)
        for j in range(len(work.fit)):
            batch.fits[model, j] = work.fit[j]


def draw_coefficients(
    rows: Observations, work: Workspace, prior: HyperpriorGrid, chains: HmcBatch
) -> None:
    """Runs a chain of Hamiltonian Monte Carlo in each model, which must make at least one draw."""
    compact()
    rows, work, prior, chains = refer(rows), refer(work), refer(prior), refer(chains)
    for model in range(len(chains.terms)):
        width = set_model(rows, work, chains.terms[model])
        fit_model(rows, work, prior, width, chains.draws[chains.first_draw[model]])
        if work.fit[STATUS] != FAILED:
            run_chain(rows, work, prior, chains, model, width)
        for j in range(len(work.fit)):
            chains.fits[model, j] = work.fit[j]


def expand(rows: Observations, work: Workspace, count: Int) -> float:
    """ℓ − ℓ₀ at `work.theta`, on so many vectors of `work.basis`, which need not be orthonormal.

    It leaves the residuals, the gradient and the information there.
    """
    compact()
    rows, work = refer(rows), refer(work)
    basis_times(rows, work, work.theta, count, rows.length, work.eta)
    differentiate(rows, work, count, unliteral(False))
    ask(work, HESSIAN, count)
    return objective(rows, work, count, 0.0)


ENTRIES = fit_models, draw_coefficients, expand
