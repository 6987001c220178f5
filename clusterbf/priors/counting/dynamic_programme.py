"""The generating polynomial of terms under heredity and exclusive sets, by dynamic programming.

Main effects and members of exclusive sets are decided one at a time, each in a stage of its own,
and a product is decided in the stage of its last main effect. All that the decisions so far mean
for the undecided terms is a *state*:

- which pending products are already resolved: ruled out by an absent main effect under strong
  heredity, or admitted by a present one under weak heredity;
- which undecided terms are barred by a rival.

Partial models with one state have the same completions, so their polynomials are added. An allowed
model is then a path through the states. The cost is linear in the number of terms, and exponential
only in how many decided terms still matter at once (the pathwidth of the order of the stages).

Arrays of polynomials are dense, with the axes (state or transition, size, excess).
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from clusterbf.priors.counting.polynomials import INTEGERS, LOGS, Semiring, TruncatedRing
from clusterbf.priors.counting.terms import WeightedTerms

MAX_STATES = 2**15
_WORDS = INTEGERS._replace(dtype=np.int64)
_MAX_TERMS_IN_WORDS = 62
"""So many terms have at most 2^62 subsets, which are counted far faster in machine integers."""
_ADDITIONS_PER_PRODUCT = 10
"""Of large integers, in time. It converts the programme's work to `TruncatedRing.work`."""
_MAX_FULL_SEARCH = 62
"""The most undecided main effects among which every one is tried as the next."""


class Decision(NamedTuple):
    """A term, with flags for the stage's transitions that may leave it out, and may include it."""

    term: int
    may_omit: np.ndarray
    may_include: np.ndarray


class Stage(NamedTuple):
    """Transition i leads from state `source[i]`, through the decisions, to state `target[i]`."""

    source: np.ndarray
    decisions: list[Decision]
    target: np.ndarray


@dataclass(frozen=True, eq=False)
class DynamicProgramme:
    """The constrained terms' polynomial, as a sum over the paths through `stages`.

    allowed  (sizes, excesses) the monomials that are kept, up to the size of all these terms
    work     the number of coefficients that one pass updates
    """

    terms: WeightedTerms
    stages: Sequence[Stage]
    allowed: np.ndarray
    work: int

    @classmethod
    def plan(cls, terms: WeightedTerms, allowed: np.ndarray, max_work: float) -> Self | None:
        """None if it would take over `max_work` or over MAX_STATES states."""
        allowed, stages, work = allowed[: terms.constrained.sum() + 1], [], 0
        if terms.constrained.sum() * allowed.size > max_work:
            return None
        for stage in _stages(terms):
            stages.append(stage)
            work += len(stage.source) * len(stage.decisions) * allowed.size
            if work > max_work or stage.target.max() >= MAX_STATES:
                return None
        return cls(terms, stages, allowed, work)

    def polynomial(self, ring: TruncatedRing) -> np.ndarray:
        """The sum over all paths, as a flat dense table."""
        few = self.terms.constrained.sum() <= _MAX_TERMS_IN_WORDS
        semiring = _WORDS if few and ring.semiring is INTEGERS else ring.semiring
        (last,) = deque(self._forward(semiring), maxlen=1)
        total = ring.zeros()
        total[: last.size] = last.ravel()
        ring.work += self.work // _ADDITIONS_PER_PRODUCT
        return total

    def inclusion(self, ring: TruncatedRing, adjoint: np.ndarray) -> np.ndarray:
        """(p) the constrained terms' inclusion probabilities, from the polynomial's adjoint.

        This is the forward-backward algorithm. The adjoint of a multiplication by s·t^e is the same
        multiplication with both axes reversed, so `after` is held reversed.
        """
        *before, _ = self._forward(LOGS)
        after = adjoint.reshape(ring.allowed.shape)[: len(self.allowed)][None, ::-1, ::-1]
        inclusion = np.zeros(len(self.terms.needs))
        for source, decisions, target in reversed(self.stages):
            after = after[target]
            for decision in reversed(decisions):
                included = self._included(after, decision, LOGS)
                inclusion[decision.term] = np.exp(before.pop() + included[:, ::-1, ::-1]).sum()
                after = _or_omitted(included, after, decision, LOGS)
            after = _sum_by_state(after, source, LOGS)
        return inclusion

    def _forward(self, semiring: Semiring) -> Iterator[np.ndarray]:
        """The transitions' polynomials before each decision, and last the final state's."""
        current: np.ndarray = np.full((1, *self.allowed.shape), semiring.zero, semiring.dtype)
        current[0, 0, 0] = semiring.one
        for source, decisions, target in self.stages:
            current = current[source]
            for decision in decisions:
                yield current
                included = self._included(current, decision, semiring)
                current = _or_omitted(included, current, decision, semiring)
            current = _sum_by_state(current, target, semiring)
        yield current

    def _included(self, current: np.ndarray, decision: Decision, semiring: Semiring) -> np.ndarray:
        """Times the term's monomial where it may be included, and zero elsewhere."""
        excess, log_odds = self.terms.kinds[decision.term]
        result, excesses = np.full_like(current, semiring.zero), current.shape[2]
        shifted = current[decision.may_include, :-1, : max(excesses - excess, 0)]
        result[decision.may_include, 1:, excess:] = (
            shifted + log_odds if semiring is LOGS else shifted
        )
        return result


