"""How many terms and columns a design may have."""

from clusterbf.errors import InputError

MOST_TERMS = 100_000
MOST_CANDIDATE_COLUMNS = 200_000
MOST_COLUMNS_TOGETHER = 2000
"""Of one term, and of all the always terms: they are fitted together in a model."""
MOST_ONE_BY_ONE = 500


def is_wide(columns: int) -> bool:
    """Whether so many columns are read in bulk, and the checks on them allow for chance."""
    return columns > MOST_ONE_BY_ONE


def check_term_count(count: int) -> None:
    if count > MOST_TERMS:
        raise InputError(
            f"There are {count:,} candidate terms, and the limit is {MOST_TERMS:,}. Take some out "
            "of the formula."
        )
