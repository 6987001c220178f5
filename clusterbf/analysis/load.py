"""Opening a saved result, which needs neither the compiled kernels nor the formula parser."""

from pathlib import Path

from clusterbf.engines.choice import estimate_of
from clusterbf.result import Result
from clusterbf.store.file import read


def load(path: str | Path) -> Result:
    """Open a result file.

    The file alone answers every question but those that need the rows, such as residuals. Files of
    earlier releases open too. Nothing in a file is run as code.

    Parameters
    ----------
    path : str or path-like
        An HDF5 file that ``out=``, ``clusterbf run --out`` or :meth:`Result.save` wrote.

    Returns
    -------
    Result
        The result, under the priors that it showed when it was saved.

    Raises
    ------
    InputError
        If the file is absent or damaged, or is no result of clusterbf.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import clusterbf as cbf
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "hald.h5")
    ...     _ = cbf.fit("y ~ .", "jobs/data/hald.csv", out=path)
    ...     result = cbf.load(path)
    >>> result.terms
    ('x1', 'x2', 'x3', 'x4')
    """
    stored = read(path)
    estimate = estimate_of(stored.problem, stored.record)
    return Result(stored.problem, estimate, stored.shown, stored.package_version)
