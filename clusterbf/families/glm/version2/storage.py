"""What a mixture of normals adds to the averages from draws."""

from clusterbf._util.hdf import Nested, attributes_of, members_of
from clusterbf.families.glm.version2.mixture import NormalFits, NormalMixture
from clusterbf.models import Models
from clusterbf.posterior.records import DrawnAverages

_AVERAGES = "positive", "shares", "separated"
_FITTED = "rank", "gain", "log_det", "wald", "state", "u", "u_variance", "widths", "numbers"


def pack_mixture(mixture: NormalMixture) -> Nested:
    fitted = mixture.fitted
    return {
        **attributes_of(mixture, _AVERAGES),
        "separating": mixture.separating.positions,
        "fitted": {"models": fitted.models.positions, **attributes_of(fitted, _FITTED)},
    }


def unpack_mixture(stored: Nested, common: DrawnAverages) -> NormalMixture:
    return NormalMixture(
        **vars(common),
        **members_of(stored, _AVERAGES),
        separating=Models(stored["separating"]),
        fitted=NormalFits(
            Models(stored["fitted"]["models"]), **members_of(stored["fitted"], _FITTED)
        ),
    )
