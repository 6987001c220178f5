"""Opening a saved result, which needs neither the compiled kernels nor the formula parser.

In place of a result that is not yet written, the checkpoints may give the estimate so far.
"""

import os
from pathlib import Path
from typing import cast

from clusterbf._util.warn import warn
from clusterbf.analysis.batch_results import BatchResults
from clusterbf.analysis.resume import checkpoints, problem_of
from clusterbf.engines.choice import result_of
from clusterbf.errors import InputError, ReliabilityWarning
from clusterbf.result import Result
from clusterbf.run.job import share_done
from clusterbf.store.batch import BatchFile
from clusterbf.store.file import is_batch, read


def load(path: str | Path) -> Result | BatchResults:
    """Open a result file.

    The file alone answers every question but those that need the rows, such as residuals. Files of
    earlier releases open too. Nothing in a file is run as code.

    For a sampled run that is stopped or still running, it gives the estimate so far, from the
    checkpoints, and raises a `ReliabilityWarning`.

    Parameters
    ----------
    path : str or path-like
        An HDF5 file that ``out=``, ``clusterbf run --out`` or :meth:`Result.save` wrote.

    Returns
    -------
    Result or BatchResults
        The result, under the priors that it showed when it was saved. A batch's file gives all its
        results by name, and reads each when it is asked for.

    Raises
    ------
    InputError
        If the file is absent or damaged, or is no result of clusterbf, or if an unfinished run has
        no estimate yet.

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
    result, unfinished = load_so_far(path)
    if unfinished:
        warn(unfinished, ReliabilityWarning)
    return result


def load_so_far(path: str | Path) -> tuple[Result | BatchResults, str]:
    """The saved result, or else the estimate so far with a warning that says so. Writes nothing."""
    out = Path(os.path.expanduser(path))
    begun = not os.path.exists(out) and checkpoints(out).begun()
    round = checkpoints(out).current() if begun else None
    # A run that ends at this moment writes its result before it deletes its checkpoints.
    if round is None or out.exists():
        return BatchResults(BatchFile(out)) if is_batch(out) else result_of(read(out)), ""
    if result := round.job.provisional(round.before):
        share = share_done(round.other_rounds[0], round.work_to_end)
        return cast(Result, result), (
            f"UNFINISHED. {out} is not written yet. This is the estimate so far, from the rounds "
            f"that are complete, which are about {share:.1%} of the run."
        )
    reason = "An enumeration has no estimate until it ends"
    if problem_of(round).method == "sample":
        reason = "The chains have no estimate until a round after their warm-up is complete"
    raise InputError(
        f"The run for {out} has not finished. {reason}. See clusterbf status, and if the run has "
        "stopped, repeat its command."
    )
