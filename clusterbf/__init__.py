"""Bayesian variable selection and model averaging, on a laptop or a cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from clusterbf.errors import InputError, ReliabilityWarning, RunError
from clusterbf.version import __version__

if TYPE_CHECKING:
    from clusterbf import export, plots
    from clusterbf.analysis.load import load
    from clusterbf.api import fit, fit_arrays
    from clusterbf.compare import compare_models
    from clusterbf.priors.names import log_bayes_factor
    from clusterbf.result import Result

__all__ = [
    "InputError",
    "ReliabilityWarning",
    "Result",
    "RunError",
    "__version__",
    "compare_models",
    "export",
    "fit",
    "fit_arrays",
    "load",
    "log_bayes_factor",
    "plots",
]

# Imported on first use, so that the command line starts without the numerical libraries.
_HOMES = {
    "Result": "clusterbf.result",
    "compare_models": "clusterbf.compare",
    "fit": "clusterbf.api",
    "fit_arrays": "clusterbf.api",
    "load": "clusterbf.analysis.load",
    "log_bayes_factor": "clusterbf.priors.names",
}


def __getattr__(name: str) -> Any:
    if name in ("export", "plots"):
        return import_module(f"clusterbf.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'clusterbf' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
