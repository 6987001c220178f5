"""Sweeps over many cases, of which `make quick` runs a few."""

import pytest


def sweep(cases, quick):
    """The cases as pytest's parameters, marked slow unless they are among the `quick` ones."""
    cases = list(cases)
    assert all(case in cases for case in quick)
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            marks=[] if case in quick else pytest.mark.slow,
        )
        for case in cases
    ]
