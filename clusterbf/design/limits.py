"""How many terms and columns a design may have."""

from clusterbf.errors import InputError

MAX_TERMS = 100_000
MAX_CANDIDATE_COLUMNS = 200_000
MAX_TERM_COLUMNS = 2000
"""For one term, and for all the always terms together, since a model fits those at once."""


def check_term_count(count: int) -> None:
    if count > MAX_TERMS:
        raise InputError(
            f"There are {count:,} candidate terms, and the limit is {MAX_TERMS:,}. Take some out "
            "of the formula."
        )
