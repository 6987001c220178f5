"""Fits and draws for a list of models. `loading` compiles these annotations."""

from clusterbf.kernel.common.compiling import compact
from clusterbf.kernel.common.lanes import inlined, step
from clusterbf.kernel.common.references import refer
from clusterbf.kernel.glm.arrays import (
    FAILED,
    FINITE,
    STATE,
    Chains,
    Hyperprior,
    Listed,
    Rows,
    Work,
)
from clusterbf.kernel.glm.basis import want_terms
from clusterbf.kernel.glm.hmc import run_chain
from clusterbf.kernel.glm.marginal import weigh_wanted


@step
def _add_start(rows: Rows, work: Work, listed: Listed, model: int, times: float) -> None:
    """With 0 times, it clears the model's columns."""
    compact()
    estimate, place = listed.estimates[model], rows.first[0]
    for column in range(place):
        work.by_column[column] = work.by_column[column] * abs(times) + times * estimate[column]
    for term in listed.terms[model]:
        for column in range(rows.first[term], rows.first[term + 1] if term >= 0 else 0):
            work.by_column[column] = work.by_column[column] * abs(times) + times * estimate[place]
            place += 1


@inlined
def _size(listed: Listed, model: int) -> int:
    size = 0
    for term in listed.terms[model]:
        size += term >= 0
    return size


def fit_listed(rows: Rows, work: Work, prior: Hyperprior, listed: Listed) -> None:
    """A separated model's estimate is far out, and is a start only for a model that holds it."""
    compact()
    rows, work, prior, listed = refer(rows), refer(work), refer(prior), refer(listed)
    for model in listed.turns:
        if listed.stop[0]:
            return
        width, (a, b, c) = want_terms(rows, work, listed.terms[model]), listed.starts[model]
        finite = a >= 0 and listed.fits[a, STATE] == FINITE
        usable = finite or (a >= 0 and _size(listed, a) < _size(listed, model))
        if usable:
            _add_start(rows, work, listed, a, 1.0)
        if finite and b >= 0 and listed.fits[b, STATE] == FINITE:
            _add_start(rows, work, listed, b, 1.0)
            _add_start(rows, work, listed, c, -1.0)
        weigh_wanted(rows, work, prior, width, listed.estimates[model])
        for place in range(width):
            work.by_column[work.wanted[place]] = 0
        if usable and b < 0:
            _add_start(rows, work, listed, a, 0.0)
        for j in range(len(work.fit)):
            listed.fits[model, j] = work.fit[j]


def draw_listed(rows: Rows, work: Work, prior: Hyperprior, chains: Chains) -> None:
    """Each model must make at least one draw."""
    compact()
    rows, work, prior, chains = refer(rows), refer(work), refer(prior), refer(chains)
    for model in range(len(chains.terms)):
        width = want_terms(rows, work, chains.terms[model])
        weigh_wanted(rows, work, prior, width, chains.draws[chains.first[model]])
        if work.fit[STATE] != FAILED:
            run_chain(rows, work, prior, chains, model, width)
        for j in range(len(work.fit)):
            chains.fits[model, j] = work.fit[j]


ENTRIES = fit_listed, draw_listed
