"""Sums under heredity, where many main effects are alike.

Two main effects are twins if swapping them changes nothing, as in `(a + b + c)^2` or `treat * .`.
Then all that matters is how many of each set of twins a model holds. Each such count is a *case*.
A term with rivals counts as a main effect, and its twins are among them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from clusterbf.priors.pools import Grid, Pool, Sums, binomials, mean_held
from clusterbf.priors.sums import LOGS

Kind = tuple[int, float]
"""A term's excess and its tilt."""

_MOST_CASES = 20_000


def twins(
    needs: Sequence[Sequence[int]],
    rivals: Sequence[Sequence[int]],
    kinds: Sequence[Kind],
    most: int,
) -> list[list[int]] | None:
    """The main effects in sets of twins, unless models of up to `most` have too many cases.

    There are none either if a term has both needs and rivals, or none has needs.
    """
    contested = [term for term, own in enumerate(rivals) if own]
    if not any(needs) or any(needs[term] for term in contested):
        return None
    children: dict[int, list[int]] = defaultdict(list, {term: [] for term in contested})
    for term, need in enumerate(needs):
        for main in need:
            children[main].append(term)

    def links(main: int, other: int) -> Counter[Any]:
        apart = (term for term in children[main] if other not in needs[term])
        return Counter((frozenset(needs[term]) - {main}, kinds[term]) for term in apart)

    def alike(one: int, other: int) -> bool:
        same = kinds[one] == kinds[other] and len(children[one]) == len(children[other])
        if rivals[one] or rivals[other]:
            same &= {one, *rivals[one]} == {other, *rivals[other]}
        return same and links(one, other) == links(other, one)

    sets: list[list[int]] = []
    for main in sorted(children):
        if own := next((each for each in sets if alike(each[0], main)), None):
            own.append(main)
        else:
            sets.append([main])
        held = (1 if rivals[each[0]] else min(len(each), most) for each in sets)
        if math.prod(count + 1 for count in held) > _MOST_CASES:
            return None
    return sets


class Twins:
    """The main effects in `sets`, and the terms that need them."""

    def __init__(
        self,
        sets: list[list[int]],
        needs: Sequence[Sequence[int]],
        strong: bool,
        rivals: Sequence[Sequence[int]],
        kinds: Sequence[Kind],
    ) -> None:
        self.sets, self.strong, self.kinds = sets, strong, kinds
        owner = {main: at for at, mains in enumerate(sets) for main in mains}
        self.rivals = [{owner[rival] for rival in rivals[mains[0]]} for mains in sets]
        # The terms of one kind that take as many main effects from each set count alike.
        self.shapes: dict[tuple[tuple[int, ...], Kind], list[int]] = defaultdict(list)
        for term, need in enumerate(needs):
            if need:
                self.shapes[tuple(sorted(owner[main] for main in need)), kinds[term]].append(term)
        self.pooled = sorted({kind for _, kind in self.shapes}, reverse=True)

    def sums(self, grid: Grid) -> np.ndarray:
        total = grid.zeros()
        for _, _, start, pools in self._cases(grid):
            at, values = grid.forward(start, pools)[-1]
            total[at] = grid.arithmetic.add(total[at], values)
        return total

    def inclusion(self, grid: Grid, after: np.ndarray) -> np.ndarray:
        """Of every term, and 0 for those that are free."""
        by_set, by_shape = np.zeros(len(self.sets)), np.zeros(len(self.shapes))
        places = [self.pooled.index(kind) for _, kind in self.shapes]
        for held, admitted, start, pools in self._cases(grid):
            own, worth = grid.backward(grid.forward(start, pools), pools, after)
            by_set += np.exp(start.values + own).sum() * np.array(held)
            room = np.maximum(np.bincount(places, admitted), 1)
            by_shape += admitted * (list(map(mean_held, pools, worth)) / room)[places]
        inclusion = np.zeros(len(self.kinds))
        for terms, mean in zip(
            [*self.sets, *self.shapes.values()], [*by_set, *by_shape], strict=True
        ):
            inclusion[terms] = mean / len(terms)
        return inclusion

    def _cases(self, grid: Grid) -> Iterator[tuple[tuple[int, ...], list[int], Sums, list[Pool]]]:
        """The numbers held, those admitted of each shape, the case's weight, and its pools."""
        arithmetic, most = grid.arithmetic, grid.sizes - 1
        kinds = [self.kinds[mains[0]] for mains in self.sets]
        ways = [
            binomials(len(mains), 1 if rivals else most, tilt, arithmetic).tolist()
            for mains, rivals, (_, tilt) in zip(self.sets, self.rivals, kinds, strict=True)
        ]
        for held in product(*(range(len(each)) for each in ways)):
            taken = {at for at, count in enumerate(held) if count}
            if any(self.rivals[at] & taken - {at} for at in taken):
                continue
            weights = [each[count] for each, count in zip(ways, held, strict=True)]
            excess = sum(count * kind[0] for count, kind in zip(held, kinds, strict=True))
            start = grid.one(sum(held), excess, (sum if arithmetic is LOGS else math.prod)(weights))
            if len(start.at):
                admitted = [self._admitted(s, len(t), held) for (s, _), t in self.shapes.items()]
                sizes = Counter[Kind]()
                for (_, kind), count in zip(self.shapes, admitted, strict=True):
                    sizes[kind] += count
                pools = [
                    Pool(binomials(sizes[kind], most - sum(held), kind[1], arithmetic), kind[0])
                    for kind in self.pooled
                ]
                yield held, admitted, start, pools

    def _admitted(self, shape: tuple[int, ...], terms: int, held: Sequence[int]) -> int:
        """How many of the terms of a shape may enter."""
        settled, every = terms, 1
        for at in set(shape):
            size, taken = len(self.sets[at]), shape.count(at)
            settled *= math.comb(held[at] if self.strong else size - held[at], taken)
            every *= math.comb(size, taken)
        return settled // every if self.strong else terms - settled // every
