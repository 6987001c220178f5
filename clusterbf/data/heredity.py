"""The main effects of products and powers."""

from collections.abc import Collection, Iterator

from clusterbf.data.syntax import Call, Column, Expression, columns_in
from clusterbf.data.terms import Model, Product


def main_effects(term: Product, model: Model) -> tuple[tuple[int, ...], bool]:
    """The positions of `term`'s main effects among the candidates, and whether one is `always`."""
    if len(term) == 1 and not _is_product(term[0]):
        return (), False
    positions = {t[0]: i for i, t in enumerate(model.candidates) if len(t) == 1 and t != term}
    always = {t[0] for t in model.always if len(t) == 1}
    found = {e for variable in term for e in _effects(variable, always | set(positions))}
    return tuple(sorted(positions[e] for e in found - always)), bool(found & always)


def _effects(expression: Expression, terms: Collection[Expression]) -> Iterator[Expression]:
    """The outermost parts of `expression` that are terms, and are not products themselves."""
    inner = []
    if isinstance(expression, Call):
        inner = [e for argument in expression.arguments for e in _effects(argument, terms)]
    for spelling in (expression, Call("I", (expression,))):
        if spelling in terms and not (inner and _is_product(expression)):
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
