"""`group(a, b, c)`: terms that enter and leave together.

Its members are coded and named as any terms are, and only then joined into one candidate.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import chain, groupby, product

from clusterbf.design.design import Term
from clusterbf.design.formula.syntax import Expression, tokenize
from clusterbf.errors import InputError
from clusterbf.io.limits import MOST_COLUMNS_TOGETHER

Product = tuple[Expression, ...]
"""A term: the variables that it multiplies. Their order matters to its name alone."""

GROUP = re.compile(r"group\s*\((.*)\)", re.DOTALL)


def arguments(inside: str) -> list[str]:
    """What stands between the commas outside all brackets."""
    depth, start, found = 0, 0, []
    for token in tokenize(inside):
        depth += (token.group() in ("(", "[", "{")) - (token.group() in (")", "]", "}"))
        if token.group() == "," and not depth:
            found.append(inside[start : token.start()])
            start = token.end()
    return [each.strip() for each in (*found, inside[start:])]


def members_of(term: Product, groups: Mapping[Expression, list[Product]]) -> list[Product]:
    """The term itself, or else its products with each member of its groups."""
    if not any(variable in groups for variable in term):
        return [term]
    choices = product(*(groups.get(variable, [(variable,)]) for variable in term))
    members = (tuple(dict.fromkeys(chain(*choice))) for choice in choices)
    return list({frozenset(member): member for member in members}.values())


def joined(terms: Sequence[Term], groups: Sequence[str], heredity: str | None) -> tuple[Term, ...]:
    """`groups` names each term's group, if it has one. A group's members are next to each other."""
    if not any(groups):
        return tuple(terms)
    runs = [list(run) for _, run in groupby(range(len(terms)), lambda j: groups[j] or j)]
    place = {j: at for at, run in enumerate(runs) for j in run}
    whole = []
    for at, run in enumerate(runs):
        parents = {place[parent] for j in run for parent in terms[j].parents}
        term = Term(
            groups[run[0]] or terms[run[0]].name,
            tuple(column for j in run for column in terms[j].columns),
            tuple(sorted(parents - {at})),
            at in parents or any(terms[j].anchored for j in run),
        )
        if len(term.columns) > MOST_COLUMNS_TOGETHER:
            raise InputError(
                f"{term.name[:60]} has {len(term.columns):,} columns, and the limit is "
                f"{MOST_COLUMNS_TOGETHER:,} for one term. Split the group."
            )
        whole.append(term)
    both = [whole[parent] for term in whole for parent in term.parents if whole[parent].parents]
    if both and heredity in ("strong", "weak"):
        raise InputError(
            f"{both[0].name} needs a main effect and is one itself, which --heredity can't count. "
            "Put its products in a group of their own."
        )
    return tuple(whole)
