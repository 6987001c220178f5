"""Expressions in R's notation, such as `log(x + 1)`, as syntax trees of `Column` and `Call`.

Formulas travel in job files and results, so nothing in one is ever handed to `eval`. Names and
literals are replaced by placeholders, R's operators by Python's of the same precedence, and
`ast.parse` builds the tree. Only the operators here and the functions of `functions.py` are taken.
"""

import ast
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from clusterbf.design.formula.functions import check_call
from clusterbf.errors import InputError
from clusterbf.io.columns import find_column, quoted

_TOKEN = re.compile(
    r"""(?P<quoted>`[^`]+`)
    |(?P<string>"[^"]*"|'[^']*')
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?(?![\w.]))
    |(?P<name>(?:\w+::)?(?:[\w.]|[^\x00-\x7f\s\u2010-\u201f\u2212])+)
    |(?P<symbol>%in%|%%|%/%|\*\*|[<>=!]=|\S)""",
    re.VERBOSE,
)
_TRUTH = {"TRUE": 1.0, "True": 1.0, "FALSE": 0.0, "False": 0.0}
_NAMESPACE = re.compile(r"^(np\.|numpy\.|splines::|survival::|stats::|base::)")
_SYNONYMS = {
    "C": "factor",
    "as.factor": "factor",
    "ln": "log",
    "where": "ifelse",
    "minimum": "pmin",
    "maximum": "pmax",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "arcsinh": "asinh",
    "ceil": "ceiling",
    "standardize": "scale",
}
# Python's `**`, `and`, `or` and `not` bind as R's `^`, `&`, `|` and `!` do.
_IN_PYTHON = {"%in%": "@", "^": "**", "&": "and", "|": "or", "!": "not", "{": "f0(", "}": ")"}
_IN_PYTHON |= {same: same for same in "+ - * / ** ( ) [ ] , = < > <= >= == !=".split(" ")}  # noqa: SIM905
_AST_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "^",
    ast.MatMult: "%in%",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "&",
    ast.Or: "|",
}
_OPENING = re.compile(r"\s*\(")
_MAX_TOKENS = 300
MAX_DEPTH = 150


@dataclass(frozen=True, slots=True)
class Column:
    """A reference to a column of the table."""

    name: str


@dataclass(frozen=True)
class Call:
    """A function on the allowed list, or an operator, with its arguments."""

    function: str
    arguments: tuple["Expression", ...]
    keywords: tuple[tuple[str, "Expression"], ...] = ()


Expression = Column | Call | float | str


def tokenize(text: str) -> list[re.Match[str]]:
    return list(_TOKEN.finditer(text))


def names_in(*texts: object) -> set[str]:
    """Every word that could name a column in these formulas or terms, before a table is read."""
    names: set[str] = set()
    for text in texts:
        if isinstance(text, list | tuple):
            names |= names_in(*text)
        elif isinstance(text, str):
            names.add(text.partition("~")[0].strip())  # A name alone needs no backticks.
            for token in tokenize(text):
                called = _OPENING.match(text, token.end())
                if token.lastgroup in ("name", "quoted") and not called:
                    names.add(token.group().strip("`"))
    return names


def columns_in(expression: Expression) -> Iterator[str]:
    """The columns that the expression refers to, in order and with repeats."""
    if isinstance(expression, Column):
        yield expression.name
    elif isinstance(expression, Call):
        for argument in (*expression.arguments, *(value for _, value in expression.keywords)):
            yield from columns_in(argument)


def numeric_columns(expressions: Iterable[Expression]) -> list[str]:
    """The columns that are used other than as the levels of a factor."""

    def is_factor(expression: Expression) -> bool:
        match expression:
            case Call("factor" | "relevel", (inner, *_)):
                return isinstance(inner, Column) or is_factor(inner)
            case Call("strata", several):
                return all(isinstance(each, Column) or is_factor(each) for each in several)
        return False

    return [name for each in expressions if not is_factor(each) for name in columns_in(each)]


def parse_expression(text: str) -> Expression:
    """The tree of `text`. Python's parser sees only operators and placeholders for the words."""
    tokens = tokenize(text)
    if len(tokens) > _MAX_TOKENS:
        raise InputError(f"{text[:40]}… is too long for one term. Compute it in the table.")
    words: dict[str, Expression] = {"f0": "I"}
    source = " ".join(_placeholder(tokens, i, words, text) for i in range(len(tokens)))
    try:
        root = ast.parse(source, mode="eval").body
        if _depth(root) > MAX_DEPTH:
            raise too_deep(text)
        return _tree(root, words)
    except (RecursionError, MemoryError):  # Both are how Python's parser says it.
        raise too_deep(text) from None
    except (SyntaxError, KeyError):
        raise InputError(
            f"Can't read {text!r} in the formula. Check its brackets and operators, and put a "
            "column's name between backticks if it has spaces or signs."
        ) from None


