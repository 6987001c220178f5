"""Parameters of which only some run in the quick tests."""

from itertools import product

import pytest


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def crossed(*axes):
    """Every combination. The quick ones are a diagonal, on which each value of each axis occurs."""
    axes = [list(axis) for axis in axes]
    quick = [tuple(axis[i % len(axis)] for axis in axes) for i in range(max(map(len, axes)))]
    return [case if case in quick else slow(*case) for case in product(*axes)]
