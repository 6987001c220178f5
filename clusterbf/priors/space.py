"""Which models are allowed, and how many there are of each size."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ModelSpace:
    """Models are bit masks over the terms. `needs[j]` is the mask of term j's main effects.

    A term may enter with all of them if `strong`, and otherwise with any. Main effects
    themselves need nothing.
    """

    needs: tuple[int, ...]
    strong: bool
    max_size: int

    @property
    def p(self) -> int:
        return len(self.needs)

    def admits(self, model: Any, term: int) -> Any:
        """Whether heredity lets `term` into a model, or into each of an array of them."""
        need = self.needs[term]
        return model & need == need if self.strong or not need else model & need != 0

    def allows(self, model: int) -> bool:
        held = [term for term in range(self.p) if model >> term & 1]
        return len(held) <= self.max_size and all(self.admits(model, term) for term in held)

    @cached_property
    def counts(self) -> np.ndarray:
        """`weigh` with every model counted once, in exact integers."""
        ones = np.ones(self.p, np.int64)
        return self.weigh(ones, ones)

    def weigh(self, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
        """Sums over the allowed models of Π inside[held terms] · Π outside[other terms].

        Column s sums the models of size s: row j those that hold term j, and row p all of them.
        Main effects are decided one at a time. All that their choices pass on is which of the
        terms still waiting have had their fate settled, so choices that agree on that are pooled.
        """
        start = np.zeros((self.p + 1, self.p + 1), inside.dtype)
        start[:, 0] = 1

        def decide(sums: np.ndarray, term: int, take: bool, leave: bool) -> np.ndarray:
            result = sums * outside[term] * leave
            result[term] = 0
            result[:, 1:] += sums[:, :-1] * inside[term] * take
            return result

        mains = [j for j in range(self.p) if any(need >> j & 1 for need in self.needs)]
        for term in range(self.p):
            if term not in mains and not self.needs[term]:
                start = decide(start, term, True, True)
        pools: dict[frozenset[int], np.ndarray] = {frozenset(): start}
        for main in mains:
            children = {j for j in range(self.p) if self.needs[j] >> main & 1}
            ready = {j for j in children if self.needs[j] >> main == 1}
            before, pools = pools, {}
            for earlier, pooled in before.items():
                for taken in (False, True):
                    sums = decide(pooled, main, taken, not taken)
                    settled = earlier | children if taken != self.strong else earlier
                    for child in ready:
                        sums = decide(sums, child, (child in settled) != self.strong, True)
                    pools[settled - ready] = pools.get(settled - ready, 0) + sums
        (sums,) = pools.values()
        sums[:, self.max_size + 1 :] = 0
        return sums
