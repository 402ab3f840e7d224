"""The few shapes of PromQL that an objective can be read from. Any other part of a query is refused by name."""

import re
from decimal import Decimal
from typing import NamedTuple

import promql_parser as ast

from intent.errors import InputError, quoted

MAX_QUERY_CHARS = 4000
MAX_QUERY_SIGNS = 100  # brackets and operators, which bound its nesting

_DOTTED_NAME = re.compile(r"[a-z_]\w*(\.\w+)+", re.I | re.A)  # as OpenTelemetry and Graphite name a metric
_TEMPLATED_RANGE = re.compile(r"\[\s*(\{\{[^]]*\}\}|\$[^]]*)\s*\]")  # which Sloth or Grafana fills in
_SIGN = re.compile(r"[-+*/%^(<>]|[=!]=|\b(?:or|and|unless|atan2)\b", re.I)
_RATES = ("rate", "irate", "increase")


class LabelMatcher(NamedTuple):
    label: str
    op: str
    value: str

    def __str__(self) -> str:
        return f'{self.label}{self.op}"{self.value}"'


class Selector(NamedTuple):
    name: str
    filters: frozenset[LabelMatcher]
    over: str = ""  # what turns a counter into a number, such as `rate 5m`


class CountQuery(NamedTuple):
    """A number of requests: the sum of some series, less that of others."""

    added: tuple[Selector, ...]
    subtracted: tuple[Selector, ...] = ()


class Ratio(NamedTuple):
    part: CountQuery
    total: CountQuery
    is_inverted: bool = False  # 1 - part / total


def measure(query: str) -> tuple[Selector, Decimal]:
    """One series, and the constant by which the query multiplies it."""
    return _measure(_parse(query))


def count(query: str) -> CountQuery:
    return _count(_parse(query))


def ratio(query: str) -> Ratio:
    return _ratio(_parse(query))


def _parse(query: str) -> ast.Expr:
    if len(query) > MAX_QUERY_CHARS or len(_SIGN.findall(query)) > MAX_QUERY_SIGNS:
        raise InputError("the query is too long, or has too many operators; write the intent yourself")
    try:
        return ast.parse(f'{{"{query}"}}' if _DOTTED_NAME.fullmatch(query) else _TEMPLATED_RANGE.sub("[5m]", query))
    except ValueError as error:
        raise InputError(
            f"the query {quoted(query)} is not PromQL: {quoted(error)}; write the intent yourself"
        ) from None


def _measure(expr: ast.Expr) -> tuple[Selector, Decimal]:
    match _bare(expr):
        case ast.BinaryExpr(op=op, lhs=left, rhs=right) if str(op) in ("*", "/") and (constant := _constant(right)):
            series, factor = _measure(left)
            return series, factor * constant if str(op) == "*" else factor / constant
        case ast.BinaryExpr(op=op, lhs=left, rhs=right) if str(op) == "*" and (constant := _constant(left)):
            series, factor = _measure(right)
            return series, factor * constant
        case ast.AggregateExpr() | ast.Call():
            raise InputError(
                f"the query {quoted(expr)} is a statistic already, or another function of the latencies;"
                " state the objective directly, like ttft p95 <= 800ms"
            )
    return _series(expr), Decimal(1)


def _ratio(expr: ast.Expr) -> Ratio:
    match _bare(expr):
        case ast.BinaryExpr(op=op, lhs=left, rhs=right) if str(op) == "-" and _constant(left) == 1:
            inner = _ratio(right)
            return inner._replace(is_inverted=not inner.is_inverted)
        case ast.BinaryExpr(op=op, lhs=left, rhs=right) if str(op) == "/":
            return Ratio(_count(left), _count(right))
    raise InputError(f"{quoted(expr)} is not one count divided by another; give the SLI a good and a total query")


def _count(expr: ast.Expr) -> CountQuery:
    match _bare(expr):
        case ast.AggregateExpr(op=op, expr=inner, modifier=by) if str(op) == "sum" and _keeps_all_together(by):
            return _count(inner)
        case ast.Call(func=function, args=[ast.MatrixSelector() as window]) if function.name in _RATES:
            over = f"{function.name} {ast.display_duration(window.range)}"
            return CountQuery((_series(window.vector_selector)._replace(over=over),))
        case ast.BinaryExpr(op=op, lhs=left, rhs=right) if str(op) == "or" and str(_bare(right)) == "vector(0)":
            return _count(left)
        case ast.BinaryExpr(op=op, lhs=left, rhs=right) if str(op) in ("+", "-"):
            first, second = _count(left), _count(right)
            added, subtracted = second if str(op) == "+" else reversed(second)
            return CountQuery(first.added + added, first.subtracted + subtracted)
    return CountQuery((_series(expr),))


def _series(expr: ast.Expr) -> Selector:
    selector = _bare(expr)
    if isinstance(selector, ast.VectorSelector) and not (
        selector.offset or selector.at or selector.matchers.or_matchers
    ):
        filters = {LabelMatcher(each.name, _op(each), each.value) for each in selector.matchers.matchers}
        named = next((each for each in filters if each[:2] == ("__name__", "=")), None)
        if name := selector.name or (named and named.value):
            return Selector(name, frozenset(each for each in filters if each != named))
    raise InputError(f"{quoted(selector)} in the query is not understood; simplify it, or write the intent yourself")


def _op(matcher: ast.Matcher) -> str:
    ops = {"=": ast.MatchOp.Equal, "!=": ast.MatchOp.NotEqual, "=~": ast.MatchOp.Re, "!~": ast.MatchOp.NotRe}
    return next(sign for sign, op in ops.items() if matcher.op == op)


def _keeps_all_together(modifier: ast.AggModifier | None) -> bool:
    """A sum by any other label would be one objective for each of its values."""
    return modifier is None or modifier.type != ast.AggModifierType.By or set(modifier.labels) <= {"le"}


def _constant(expr: ast.Expr) -> Decimal | None:
    """The expression's value, if it is a positive number of a sane size."""
    number = _bare(expr)
    return Decimal(repr(number.val)) if isinstance(number, ast.NumberLiteral) and 1e-12 <= number.val <= 1e12 else None


def _bare(expr: ast.Expr) -> ast.Expr:
    while isinstance(expr, ast.ParenExpr):
        expr = expr.expr
    return expr
