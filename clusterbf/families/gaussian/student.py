"""Given a model and g, any linear combination of the coefficients has Student's distribution.

Let u = 1/(1 + g) and t = 1 − u. With the model's least-squares fit β̂, (VᵀV)⁻¹ and Q,

    σ² ~ inverse gamma(ν/2, (u + tQ)/2),    β | σ² ~ N(t β̂, t σ² (VᵀV)⁻¹),    ν = n − k0.

So aᵀβ + σ √d z, for a standard normal z, has ν degrees of freedom, the location t aᵀβ̂, and

    scale² = (u + tQ)(t aᵀ(VᵀV)⁻¹a + d)/ν.

The term d is the variance, in units of σ², that the fixed columns and a new row's noise add.
"""

import numpy as np

from clusterbf.posterior.mixture import Mixture
from clusterbf.posterior.moments import Shrinkage
from clusterbf.problem.problem import Problem


def student_mixture(
    problem: Problem,
    weights: np.ndarray,
    u: np.ndarray,
    q: np.ndarray,
    estimate: np.ndarray,
    leverage: np.ndarray,
    added: np.ndarray | float,
    offset: np.ndarray | float = 0.0,
) -> Mixture:
    """From aᵀβ̂, aᵀ(VᵀV)⁻¹a and d, with an `offset` to the location.

    The arrays broadcast together. The last axis goes by mixture, and the others as the `weights`.
    """
    t, df = 1 - u, problem.residual_df
    squared_scale = np.maximum(t * leverage + added, 0) * ((u + t * q) / df)
    shape = weights.size, squared_scale.shape[-1]
    location = (offset + t * estimate).reshape(shape)
    return Mixture(weights.ravel(), location, squared_scale.reshape(shape), df)


def shrinkage(problem: Problem, q: np.ndarray, u: np.ndarray, variance: np.ndarray) -> Shrinkage:
    """From the posterior mean and `variance` of u: s = E[t (u + tQ)]/(ν − 2), noise = E[u + tQ]."""
    t, noise = 1 - u, u + (1 - u) * q
    scale = np.maximum(t * noise - (1 - q) * variance, 0) / max(problem.residual_df - 2, 1)
    return Shrinkage(t, variance, scale, noise)
