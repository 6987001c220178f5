"""Wilkinson-Rogers formulas, as in R: from the text to the response and a list of terms.

A *variable* is a column or an expression such as `log(x)`, and a *term* is a product of variables.
The operators act on sets of terms: `+` is union, `-` difference, `a:b` the interaction, `a*b` is `a
+ b + a:b`, `a/b` is `a + a:b`, and `(a + b + c)^k` has all interactions up to order k. `.` stands
for the table's other columns. Each variable is replaced by a placeholder, and formulaic expands the
operators on those (`algebra.py`). Terms keep the order in which they are written.

`group(a, b, c)` is this package's own: one candidate of several terms, which enter and leave a
model together. Here it is expanded to its members, which are coded as any terms are, and `build.py`
joins them again.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise, product

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser

from clusterbf.design.formula.algebra import DOT, TermAlgebra, too_many
from clusterbf.design.formula.syntax import (
    MAX_DEPTH,
    Call,
    Column,
    Expression,
    columns_in,
    resolve,
    tokenize,
    too_deep,
)
from clusterbf.errors import InputError
from clusterbf.io.columns import matching_columns, quoted

Product = tuple[Expression, ...]
"""A term: the variables that it multiplies. Their order matters to its name alone."""

_GROUP = re.compile(r"group\s*\((.*)\)", re.DOTALL)
_OUT_OF_PLACE = {
    "offset": "is added to the formula on its own, and can't be in a product.",
    "strata": "is added to the formula on its own. For a slope in each stratum f, write x:f.",
    "cbind": "can only be the response. For one term of several columns, write group(a, b).",
}


@dataclass
class ParsedFormula:
    """A formula's response and terms.

    names       each variable as results spell it
    always      the terms that are in every model
    candidates  the terms to choose among, with each group as its members
    from_dot    the columns that are terms only through `.`
    explicit    the variables that are written out beside a `.`
    groups      for each member of a group, the name of its candidate
    """

    response: Expression
    names: dict[Expression, str]
    intercept: bool = True
    always: list[Product] = field(default_factory=list)
    candidates: list[Product] = field(default_factory=list)
    from_dot: set[Expression] = field(default_factory=set)
    explicit: set[Expression] = field(default_factory=set)
    groups: dict[Product, str] = field(default_factory=dict)
    offsets: list[Expression] = field(default_factory=list)
    strata: list[Expression] = field(default_factory=list)

    def name(self, term: Product) -> str:
        return ":".join(self.names[variable] for variable in term)

    @property
    def variables(self) -> list[Expression]:
        return list(dict.fromkeys(v for term in self.always + self.candidates for v in term))

    @property
    def columns(self) -> list[str]:
        """The columns of the table that the formula uses."""
        every = self.response, *self.variables, *self.offsets, *self.strata
        return list(dict.fromkeys(column for each in every for column in columns_in(each)))


def parse_formula(
    formula: str,
    always: Sequence[str],
    columns: Sequence[str],
    outside_dot: Iterable[str],
    *,
    allow_null: bool = False,
) -> ParsedFormula:
    """Parses `formula` and the `always` terms, for a table with these `columns`.

    `.` doesn't stand for the columns in `outside_dot`. A formula with no candidates, such as `y ~
    1`, is an error unless `allow_null`.
    """
    try:
        model = _parse_formula(formula, always, columns, outside_dot)
        if not (model.candidates or (allow_null and not formula.rstrip().endswith("~"))):
            raise InputError(f"The formula {formula!r} leaves no candidate terms to choose among.")
        return model
    except InputError as error:
        bare = re.sub(r"`[^`]*`", "", " ".join([formula, *always]))
        for name in sorted(columns, key=len, reverse=True):
            whole = rf"(?<![\w.^]){re.escape(name)}(?![\w.])"
            if quoted(name) != name and name in bare and re.search(whole, bare):
                raise InputError(f"{error} A name like `{name}` needs its backticks.") from None
        raise


def _parse_formula(
    formula: str, always: Sequence[str], columns: Sequence[str], outside_dot: Iterable[str]
) -> ParsedFormula:
    tildes = [token for token in tokenize(formula) if token.group() == "~"]
    left = formula[: tildes[0].start()].strip() if tildes else ""
    if len(tildes) != 1 or not left:
        raise InputError(
            f"The formula {formula!r} needs a response, one ~ and the terms, as in 'y ~ a + b'."
        )
    parser = _TermParser(columns)
    response = parser.variable(left)
    if isinstance(response, Call) and response.function == "c":
        raise InputError("A formula has one response. Run one analysis for each.")
    if isinstance(response, Call) and response.function in ("+", "-"):
        raise InputError(f"A formula has one response. If {left} is meant as one, write I({left}).")
    passed_over = {*columns_in(response), *outside_dot}
    parser.dot = [Column(name) for name in columns if name not in passed_over]
    terms, intercept = parser.terms(formula[tildes[0].end() :])
    parser.names = {column: column.name for column in parser.dot} | parser.names
    terms, groups = parser.ungrouped(terms)
    explicit = parser.named.copy() if parser.dotted else set()
    fixed: dict[frozenset[Expression], Product] = {}
    for text in always:
        whole = bool(matching_columns(text, columns))
        if not whole and any(token.group() == "~" for token in tokenize(text)):
            raise InputError(f"Give the always terms with no response or ~, as in 'a + b': {text}")
        more, stays = ([(parser.variable(text),)], True) if whole else parser.terms(text)
        if not stays:
            raise InputError("The always terms can't remove the intercept: put - 1 in the formula.")
        more = [member for term in more for member in _members(term, parser.groups)]
        fixed |= {frozenset(term): term for term in more if frozenset(term) not in fixed}
    candidates = [term for term in terms if frozenset(term) not in fixed] if fixed else terms
    from_dot = (
        set[Expression](parser.dot) - parser.named - {v for term in fixed.values() for v in term}
    )
    names = {column: column.name for column in parser.dot} | parser.names
    model = ParsedFormula(
        response, names, intercept, list(fixed.values()), candidates, from_dot, explicit, groups
    )
    _set_specials_apart(model)
    if response in model.variables:
        raise InputError(f"The response {left} is also among the terms. Take it out of them.")
    return model


def _set_specials_apart(model: ParsedFormula) -> None:
    """Moves `offset(…)` and `strata(…)` out of the terms, and refuses such calls inside a term.

    `.` passes over the columns of the strata.
    """

    def calls(function: str) -> list[Expression]:
        alone = (term[0] for term in model.always + model.candidates if len(term) == 1)
        return [each for each in alone if isinstance(each, Call) and each.function == function]

    model.offsets, model.strata = calls("offset"), calls("strata")
    stratifying = {Column(name) for each in model.strata for name in columns_in(each)}
    apart = {(each,) for each in (*model.offsets, *model.strata, *model.from_dot & stratifying)}
    if apart:
        model.always = [term for term in model.always if term not in apart]
        model.candidates = [term for term in model.candidates if term not in apart]
    for variable in model.variables:
        if isinstance(variable, Call) and variable.function in _OUT_OF_PLACE:
            raise InputError(f"{model.names[variable]} {_OUT_OF_PLACE[variable.function]}")


def parse_factors(texts: Sequence[str], columns: Sequence[str]) -> list[tuple[str, ...]]:
    """The columns of each factor of --absorb: one, or several that a colon joins."""
    parser, factors = _TermParser(columns), dict[frozenset[str], tuple[str, ...]]()

    def column(variable: Expression) -> str:
        match variable:
            case Column(name) | Call("factor", (Column(name),), ()):
                return name
        raise InputError(f"Make {parser.names[variable]} a column of the table.")

    try:
        for text in texts:
            whole = matching_columns(text, columns)
            if not whole and {".", "^", "~", "0", "1"}.intersection(_pieces(text)):
                raise InputError(f"Can't read {text!r} so.")
            for term in [(parser.variable(text),)] if whole else parser.terms(text)[0]:
                names = tuple(dict.fromkeys(map(column, term)))
                factors.setdefault(frozenset(names), names)
    except InputError as error:
        raise InputError(
            f'--absorb takes columns, as in "firm + year" or "firm + sector:year". {error}'
        ) from None
    return list(factors.values())


class _TermParser:
    """Parses right-hand sides, and remembers the variables and groups that it has met.

    dot       the columns that `.` stands for
    names     each variable's spelling
    words     each variable's placeholder
    named     the variables that are added by name
    dotted    whether a `.` has occurred
    groups    each group's members
    """

    def __init__(self, columns: Sequence[str]) -> None:
        self.columns = columns
        self.dot: list[Column] = []
        self.names: dict[Expression, str] = {}
        self.words: dict[Expression, str] = {}
        self.named: set[Expression] = set()
        self.dotted = False
        self.groups: dict[Expression, list[Product]] = {}

    def variable(self, text: str) -> Expression:
        expression, name = resolve(text, self.columns)
        self.names.setdefault(expression, name)
        return expression

    def operand(self, piece: str) -> Expression:
        """A variable, or a group. `.` passes over the columns that are members of one."""
        if not (call := _GROUP.fullmatch(piece)):
            return self.variable(piece)
        members, spelled = dict[frozenset[Expression], Product](), []
        for text in _arguments(call[1]):
            if not text or {".", "0", "1", "="}.intersection(_pieces(text)):
                raise InputError(f"Can't read {piece}. Name its terms, as in group(a, log(b), f).")
            terms = self.terms(text)[0]
            members |= {frozenset(m): m for term in terms for m in _members(term, self.groups)}
            only = terms[0][0] if len(terms) == len(_pieces(text)) == 1 else None
            spelled.append(
                quoted(only.name) if isinstance(only, Column) else " ".join(text.split())
            )
        group = Call("group", tuple(sorted(repr(sorted(map(repr, key))) for key in members)))
        self.groups.setdefault(group, list(members.values()))
        self.names.setdefault(group, f"group({', '.join(spelled)})")
        self.dot = [column for column in self.dot if frozenset([column]) not in members]
        return group

    def ungrouped(self, terms: list[Product]) -> tuple[list[Product], dict[Product, str]]:
        """The terms with each group as its members, and the name of each member's candidate."""
        if not self.groups:
            return terms, {}
        owners, every, groups = dict[frozenset[Expression], str](), [], {}
        for term in terms:
            name = ":".join(self.names[variable] for variable in term)
            for member in _members(term, self.groups):
                if (other := owners.setdefault(frozenset(member), name)) != name:
                    raise InputError(
                        f"{':'.join(self.names[v] for v in member)} is in two candidates, {other} "
                        f"and {name}. Take it out of one."
                    )
                every.append(member)
                if member != term:
                    groups[member] = name
        return every, groups

    def terms(self, text: str) -> tuple[list[Product], bool]:
        """The terms of a right-hand side, and whether it keeps the intercept."""
        pieces = _pieces(text)
        _check_brackets(pieces, text)
        _check_operators(pieces)
        words = [self._placeholder(piece) for piece in pieces]
        added = [piece for before, piece in pairwise(["+", *pieces]) if before != "-"]
        self.named |= {self.operand(piece) for piece in added if _is_variable(piece)}
        self.dotted |= "." in pieces
        algebra = TermAlgebra(lambda: map(self._word, self.dot))
        expander = DefaultFormulaParser(operator_resolver=algebra)
        # formulaic would copy all the terms so far at each + and -, so those are done here.
        terms: dict[tuple[str, ...], tuple[str, ...]] = {}
        intercept, absent = True, algebra.absent
        for adds, summand in _summands(words):
            if summand in (["0"], ["1"]):
                intercept = adds == (summand == ["1"])
                continue
            own = {
                _unordered(term): term for term in self._expand(summand, expander, algebra, text)
            }
            if adds:
                terms.update((key, term) for key, term in own.items() if key not in terms)
            elif present := own.keys() & terms.keys():
                for key in present:
                    del terms[key]
            elif terms:
                last = next(reversed(terms.values()))[-1]
                absent += [(last, term[0]) for term in own if len(term) == 1]
        variables = {word: variable for variable, word in self.words.items()}
        for first, last_one in ((variables[a], variables[b]) for a, b in absent):
            if "." not in pieces and isinstance(first, Column) and isinstance(last_one, Column):
                raise self._range(first, last_one)
        return [tuple(variables[word] for word in term) for term in terms.values()], intercept

    def _expand(
        self, words: list[str], expander: DefaultFormulaParser, algebra: TermAlgebra, text: str
    ) -> list[tuple[str, ...]]:
        """The terms of one summand, each as the placeholders that it multiplies."""
        if words == [DOT]:
            return [(self._word(column),) for column in self.dot]
        if len(words) == 1 and words[0] not in _SYMBOLS:
            return [(words[0],)]
        if not words:
            raise _unreadable(text)
        try:
            terms = algebra.expanded(expander.get_terms(" ".join(words)).root)
        except (FormulaicError, TypeError, StopIteration):
            raise _unreadable(text) from None
        except RecursionError:
            raise too_many() from None
        return [tuple(factor.expr for factor in term.factors) for term in terms if str(term) != "1"]

    def _range(self, first: Column, last: Column) -> InputError:
        """The error for `a - c` where c is no term, which may be Stata's range of columns."""
        a, b = quoted(first.name), quoted(last.name)
        between = self.columns[self.columns.index(first.name) : self.columns.index(last.name)]
        written = [*(quoted(name) for name in between[:100] if Column(name) in self.dot), b]
        example = f", as in {' + '.join(written)}" if 1 < len(written) <= 30 else ""
        return InputError(
            f"{b} is removed but was never a term. A formula has no range of columns like "
            f"Stata's {a}-{b}: join them with +{example}. For their difference write "
            f"I({a} - {b}), and otherwise take out '- {b}'."
        )

    def _placeholder(self, piece: str) -> str:
        if piece in _SYMBOLS or _is_number(piece):
            return piece
        if piece == "." and not self.dot:
            raise InputError("The table has no columns left for '.' to stand for.")
        return DOT if piece == "." else self._word(self.operand(piece))

    def _word(self, variable: Expression) -> str:
        return self.words.setdefault(variable, f"v{len(self.words)}")


_SYMBOLS = {"+", "-", "*", "/", ":", "^", "**", "(", ")", "%in%"}


def _is_number(piece: str) -> bool:
    return [token.lastgroup for token in tokenize(piece)] == ["number"]


def _is_variable(piece: str) -> bool:
    return not (piece in _SYMBOLS or piece == "." or _is_number(piece))


def _unordered(term: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(term)) if len(term) > 1 else term


def _summands(words: list[str]) -> Iterator[tuple[bool, list[str]]]:
    """What stands between the + and - outside all brackets, and whether it is added."""
    adds, summand, depth = True, list[str](), 0
    for word in words:
        depth += (word == "(") - (word == ")")
        if depth or word not in ("+", "-"):
            summand.append(word)
        elif summand:
            yield adds, summand
            adds, summand = word == "+", []
        else:
            adds = adds == (word == "+")
    if words:
        yield adds, summand


def _unreadable(text: str) -> InputError:
    return InputError(
        f"Can't read {text.strip()!r} in the formula. Check its brackets and operators."
    )


def _pieces(text: str) -> list[str]:
    """The tokens of `text`, with each whole call as one."""
    tokens, pieces = tokenize(text), []
    depth = start = 0
    for i, token in enumerate(tokens):
        word = token.group()
        called = word == "(" and i > 0 and tokens[i - 1].lastgroup in ("name", "quoted")
        if not depth and not called:
            start = token.start()
        if word == "{" or called or (word == "(" and depth):
            depth += 1
        elif depth and word in (")", "}"):
            depth -= 1
        calls = i + 1 < len(tokens) and tokens[i + 1].group() == "("
        if not depth and not (calls and token.lastgroup in ("name", "quoted")):
            pieces.append(text[start : token.end()])
    return [*pieces, text[start:]] if depth else pieces


def _check_brackets(pieces: list[str], text: str) -> None:
    depths = list(accumulate((piece == "(") - (piece == ")") for piece in pieces))
    if max(depths, default=0) > MAX_DEPTH:
        raise too_deep(text.strip())
    for i, piece in enumerate(pieces):
        if piece == "|" and depths[i] > 0:
            group = next(filter(_is_variable, (p for p in pieces[i:] if p != "|")), "g")
            raise InputError(
                f"(… | {group}) is a random effect, as in lme4, and clusterbf fits no random "
                "effects. Take it out of the formula. For a fixed effect of each group, add "
                f"--absorb {group}."
            )


def _check_operators(pieces: list[str]) -> None:
    """Refuse what the algebra of terms would read as something that the user can't have meant."""
    depth = 0
    for before, piece, after in zip(["+", *pieces], pieces, [*pieces[1:], "+"], strict=False):
        depth += (piece == "(") - (piece == ")")
        if piece in ("^", "**") and before not in (")", "."):
            raise InputError(
                f"In a formula, {before}{piece}{after} is just {before}. "
                f"For the power, write I({before}^{after})."
            )
        if piece in ("*", ":") and before == after and before not in (*_SYMBOLS, "."):
            raise InputError(f"{before}{piece}{after} is just {before}. Write I({before}^2).")
        if before in ("^", "**"):
            if not (piece.isascii() and piece.isdigit() and piece[0] != "0"):
                raise InputError("A sum of terms takes a whole power, as in (a + b + c)^2.")
        elif _is_number(piece) and (piece not in ("0", "1") or depth or {before, after} - {*"+-"}):
            raise InputError(
                f"The number {piece} can't stand there in a formula. Arithmetic goes inside "
                "I(…), and a - 1 or + 0 that removes the intercept goes outside all brackets."
            )
    for first, second in pairwise(pieces):
        if first in _SYMBOLS - {"+", "(", ")"} and second in ("+", "-"):
            raise InputError(f"Can't read '{first} {second}' in the formula: a term is missing.")
    for piece in pieces:
        if piece == "|":
            raise InputError(
                "'|' isn't an operator of formulas. Join terms with +, -, *, : or /, and give "
                'fixed effects apart, as in --absorb "firm + year".'
            )
        if piece not in _SYMBOLS and [t.lastgroup for t in tokenize(piece)] == ["symbol"]:
            raise InputError(
                f"{piece!r} isn't an operator of formulas. Join terms with +, -, *, : or /."
            )


def _arguments(inside: str) -> list[str]:
    """The parts of a call's text between the commas outside all brackets."""
    depth, start, found = 0, 0, []
    for token in tokenize(inside):
        depth += (token.group() in ("(", "[", "{")) - (token.group() in (")", "]", "}"))
        if token.group() == "," and not depth:
            found.append(inside[start : token.start()])
            start = token.end()
    return [each.strip() for each in (*found, inside[start:])]


def _members(term: Product, groups: Mapping[Expression, list[Product]]) -> list[Product]:
    """The term itself, or else its products with each member of its groups."""
    if not any(variable in groups for variable in term):
        return [term]
    choices = product(*(groups.get(variable, [(variable,)]) for variable in term))
    members = (tuple(dict.fromkeys(chain(*choice))) for choice in choices)
    return list({frozenset(member): member for member in members}.values())
