"""What goes where in a result file. docs/file-format.md describes it for other programs."""

import hashlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from clusterbf.engine import storage
from clusterbf.engine.partial import Partial
from clusterbf.engine.plan import Plan
from clusterbf.errors import InputError
from clusterbf.priors.models import members
from clusterbf.results import averaging
from clusterbf.results.document import settings
from clusterbf.results.notes import notes
from clusterbf.results.view import View

FORMAT = "clusterbf result"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class State:
    """All that `load` reads. `shown` names the pair of priors that the result shows."""

    plan: Plan
    total: Partial
    shown: tuple[str, ...]
    package_version: str


def write(path: Path, state: State, views: Sequence[View]) -> None:
    problem = state.plan.problem
    with storage.new_file(path) as file:
        labels = {
            "format": FORMAT,
            "package_version": state.package_version,
            "fingerprint": problem.fingerprint,
            "data_fingerprint": problem.data_fingerprint,
            "checksum": checksum(state),
        }
        # Of fixed length: HDF5 can loop for ever in a damaged heap of variable-length text.
        file.attrs.update({name: np.bytes_(text) for name, text in labels.items()})
        file.attrs["format_version"] = FORMAT_VERSION
        about = {
            "n": problem.regression.n,
            "models": problem.models,
            "terms": problem.terms,
            "columns": list(averaging.names(problem)),
            "notes": notes(views[0]),
            "settings": settings(problem),
            "posteriors": {str(i): _posterior(view) for i, view in enumerate(views)},
        }
        _store(file, about)
        storage.write_record(file.create_group("state"), state)


def checksum(state: State) -> str:
    """SHA-256 of every value. HDF5's own checksums leave out text and single numbers."""
    digest = hashlib.sha256()
    for value in _leaves(state):
        digest.update(np.array(np.shape(value), "<i8").tobytes())
        if isinstance(value, str | tuple):
            digest.update("\0".join(np.ravel(np.array(value, object))).encode())
        else:
            array = np.asarray(value)
            digest.update(array.astype("<f8" if array.dtype.kind == "f" else "<i8").tobytes())
    return digest.hexdigest()


def check_destination(path: str | Path, fingerprint: str, force: bool) -> None:
    """Raises unless a result with this fingerprint may be written to `path`."""
    path = Path(os.path.expanduser(path))
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"Can't write {path}: it is not a file. Give a name such as run.h5.")
        with tempfile.TemporaryFile(dir=path.parent):
            pass
    except OSError as error:
        raise InputError(
            f"Can't write {path}: {error.strerror}. Choose a folder that exists and is writable."
        ) from error
    if force or not path.exists():
        return
    mend = "Choose another name, or overwrite it with --force (force=True in Python)."
    try:
        with opened(path) as file:
            same = file.attrs["fingerprint"] == fingerprint.encode()
    except InputError as error:
        raise InputError(
            f"{path} exists, and is not a result that this clusterbf can read. {mend}"
        ) from error
    if not same:
        raise InputError(f"{path} holds the result of other data or settings. {mend}")


@contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    """A result file of this format version. What fails while it is read becomes an InputError."""
    try:
        source = path.open("rb")
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    try:
        # Through a Python file, HDF5 takes no lock, which many cluster file systems lack.
        with source, h5py.File(source, "r") as file:
            if file.attrs.get("format") != FORMAT.encode():
                raise InputError(
                    f"{path} is not a clusterbf result. Give the file that --out or save() wrote."
                )
            if file.attrs["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {file.attrs['format_version']}, and this "
                    f"clusterbf reads version {FORMAT_VERSION}. Upgrade clusterbf."
                )
            yield file
    except InputError:
        raise
    except Exception as error:  # h5py reports damage as nearly any built-in error.
        raise damaged(path) from error


def damaged(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged, or is not a clusterbf result. Copy it again from where it was "
        "made, or repeat the run with --force."
    )


def _posterior(view: View) -> dict[str, Any]:
    posterior, top, p = view.posterior, view.top, view.problem.p
    entry = {
        "prior": view.prior.name,
        "model_prior": view.model_prior.name,
        "log_normalizer": posterior.log_normalizer,
        "inclusion": posterior.inclusion,
        "prior_inclusion": view.model_prior.inclusion,
        "dimension": posterior.dimension,
        "prior_dimension": view.model_prior.dimension,
        "median_model": members(np.array([view.median_model]), p)[0],
        "saturated_probability": posterior.saturated,
        "omitted_mass_bound": posterior.omitted_mass_bound,
        "top_proved": view.top_proved,
        "top": {
            "included": members(top.model, p),
            "probability": view.probability(top.score),
            "log_bayes_factor": top.log_bayes_factor,
        },
    }
    if view.averaged:
        entry["coefficients"] = dict(averaging.coefficients(view).items())
        entry["covariance"] = averaging.covariance(view)
        entry["joint_inclusion"] = averaging.joint_inclusion(view)
    return entry


def _store(group: h5py.Group, values: Mapping[str, Any]) -> None:
    """Flags are stored as 0 and 1: R reads HDF5's enumerations as factors."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            _store(group.create_group(name), value)
        elif isinstance(value, str | tuple | list):
            group[name] = np.array(value, h5py.string_dtype())
        else:
            array = np.asarray(value)
            array = array.astype(np.int8) if array.dtype == bool else array
            group.create_dataset(name, data=array, fletcher32=array.size > 1)


def _leaves(record: Any) -> Iterator[Any]:
    for field in fields(record):
        value = getattr(record, field.name)
        yield from _leaves(value) if is_dataclass(value) else [value]
