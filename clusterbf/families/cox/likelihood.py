"""What a Problem keeps of a Cox regression."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from clusterbf._util.hdf import Nested
from clusterbf._util.messages import counted
from clusterbf.families.cox.risk_sets import RiskSets
from clusterbf.families.glm.problem.likelihood import GlmLikelihood, Rows

_WORK_PER_ENTRY = 1.5
"""An entry of the risk sets takes as long as so many binomial rows."""


@dataclass(frozen=True, eq=False)
class CoxRows(Rows):
    """The rows that are at risk at some event.

    event      1 for a row that ends in one
    offset     the null model's linear predictor
    root       (k0 − 1 + c, r) a square root of the null model's information
    follow_up  by stratum, its last time
    """

    event: np.ndarray
    offset: np.ndarray
    sets: RiskSets
    root: np.ndarray
    follow_up: np.ndarray

    @property
    def null_information(self) -> tuple[np.ndarray, np.ndarray]:
        return self.root, np.ones(self.root.shape[1])

    @property
    def total_count(self) -> float:
        return float(self.event.sum() * np.log1p(len(self.event)))

    @property
    def work(self) -> float:
        return _WORK_PER_ENTRY * len(self.sets.row)

    def pack(self) -> Nested:
        return vars(self) | {"sets": vars(self.sets)}

    @classmethod
    def unpack(cls, stored: Nested) -> Self:
        fields: dict[str, Any] = {**stored, "sets": RiskSets(**stored["sets"])}
        return cls(**fields)


@dataclass(frozen=True, eq=False, kw_only=True)
class CoxLikelihood(GlmLikelihood):
    """Its link is the Poisson's. The Regression's n and `limiting_size` are the events.

    cases  the rows used, each as often as its weight says
    """

    cases: int

    family, ratios, has_baseline = "cox", "hazard ratios", True
    rows_type: ClassVar[type[Rows]] = CoxRows

    @property
    def row_count(self) -> int:
        return self.cases

    @property
    def events(self) -> int:
        return round(self.limiting_size or 0)

    @property
    def description(self) -> str:
        return f"cox (proportional hazards, Efron's ties); {counted(self.events, 'event')}"

    def details(self) -> dict[str, Any]:
        return {"events": self.events}

    def pack(self) -> Nested:
        return {**super().pack(), "cases": self.cases}
