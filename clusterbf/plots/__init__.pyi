# lazy_loader reads this file at run time, and takes only relative imports.

from .across import inclusion_across_priors as inclusion_across_priors
from .calibration_plot import calibration as calibration
from .curves import survival as survival
from .densities import density as density
from .diagnostics import residuals as residuals
from .estimates import coefficients as coefficients
from .positions import inclusion_by_position as inclusion_by_position
from .priors import dimension as dimension
from .priors import model_probabilities as model_probabilities
from .priors import models_needed as models_needed
from .terms import inclusion as inclusion
from .terms import joint_inclusion as joint_inclusion
from .terms import top_models as top_models
