"""The baseline cumulative hazard Λ₀ at posterior draws of the coefficients.

Given β, it is Breslow's estimate with Efron's correction for ties, as in R's `survfit`. It needs
the rows, so it is computed when the run ends, and stored for a subsample of the draws.
"""

from typing import cast

import numpy as np

from clusterbf._util.slices import slices
from clusterbf.families.cox.likelihood import CoxRows
from clusterbf.families.cox.partial_likelihood import PartialLikelihood
from clusterbf.families.cox.posterior import Baseline, CoxSample
from clusterbf.families.glm.fitting.marginal import LaplaceMarginal
from clusterbf.families.glm.problem.likelihood import rows_of
from clusterbf.posterior.records import Posterior, Ranking
from clusterbf.posterior.sample import ModelSample

_LOG_HAZARD_STEP = 0.005
"""Of the event times over which log Λ₀ rises by less, one is kept. No curve moves by over 0.002."""
_MIN_DRAWS, _MAX_DRAWS, _STORED_NUMBERS = 64, 2048, 2**20
_NUMBERS_AT_ONCE = 2**22


class CoxMarginal(LaplaceMarginal):
    def average_sample(
        self, pair: int, sample: ModelSample, posterior: Posterior, top: Ranking
    ) -> CoxSample:
        averages = super().average_sample(pair, sample, posterior, top)
        rows, theta = (
            cast(CoxRows, rows_of(self.problem)),
            averages.joint.theta(self.problem)[:, 1:],
        )
        partial, sets = PartialLikelihood(rows.sets, rows.event), rows.sets

        typical = averages.slopes[1:] @ rows.columns + rows.offset
        steps = partial.log_cumulative_hazards(typical[None])[0] // _LOG_HAZARD_STEP
        kept = np.append(True, (np.diff(steps) != 0) | (np.diff(sets.stratum) != 0))
        count = int(np.clip(_STORED_NUMBERS // kept.sum(), _MIN_DRAWS, _MAX_DRAWS))
        draws = ((np.arange(count) + 0.5) * theta.shape[0] / count).astype(np.int64)
        logs = [
            partial.log_cumulative_hazards(theta[draws[some]] @ rows.columns + rows.offset)[:, kept]
            for some in slices(count, max(_NUMBERS_AT_ONCE // len(rows.event), 1))
        ]
        baseline = Baseline(
            draws, sets.stratum[kept], sets.time[kept], np.vstack(logs), rows.follow_up
        )
        return CoxSample(**vars(averages), baseline=baseline)
