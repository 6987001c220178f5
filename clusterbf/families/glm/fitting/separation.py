"""The terms that cause complete or quasi-complete separation.

A model separates the outcomes if its maximum likelihood estimate is infinite. Every model that
holds it then does too, so backward elimination finds a minimal set of terms.
"""

import numpy as np

from clusterbf.families.glm.fitting.fitter import Fitter
from clusterbf.models import Models

_MOST_SETS = 8


def separating_sets(fitter: Fitter, separated: Models) -> Models:
    """Every term that separates alone, and up to 8 minimal sets within other `separated` models."""
    alone = np.flatnonzero(fitter.separated(Models(np.arange(fitter.problem.p)[:, None])))
    sets: list[set[int]] = []
    for model in map(set, separated[np.flatnonzero(~np.isin(separated.positions, alone).any(1))]):
        if len(sets) == _MOST_SETS:
            break
        if not any(each <= model for each in sets):
            for term in sorted(model):
                if fitter.separated(Models.of([list(model - {term})]))[0]:
                    model.remove(term)
            sets.append(model)
    return Models.of([*alone[:, None].tolist(), *map(list, sets)])
