# lazy_loader reads this file at run time, and takes only relative imports.

from . import export as export
from . import plots as plots
from .analysis.batch_results import BatchResults as BatchResults
from .analysis.load import load as load
from .api import fit as fit
from .api import fit_arrays as fit_arrays
from .api import fit_many as fit_many
from .api import fit_summary as fit_summary
from .compare import compare_models as compare_models
from .errors import InputError as InputError
from .errors import ReliabilityWarning as ReliabilityWarning
from .errors import RunError as RunError
from .priors.names import log_bayes_factor as log_bayes_factor
from .result import Result as Result
from .version import __version__ as __version__
