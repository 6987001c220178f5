"""Parameters for a sweep of which `make quick` runs only a few cases."""

import pytest


def sweep(cases, quick):
    """`cases` for `parametrize`, all marked slow but those in `quick`. A tuple is unpacked."""
    cases = list(cases)
    assert all(case in cases for case in quick)
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            marks=() if case in quick else pytest.mark.slow,
        )
        for case in cases
    ]
