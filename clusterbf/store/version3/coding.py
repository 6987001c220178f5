"""`state/problem/coding`: how rows of data become columns, which prediction needs."""

from collections.abc import Sequence

import numpy as np

from clusterbf._util.hdf import Nested, as_list, attributes_of, members_of, numbered
from clusterbf.design.coding import CodedTerm, Coding, Variable
from clusterbf.design.effects.absorbed import FixedEffects
from clusterbf.design.formula.functions import State

# Datasets that hold the attribute of the same name, as it is.
_ABSORBED = ("columns", "cells", "weights", "effects")


def pack_coding(coding: Coding) -> Nested:
    """The coding. Only a variable with state learned from the rows gets a group of its own."""
    variables = coding.variables
    return {
        "intercept": coding.intercept,
        "names": [variable.name for variable in variables],
        "plain": np.array([variable.plain for variable in variables], bool),
        "widths": np.array([variable.width for variable in variables], np.int64),
        "levels": [level for variable in variables for level in variable.levels or ()],
        "level_counts": np.array([len(variable.levels or ()) for variable in variables], np.int64),
        "learned": {str(i): _pack_states(v.states) for i, v in enumerate(variables) if v.states},
        "fixed": _pack_recipes(coding.fixed),
        "candidates": _pack_recipes(coding.candidates),
        "text": coding.text,
        "order": coding.order or (),
        "weights": coding.weights,
        "weights_learned": _pack_states(coding.weight_states),
        "missing": coding.missing,
        "labels": numbered(
            {"column": name, "levels": list(codes), "numbers": np.array(list(codes.values()))}
            for name, codes in coding.labels.items()
        ),
        **({"absorbed": _pack_absorbed(coding.absorbed)} if coding.absorbed else {}),
        "offsets": numbered(
            {"name": each.name, "learned": _pack_states(each.states)} for each in coding.offsets
        ),
        **({"strata": _pack_strata(coding.strata)} if coding.strata else {}),
        **({"clusters": coding.clusters} if coding.clusters else {}),
    }


def unpack_coding(stored: Nested) -> Coding:
    ends = stored["level_counts"].cumsum()

    def variable(i: int, name: str) -> Variable:
        levels = stored["levels"][ends[i] - stored["level_counts"][i] : ends[i]]
        return Variable(
            name=name,
            plain=bool(stored["plain"][i]),
            levels=list(levels) or None,
            width=int(stored["widths"][i]),
            states=_unpack_states(stored["learned"].get(str(i), {})),
        )

    return Coding(
        intercept=bool(stored["intercept"]),
        variables=[variable(i, name) for i, name in enumerate(stored["names"])],
        fixed=_unpack_recipes(stored["fixed"]),
        candidates=_unpack_recipes(stored["candidates"]),
        text=list(stored["text"]),
        order=list(stored["order"]) or None,
        weights=stored["weights"],
        weight_states=_unpack_states(stored["weights_learned"]),
        missing=list(stored["missing"]),
        labels={
            each["column"]: dict(zip(each["levels"], each["numbers"].tolist(), strict=True))
            for each in as_list(stored["labels"])
        },
        clusters=stored.get("clusters", ""),
        absorbed=_unpack_absorbed(stored["absorbed"]) if "absorbed" in stored else None,
        offsets=[
            Variable(each["name"], plain=False, states=_unpack_states(each["learned"]))
            for each in as_list(stored["offsets"])
        ],
        strata=_unpack_strata(stored["strata"]) if "strata" in stored else None,
    )


def _pack_strata(strata: Variable) -> Nested:
    return {"name": strata.name, "levels": strata.levels, "learned": _pack_states(strata.states)}


def _unpack_strata(stored: Nested) -> Variable:
    states = _unpack_states(stored["learned"])
    return Variable(stored["name"], plain=False, levels=list(stored["levels"]), states=states)


def _pack_absorbed(absorbed: FixedEffects) -> Nested:
    return {
        **attributes_of(absorbed, _ABSORBED),
        "factors": numbered(map(np.array, absorbed.factors)),
        "labels": numbered(absorbed.labels),
        "basis": absorbed.basis,
    }


def _unpack_absorbed(stored: Nested) -> FixedEffects:
    return FixedEffects(
        **members_of(stored, _ABSORBED),
        factors=tuple(tuple(each.tolist()) for each in as_list(stored["factors"])),
        labels=tuple(as_list(stored["labels"])),
        basis=stored["basis"].astype(bool),
    )


def _pack_states(states: Sequence[State]) -> Nested:
    return numbered({k: np.array(x, float) for k, x in each.items()} for each in states)


def _unpack_states(stored: Nested) -> list[State]:
    return [{k: np.asarray(x).tolist() for k, x in each.items()} for each in as_list(stored)]


def _pack_recipes(recipes: Sequence[CodedTerm]) -> np.ndarray:
    """A row for each variable of each term: the term, the variable, and 1 for contrasts."""
    rows = [(term, *factor) for term, recipe in enumerate(recipes) for factor in recipe]
    return np.array(rows, np.int64).reshape(-1, 3)


def _unpack_recipes(rows: np.ndarray) -> list[CodedTerm]:
    by_term: dict[int, CodedTerm] = {}
    for term, variable, contrasts in rows.tolist():
        by_term.setdefault(term, []).append((variable, bool(contrasts)))
    return list(by_term.values())
