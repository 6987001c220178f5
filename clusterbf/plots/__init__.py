"""Figures. Each function takes a Result and, if you like, matplotlib axes, and returns the axes.

With no axes it makes a figure of a size that fits its labels. It does the same to an empty
`matplotlib.figure.Figure` given in their place, which keeps pyplot out of a server or a thread.
"""

from clusterbf.plots.across import inclusion_across_priors
from clusterbf.plots.densities import density
from clusterbf.plots.diagnostics import residuals
from clusterbf.plots.priors import dimension, model_probabilities, models_needed
from clusterbf.plots.terms import coefficients, inclusion, joint_inclusion, top_models

__all__ = [
    "coefficients",
    "density",
    "dimension",
    "inclusion",
    "inclusion_across_priors",
    "joint_inclusion",
    "model_probabilities",
    "models_needed",
    "residuals",
    "top_models",
]
