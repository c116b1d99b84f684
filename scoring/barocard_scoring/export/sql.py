"""A card as one SQL `SELECT`. SQLGlot writes it in each dialect."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import batched
from typing import Any

from sqlglot import exp
from sqlglot.dialects import DIALECTS
from sqlglot.errors import ErrorLevel, SqlglotError

from barocard_scoring.errors import ModelError
from barocard_scoring.export.expressions import NOT_A_NUMBER, SEPARATOR, Node, Program, Value
from barocard_scoring.export.translation import (
    FLAG_OUTPUT,
    TEXT_OUTPUTS,
    describe_source,
    translate_card,
)
from barocard_scoring.models.card import Card

DIALECT_NAMES = tuple(name.lower() for name in DIALECTS)

# These drop the intermediate columns with `* EXCEPT`. The others keep them in lateral joins.
_STAR_EXCEPT_DIALECTS = {"bigquery", "clickhouse", "databricks", "duckdb", "snowflake", "spark"}
# These replace ${name} anywhere in a query, before they parse it.
_SUBSTITUTING_DIALECTS = {"databricks", "hive", "spark", "spark2"}
_SPARK_DIALECTS = {"databricks", "spark"}
_SPARK_ADVICE = (
    "Set spark.sql.codegen.hugeMethodLimit to 8000, or this may be several times slower."
)
_CROSS_APPLY_DIALECTS = {"fabric", "tsql"}
# These would substitute each variable into all its uses, so that the work would grow exponentially.
_INLINING_DIALECTS = {"postgres", "sqlite"}
# These have `typeof`, so a numeric column need not be converted to text and back. A 32-bit float
# still is, since its 0.7 would otherwise be below a cut at 0.7.
_TYPEOF_DIALECTS = {"databricks", "duckdb", "spark"}
_EXACT_TYPES = ("double", "bigint", "integer", "int", "smallint", "tinyint")
_NUMBER_PATTERN = "^[+-]?([0-9]{1,30}([.][0-9]*)?|[.][0-9]+)([eE][+-]?[01]?[0-9]{1,2})?$"
_MAX_PLAIN_INTEGER = 100_000  # A sum of such literals cannot overflow a 32-bit integer.
_SOURCE, _RESULT = "barocard_source", "barocard_result"

_BINARY_CLASSES: dict[str, type[exp.Binary]] = {
    "+": exp.Add,
    "-": exp.Sub,
    "*": exp.Mul,
    "/": exp.Div,
    "<": exp.LT,
    "<=": exp.LTE,
    ">": exp.GT,
    ">=": exp.GTE,
    "==": exp.EQ,
    "!=": exp.NEQ,
    "and": exp.And,
    "or": exp.Or,
}
_FUNCTION_CLASSES: dict[str, Callable[..., exp.Expr]] = {
    "ln": exp.Ln,
    "sqrt": exp.Sqrt,
    "abs": exp.Abs,
    "exp": exp.Exp,
    "not": exp.Not,
}


def write_sql(card: Card, dialect: str, table: str) -> str:
    """Return a query that adds the card's predictions to the columns of `table`.

    Parameters
    ----------
    card : Card
        The card.
    dialect : str
        One of `DIALECT_NAMES`.
    table : str
        The name of a table or view, as `dialect` writes it.

    Raises
    ------
    ModelError
        If `dialect` or `table` is invalid, or the dialect cannot express the card.
    """
    if dialect not in DIALECT_NAMES:
        raise ModelError(f"`dialect` must be one of {', '.join(DIALECT_NAMES)}, got {dialect!r}")
    try:
        source = exp.to_table(table, dialect=dialect).as_(_SOURCE)
    except SqlglotError, ValueError:
        raise ModelError(f"`table` must be a table's name, got {table!r}") from None

    program = translate_card(card)
    for name in (*card.columns, *program.outputs):
        if "${" in name and dialect in _SUBSTITUTING_DIALECTS:
            raise ModelError(
                f"{dialect} would substitute a variable in the name {name!r}: rename it"
            )
    input_names = {name.casefold() for name in card.columns}
    aliases = [
        f"predicted_{name}" if name.casefold() in input_names else name for name in program.outputs
    ]
    query = _QueryBuilder(program, dialect).build(source, aliases)
    try:
        text = query.sql(
            dialect, pretty=True, unsupported_level=ErrorLevel.RAISE, max_text_width=100, copy=False
        )
    except SqlglotError as error:
        raise ModelError(f"the dialect {dialect} cannot express this card: {error}") from None

    lines = [*describe_source(card), *([_SPARK_ADVICE] if dialect in _SPARK_DIALECTS else [])]
    # In Spark, a backslash at the end of a comment would continue it.
    header = "".join(f"-- {line}\n".replace("\\\n", "\\ \n") for line in lines)
    return f"{header.replace('${', '$ {')}{text}\n"


class _QueryBuilder:
    """Writes the definitions in steps, each of which reads only the steps before it."""

    def __init__(self, program: Program, dialect: str) -> None:
        self._program = program
        self._dialect = dialect
        self._has_star_except = dialect in _STAR_EXCEPT_DIALECTS

    def build(self, source: exp.Expr, aliases: Sequence[str]) -> exp.Select:
        """Return the query over `source`, with `aliases` as the names of the outputs."""
        outputs = [
            exp.cast(self._convert(value), _get_output_type(name), copy=False)
            for name, value in self._program.outputs.items()
        ]
        if self._has_star_except:
            variables = list(map(_get_variable, range(len(self._program.definitions))))
            star = exp.Star(except_=variables or None)
            return self._select_from_steps([star, *_apply_aliases(outputs, aliases)], source)

        source_columns = exp.Column(this=exp.Star(), table=exp.to_identifier(_SOURCE))
        if self._dialect == "sqlite":  # Its only lateral join is that of a table-valued function.
            row = _call("json_array", _call("json_array", *outputs))
            joined = _call("json_each", self._select_from_steps([row]).subquery(copy=False))
            fields = [
                _call("json_extract", exp.column("value", _RESULT), _text(f"$[{index}]"))
                for index in range(len(outputs))
            ]
            query = exp.select(source_columns, *_apply_aliases(fields, aliases)).from_(source)
            return query.join(exp.Table(this=joined).as_(_RESULT), join_type="cross", copy=False)

        query = exp.select(source_columns, *_apply_aliases(outputs, aliases)).from_(source)
        for name, step in self._build_steps().items():
            alias = exp.TableAlias(this=exp.to_identifier(name))
            if self._dialect in _CROSS_APPLY_DIALECTS:
                join = exp.Join(
                    this=exp.Lateral(this=step.subquery(), alias=alias, cross_apply=True)
                )
            else:
                join = exp.Join(this=exp.Lateral(this=step.subquery(), alias=alias), kind="CROSS")
            query.join(join, copy=False)
        return query

    def _select_from_steps(
        self, columns: Sequence[exp.Expr], source: exp.Expr | None = None
    ) -> exp.Select:
        """Chain the steps as common table expressions, each with the columns of the one before."""
        query = exp.Select(expressions=list(columns))
        for name, step in self._build_steps().items():
            if source:
                step.set("expressions", [exp.Star(), *step.expressions])
                step.from_(source, copy=False)
            query.with_(name, step, copy=False)
            source = exp.table_(name)
        return query.from_(source, copy=False) if source else query

    def _build_steps(self) -> dict[str, exp.Select]:
        """Return a `SELECT` without a source for each group of definitions, by name."""
        steps = {}
        for depth, indices in enumerate(self._group_by_depth(), 1):
            definitions = [self._convert(self._program.definitions[index]) for index in indices]
            columns = [
                exp.cast(definition, "double", copy=False).as_(
                    _get_variable(index).name, copy=False
                )
                for index, definition in zip(indices, definitions, strict=True)
            ]
            step = exp.Select(expressions=columns)
            is_fenced = self._dialect in _INLINING_DIALECTS
            steps[f"barocard_step_{depth}"] = step.offset(0, copy=False) if is_fenced else step
        return steps

    def _group_by_depth(self) -> list[list[int]]:
        """Return the indices of the definitions, in groups that read only earlier groups."""
        depths: list[int] = []
        for definition in self._program.definitions:
            depths.append(
                1 + max((depths[index] for index in definition.iter_variables()), default=-1)
            )
        return [
            [index for index, depth in enumerate(depths) if depth == group_depth]
            for group_depth in range(max(depths, default=-1) + 1)
        ]

    def _convert(self, value: Value) -> exp.Expr:
        if not isinstance(value, Node):
            return _convert_constant(value)
        if value.operator == "variable":
            return _get_variable(value.variable_index)
        if value.operator in ("read_number", "read_text"):
            table = None if self._has_star_except else exp.to_identifier(_SOURCE)
            column = exp.Column(
                this=exp.to_identifier(str(value.operands[0]), quoted=True), table=table
            )
            if value.operator == "read_number":
                return self._read_number(column)
            return exp.Coalesce(this=exp.cast(column, "text"), expressions=[_text("")])
        return _apply_operator(value.operator, list(map(self._convert, value.operands)))

    def _read_number(self, column: exp.Column) -> exp.Expr:
        """Return a finite number from a column of any type, or else `NOT_A_NUMBER`."""
        text = exp.Trim(this=exp.cast(column, "text"))
        number, limit = exp.cast(column, "double"), _convert_constant(NOT_A_NUMBER)
        is_finite = exp.Abs(this=number.copy()) < limit
        case = exp.Case(default=limit)
        if self._dialect == "sqlite":  # It casts any text, but equals only one that is a number.
            return case.when(exp.cast(column, "double").eq(column).and_(is_finite), number)
        if self._dialect in _TYPEOF_DIALECTS:
            is_exact = exp.Lower(this=exp.Typeof(this=column.copy())).isin(*_EXACT_TYPES)
            case = case.when(is_exact, exp.Case(default=limit.copy()).when(is_finite, number))
        is_number = exp.RegexpLike(this=text, expression=_text(_NUMBER_PATTERN))
        return case.when(is_number, exp.cast(text, "double"))


def _apply_operator(operator: str, operands: list[exp.Expr]) -> exp.Expr:
    first, *others = operands
    if operator in _BINARY_CLASSES:
        return _reduce_binary(_BINARY_CLASSES[operator], operands)
    if operator in _FUNCTION_CLASSES:
        return _FUNCTION_CLASSES[operator](
            this=_parenthesize(first) if operator == "not" else first
        )

    match operator:
        case "floor":  # In Spark, the result is an integer.
            return exp.cast(exp.Floor(this=first), "double", copy=False)
        case "^":
            return exp.Pow(this=exp.cast(first, "double", copy=False), expression=others[0])
        case "log10":
            return _call("log10", first)
        case "min" | "max":
            function = exp.Least if operator == "min" else exp.Greatest
            return function(this=first, expressions=others, ignore_nulls=True)
        case "case":
            *branches, default = operands
            conditions = [
                exp.If(this=test, true=value) for test, value in batched(branches, 2, strict=True)
            ]
            return exp.Case(
                ifs=conditions, default=None if isinstance(default, exp.Null) else default
            )
        case "choose":
            conditions = [
                exp.If(this=exp.Literal.number(index), true=value)
                for index, value in enumerate(others[:-1])
            ]
            return exp.Case(this=first, ifs=conditions, default=others[-1])
        case "among":
            return exp.In(this=first, expressions=others)
        case "normalize":
            return exp.Lower(this=exp.Trim(this=first))
    assert operator == "join"
    start = exp.Literal.number(len(SEPARATOR) + 1)
    return exp.Substring(this=_reduce_binary(exp.DPipe, operands), start=start)


def _reduce_binary(node_class: type[exp.Binary], operands: list[exp.Expr]) -> exp.Expr:
    """Apply an operator from left to right. The parentheses keep the order of float operations."""
    first, *others = operands
    is_chain = type(first) is node_class
    return reduce(
        lambda left, right: node_class(this=left, expression=_parenthesize(right)),
        others,
        first if is_chain else _parenthesize(first),
    )


def _parenthesize(expression: exp.Expr) -> exp.Expr:
    return (
        exp.Paren(this=expression) if isinstance(expression, exp.Binary | exp.Not) else expression
    )


def _convert_constant(value: float | str | None) -> exp.Expr:
    if value is None or isinstance(value, bool):
        return exp.convert(value)
    if isinstance(value, str):  # Spark would substitute a variable for ${name} in a literal.
        first, *others = value.split("${")
        pieces = [first, *(piece for other in others for piece in ("$", "{" + other))]
        return _parenthesize(_reduce_binary(exp.DPipe, list(map(_text, pieces))))
    if float(value).is_integer() and abs(value) <= _MAX_PLAIN_INTEGER:
        return exp.Literal.number(int(value))
    text = repr(float(value))  # With an exponent, a literal is a float and not a decimal.
    return exp.Literal(this=text if "e" in text else f"{text}e0", is_string=False)


def _get_output_type(name: str) -> str:
    return "boolean" if name == FLAG_OUTPUT else "text" if name in TEXT_OUTPUTS else "double"


def _get_variable(index: int) -> exp.Column:
    return exp.column(f"barocard_{index + 1}")


def _apply_aliases(columns: Sequence[exp.Expr], aliases: Sequence[str]) -> list[exp.Expr]:
    return [
        exp.Alias(this=column, alias=exp.to_identifier(alias, quoted=True))
        for column, alias in zip(columns, aliases, strict=True)
    ]


def _call(function: str, *arguments: Any) -> exp.Expr:
    return exp.Anonymous(this=function, expressions=list(arguments))


def _text(text: str) -> exp.Expr:
    return exp.Literal.string(text)
