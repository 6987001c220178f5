"""The sets of --exclusive: from the user's text to positions among the terms."""

import re
from collections.abc import Sequence
from itertools import compress

from clusterbf._util.messages import all_or_first, first_notes
from clusterbf.errors import InputError, unknown
from clusterbf.priors.space import ModelSpace

_MAX_SET_SIZE = 2000
_TOKEN = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|.""", re.DOTALL)


def exclusive_sets(
    given: Sequence[str], terms: Sequence[str], left_out: Sequence[str], fixed: Sequence[str]
) -> tuple[tuple[int, ...], ...]:
    """Each set as ascending positions among `terms`. The sets are sorted, and each is given once.

    A term that was `left_out` is in no model, and so in no set. `fixed` names the columns of X0.
    """
    if not given:
        return ()
    names = [*terms, *left_out]
    by_name = {name: j for j, name in enumerate(names)}
    by_key = {_key(name): j for j, name in enumerate(names)}

    def position(name: str) -> int:
        found = by_name.get(name, by_name.get(name.strip("`"), by_key.get(_key(name))))
        if found is not None:
            return found
        if any(_key(name) == _key(re.sub(r"\[[^]]*\]", "", column)) for column in fixed):
            raise InputError(
                f"{name} is in every model, so --exclusive would leave the rest of its set in "
                "none. Take them out of the formula, or take it out of --always."
            )
        raise unknown("term", name, terms)

    sets = set()
    for text in given:
        parts = _split(text, "+")
        members = {position(name) for name in parts if name}
        if not (all(parts) and 1 < len(members) <= _MAX_SET_SIZE):
            raise InputError(
                f'Each --exclusive takes 2 to {_MAX_SET_SIZE:,} terms, as in "a + b + c", not '
                f"{text[:80]!r}."
            )
        sets.add(tuple(sorted(j for j in members if j < len(terms))))
    return tuple(sorted(each for each in sets if len(each) > 1))


def _split(text: str, sign: str) -> list[str]:
    """Splits the text at each `sign` that is outside brackets and quotes."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in "([{") - (token in ")]}")
        if token == sign and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


def _key(name: str) -> tuple[str, ...]:
    """A term's name without its spaces, its quotes or the order of a product's factors."""
    factors = (re.sub(r"""[\s`"']""", "", each).replace("**", "^") for each in _split(name, ":"))
    return tuple(sorted(factors))


def exclusive_notes(space: ModelSpace, terms: Sequence[str]) -> tuple[str, ...]:
    """The notes on the sets, and on the products that they and heredity keep out altogether."""
    sets = (all_or_first([terms[term] for term in each]) for each in space.exclusive)
    notes = first_notes([f"A model has at most one of {each}." for each in sets], "exclusive sets")
    # Under a limit on columns, the notes on that limit name such terms.
    linked = space.exclusive and space.mains and not space.max_columns
    if linked and (impossible := list(compress(terms, space.impossible_terms()))):
        return (*notes, f"Under --heredity, no allowed model has {all_or_first(impossible)}.")
    return tuple(notes)