def _or_omitted(
    included: np.ndarray, current: np.ndarray, decision: Decision, semiring: Semiring
) -> np.ndarray:
    """Adds `current` to `included`, in place, for the transitions that may omit the term."""
    where = decision.may_omit[:, None, None]
    return np.asarray(semiring.add(included, current, out=included, where=where))


def _sum_by_state(by_transition: np.ndarray, states: np.ndarray, semiring: Semiring) -> np.ndarray:
    """Adds up the polynomials of the transitions that share a state."""
    by_state = np.full_like(by_transition[: states.max() + 1], semiring.zero)
    semiring.add.at(by_state, states, by_transition)
    return by_state


def _stages(terms: WeightedTerms) -> Iterator[Stage]:
    """The stages, which start from one state and end in one."""
    needs, strong, rivals = terms.needs, terms.strong, terms.rivals
    states: list[tuple[frozenset[int], frozenset[int]]] = [(frozenset(), frozenset())]
    decided: set[int] = set()
    for term in _stage_order(terms):
        decided.add(term)
        children, bars = frozenset(terms.children.get(term, ())), frozenset(rivals[term]) - decided
        transitions = [
            (
                state,
                included,
                resolved if included == strong else resolved | children,
                barred | bars if included else barred,
            )
            for included in (strong, not strong)
            for state, (resolved, barred) in enumerate(states)
            if not (included and (term in barred or (needs[term] and (term in resolved) == strong)))
        ]
        source, includes, resolveds, barreds = zip(*transitions, strict=True)
        decisions = [Decision(term, ~np.array(includes), np.array(includes))]
        # A product with rivals has a stage of its own, as it changes the state.
        ready = {child for child in children if decided.issuperset(needs[child])}
        ready = {child for child in ready if not rivals[child]}
        for child in sorted(ready):
            admitted = np.array([child in resolved for resolved in resolveds]) != strong
            decisions.append(Decision(child, np.ones_like(admitted), admitted))
        numbers: dict[tuple[frozenset[int], frozenset[int]], int] = {}
        finished = ready | {term}
        target = [
            numbers.setdefault((resolved - finished, barred - {term}), len(numbers))
            for resolved, barred in zip(resolveds, barreds, strict=True)
        ]
        yield Stage(np.array(source), decisions, np.array(target))
        states = list(numbers)


def _stage_order(terms: WeightedTerms) -> Iterator[int]:
    """The main effects and the members of exclusive sets. Rivals follow as soon as they can."""
    needs, rivals = terms.needs, terms.rivals
    decided: set[int] = set()
    exclusive = sorted((j for j, own in enumerate(rivals) if own), key=lambda j: len(rivals[j]))
    for first in chain(_main_effect_order(terms), exclusive):
        queue = deque([first])
        while queue:
            term = queue.popleft()
            if term not in decided and decided.issuperset(needs[term]):
                decided.add(term)
                yield term
                queue += [child for child in terms.children.get(term, ()) if rivals[child]]
                queue += rivals[term]


def _main_effect_order(terms: WeightedTerms) -> Iterator[int]:
    """A greedy order that keeps the frontier small.

    Two main effects are neighbours if a product needs both, and the frontier is the decided ones
    that have an undecided neighbour. The states can double with each of those. So `treat` goes
    first in `(a + b + c)*treat`.
    """
    neighbours = {
        main: {other for child in children for other in terms.needs[child]} - {main}
        for main, children in terms.children.items()
    }
    frontier: set[int] = set()

    def priority(main: int) -> tuple[int, int, int]:
        """The growth of the frontier; then the most neighbours, and the most on the frontier."""
        adjacent = [other for other in frontier if main in neighbours[other]]
        released = sum(len(neighbours[other]) == 1 for other in adjacent)
        growth = bool(neighbours[main]) - released
        return growth, -len(neighbours[main]) - len(adjacent), -len(adjacent)

    undecided = dict.fromkeys(sorted(neighbours, key=lambda main: -len(neighbours[main])))
    while undecided:
        # Among very many, only the frontier's neighbours are tried, and the best connected.
        near = {next(iter(undecided))}.union(*(neighbours[other] for other in frontier))
        main = min(sorted(near if len(undecided) > _MAX_FULL_SEARCH else undecided), key=priority)
        del undecided[main]
        for other in neighbours[main] | frontier:
            neighbours[other].discard(main)
        frontier = {other for other in (*frontier, main) if neighbours[other]}
        yield main