def resolve(text: str, columns: Sequence[str]) -> tuple[Expression, str]:
    """The tree of `text` and its name, both with each column spelled as in `columns`."""
    parsed = Column(text) if text in columns else parse_expression(text)
    expression = _resolved(parsed, columns)
    found = dict(zip(columns_in(parsed), columns_in(expression), strict=True))
    if not found:
        raise InputError(f"{text} uses no column of the table.")
    if isinstance(expression, Column):
        return expression, expression.name
    return expression, re.sub(r"\s+", " ", _TOKEN.sub(lambda token: _respelled(token, found), text))


def _resolved(expression: Expression, columns: Sequence[str]) -> Expression:
    if isinstance(expression, Column):
        return Column(find_column(expression.name, columns))
    if not isinstance(expression, Call):
        return expression
    if expression.function == "factor" and len(expression.arguments) > 1:
        raise InputError(
            "factor() and C() take a column and, by name, levels. "
            "To choose the reference level, write relevel(f, 'level')."
        )
    arguments = tuple(_resolved(argument, columns) for argument in expression.arguments)
    keywords = tuple((key, _resolved(value, columns)) for key, value in expression.keywords)
    return Call(expression.function, arguments, keywords)


def _respelled(token: re.Match[str], found: dict[str, str]) -> str:
    """The token, or the table's spelling of it if it names a column in another letter case."""
    name = token.group().strip("`")
    calls_or_sets = re.match(r"\s*(\(|=(?!=))", token.string[token.end() :])
    if token.lastgroup not in ("name", "quoted") or calls_or_sets or name not in found:
        return token.group()
    same = unicodedata.normalize("NFC", name.strip()) == unicodedata.normalize("NFC", found[name])
    return token.group() if same else quoted(found[name])


def too_deep(text: str) -> InputError:
    return InputError(f"{text[:40]}… is nested too deeply. Write it with fewer brackets and signs.")


def _depth(node: ast.AST) -> int:
    depth, level = 0, [node]
    while level := [c for n in level for c in ast.iter_child_nodes(n) if isinstance(c, ast.expr)]:
        depth += 1
    return depth


def _placeholder(
    tokens: list[re.Match[str]], i: int, words: dict[str, Expression], text: str
) -> str:
    """Token i in Python's syntax. `words` gains what its placeholder stands for.

    A placeholder starts with v for a value, f for a function and k for a keyword.
    """
    kind, word = tokens[i].lastgroup, tokens[i].group()
    before = tokens[i - 1].group() if i else ""
    after = tokens[i + 1].group() if i + 1 < len(tokens) else ""
    if kind == "symbol":
        if word not in _IN_PYTHON:
            raise InputError(f"{word!r} in {text!r} isn't allowed in a formula.")
        return _IN_PYTHON[word]
    name = f"v{i}"
    if kind == "number":
        words[name] = float(word.removesuffix("L"))
    elif kind == "string":
        words[name] = word[1:-1]
    elif after == "(":
        name, function = f"f{i + 1}", _NAMESPACE.sub("", word.strip("`"))
        words[name] = function = _SYNONYMS.get(function, function)
        check_call(function, word)
    elif after == "=":
        name = f"k{i}"
        words[name] = word
    elif word in _TRUTH or (before == "=" and word in ("T", "F")):
        words[name] = _TRUTH.get(word, float(word == "T"))
    else:
        words[name] = Column(word.strip("`"))
    return name


def _tree(node: ast.expr, words: dict[str, Expression]) -> Expression:
    """Python's tree as an Expression. Raises SyntaxError or KeyError for any other construct."""

    def call(function: str, *nodes: ast.expr) -> Call:
        return Call(function, tuple(_tree(each, words) for each in nodes))

    match node:
        case ast.Name(id=name) if name.startswith("v"):
            return words[name]
        case ast.BinOp(ast.BinOp(op=ast.Mult() | ast.Div()) as left, ast.MatMult(), right) if (
            left.col_offset == node.col_offset
        ):  # With no brackets, %in% binds tighter than * and /, which Python's @ doesn't.
            among = call("%in%", left.right, right)
            return Call(_AST_OPERATORS[type(left.op)], (_tree(left.left, words), among))
        case ast.BinOp(left=left, op=op, right=right):
            return call(_AST_OPERATORS[type(op)], left, right)
        case ast.Compare(left=left, ops=[comparison], comparators=[right]):
            return call(_AST_OPERATORS[type(comparison)], left, right)
        case ast.BoolOp(op=connective, values=values):
            return call(_AST_OPERATORS[type(connective)], *values)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return _tree(operand, words)
        case ast.UnaryOp(op=sign, operand=operand):
            return call("!" if isinstance(sign, ast.Not) else "negative", operand)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return call("c", *items)
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords) if name[0] == "f":
            named = tuple((str(words[str(k.arg)]), _tree(k.value, words)) for k in keywords)
            return Call(str(words[name]), call("c", *arguments).arguments, named)
    raise SyntaxError
