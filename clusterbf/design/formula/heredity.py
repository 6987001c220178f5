"""The main effects of interactions and powers, which heredity (the marginality principle) needs.

Under strong heredity a model may hold `a:b` only with both a and b, and under weak heredity with
one of them. `I(a*b)` and `I(a^2)` count as products too. Only terms of the formula can be main
effects.
"""

from collections.abc import Collection, Iterable, Iterator

from clusterbf.design.formula.syntax import Call, Column, Expression, columns_in
from clusterbf.design.formula.terms import ParsedFormula, Product
from clusterbf.errors import InputError


def main_effects(
    terms: Iterable[Product], model: ParsedFormula
) -> Iterator[tuple[tuple[int, ...], bool]]:
    """For each term, its main effects' positions among the candidates, and if one is `always`."""
    positions = {t[0]: i for i, t in enumerate(model.candidates) if len(t) == 1}
    always = {t[0] for t in model.always if len(t) == 1}
    alone = always.union(positions)
    for term in terms:
        if len(term) == 1 and not _is_product(term[0]):
            yield (), False
        else:
            found = {e for variable in term for e in _effects(variable, alone, term)}
            yield tuple(sorted(positions[e] for e in found - always)), bool(found & always)


def promote_main_effects(model: ParsedFormula, heredity: str | None) -> tuple[str, ...]:
    """Moves into `model.always` the main effects that its products need, and names them."""
    needed: set[int] = set()
    products = dict(zip(model.always, main_effects(model.always, model), strict=True))
    for parents, anchored in products.values():
        if heredity == "strong" or (heredity == "weak" and len(parents) == 1 and not anchored):
            needed.update(parents)
    for term, (parents, anchored) in products.items():
        if heredity == "weak" and parents and not anchored and needed.isdisjoint(parents):
            names = " or ".join(model.name(model.candidates[i]) for i in parents)
            raise InputError(
                f"{model.name(term)} is in every model, so under weak heredity {names} must be "
                "too. Add one of them to --always, or give --heredity strong for all of them."
            )
    moved = [model.candidates[i] for i in sorted(needed)]
    model.always = moved + model.always
    model.candidates = [term for term in model.candidates if term not in moved]
    return tuple(map(model.name, moved))


def _effects(
    expression: Expression, terms: Collection[Expression], own: Product
) -> Iterator[Expression]:
    """The outermost parts of `expression` that are terms other than `own`, and no products."""
    inner = []
    if isinstance(expression, Call):
        inner = [e for argument in expression.arguments for e in _effects(argument, terms, own)]
    for spelling in (expression, Call("I", (expression,))):
        if spelling in terms and (spelling,) != own and not (inner and _is_product(expression)):
            yield spelling
            return
    yield from inner
    if isinstance(expression, Column) and Call("factor", (expression,)) in terms:
        yield Call("factor", (expression,))


def _is_product(expression: Expression) -> bool:
    """Whether this is a power, or a product of variables, up to a constant multiple."""
    if not isinstance(expression, Call):
        return False
    varying = [a for a in expression.arguments if any(True for _ in columns_in(a))]
    match expression.function:
        case "^" | "power" | "square":
            return varying == list(expression.arguments[:1])
        case "*" if len(varying) == 2:
            return True
        case "*":
            return any(map(_is_product, varying))
        case "I" | "negative" | "/":
            return varying == list(expression.arguments[:1]) and any(map(_is_product, varying))
    return False
