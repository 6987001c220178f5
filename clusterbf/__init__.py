"""Bayesian variable selection and model averaging, on a laptop or a cluster.

`fit`, `fit_arrays` and `fit_summary` run an analysis and return a `Result`, `fit_many` runs a batch
of them, and `load` opens a saved one.

The public names are listed in __init__.pyi, where type checkers see them. Each is imported on
first use, so that the command line starts without the numerical libraries.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
