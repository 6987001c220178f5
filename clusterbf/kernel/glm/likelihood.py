"""All that the kernel knows of a log likelihood ℓ(η): the tasks of a family's compiled stage.

η is `work.eta`, the linear predictor less the null model's. The stage is a function

    stage(record, work, task, rank) -> float

in the family's own `kernel.py`, whose record has its data and one thread's memory. Its tasks are:

GRADIENT       Sets `work.residual` to ∂ℓ/∂η. The next three are at the η of the last such call.
VALUE          Returns ℓ, up to a constant.
HESSIAN        Sets `work.hessian` to the information −Zᵀ(∂²ℓ/∂η²)Z, for the first `rank` vectors Z
               of the basis.
NEWTON_MATRIX  The same, or a positive semidefinite stand-in for it where ℓ is not concave.
ADVANCE        Stands for GRADIENT just after a short step `work.change`. It may be right to first
               order only, and only for the Hessian.
LONGEST_STEP   Returns the fraction of `work.change`, at most 1, from which a line search may start.

ℓ may be a profile likelihood. GRADIENT then first maximises over `work.nuisance`, from its last
value.
"""

from clusterbf.kernel.common.compiling import call, unliteral
from clusterbf.kernel.common.lanes import broadcast, inlined, lane_max, load, maximum, minimum
from clusterbf.kernel.glm.arrays import Workspace

GRADIENT, VALUE, HESSIAN, NEWTON_MATRIX, ADVANCE, LONGEST_STEP = range(6)

_LARGEST_RISE = 30.0


@inlined
def ask(work: Workspace, task: int, rank: int) -> float:
    """Has the family's stage do one task."""
    return call(work.stage, (work.stage_record, work, unliteral(task), unliteral(rank)))


@inlined
def longest_log_link_step(work: Workspace) -> float:
    """LONGEST_STEP under a log link: no η rises over 30 above max(η, 0), so nothing overflows."""
    rise = broadcast(_LARGEST_RISE)
    for at in range(len(work.eta)):
        rise = maximum(rise, load(work.change, at) + minimum(load(work.eta, at), 0.0))
    return _LARGEST_RISE / lane_max(rise)
