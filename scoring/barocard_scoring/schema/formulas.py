"""Arithmetic on features: the formulas of derived features, and the checks between fields.

The text is parsed by `ast` into a small expression tree, which NumPy evaluates. It is never run.
"""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator

MAX_LENGTH = 500
MAX_NODE_COUNT = 100
# Results are rounded, so that 81 / 1.8^2 is 25 and falls on the documented side of a cut at 25.
RESULT_SCALE = 1e9
# A larger input or product has no result, and one below the reciprocal is 0. An export can enforce
# these bounds before an operation overflows, which would stop a whole SQL query.
MAX_MAGNITUDE = 1e100

type Expression = float | Variable | Operation


class Variable(NamedTuple):
    """A named value in an expression."""

    name: str


class Operation(NamedTuple):
    """An operator or function, applied to its operands."""

    operator: str
    operands: tuple[Expression, ...]


class Comparison(NamedTuple):
    """One comparison of a check. `0 < a < b` has two."""

    operator: str
    left: Expression
    right: Expression


def _raise_to_power(base: NDArray[np.float64], exponent: NDArray[np.float64]) -> Any:
    """Like `np.power`, but NaN for a NaN operand and for 0^0."""
    is_undefined = np.isnan(base) | np.isnan(exponent) | ((base == 0) & (exponent == 0))
    return np.where(is_undefined, np.nan, np.power(base, exponent))


_BINARY_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}
_COMPARISON_OPERATORS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_UNARY_FUNCTIONS = ("ln", "log10", "sqrt", "abs")
_VARIADIC_FUNCTIONS = ("min", "max")
_IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": _raise_to_power,
    "ln": np.log,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
_VALID_CHARACTERS = re.compile(r"[\w .+\-*/^(),<>=!]+")
_VALID_SYNTAX = (
    "numbers, names of features, + - * / ^, parentheses, "
    f"and the functions {', '.join([*_UNARY_FUNCTIONS, *_VARIADIC_FUNCTIONS])}"
)


class Formula:
    """A parsed formula.

    Parameters
    ----------
    text : str
        The formula, such as 'weight / (height / 100)^2'.

    Attributes
    ----------
    expression : Expression
        Its tree.
    names : tuple of str
        The features that it reads, in order of appearance.

    Raises
    ------
    ValueError
        If `text` is not a valid formula.

    Examples
    --------
    >>> import numpy as np
    >>> formula = Formula("weight / height^2")
    >>> formula.evaluate({"weight": np.array([81, 81]), "height": np.array([1.8, 0])}).tolist()
    [25.0, nan]
    """

    def __init__(self, text: str) -> None:
        source, node = _parse_source(text)
        self.expression = _convert_node(node, source)
        self.names = _list_names(text, [self.expression])

    def evaluate(self, values: Mapping[str, NDArray[np.float64]]) -> NDArray[np.float64]:
        """Return the result for each record: NaN if an input or any step has no value."""
        return _evaluate_rounded(self.expression, values)


class Check:
    """A parsed condition between fields.

    Parameters
    ----------
    text : str
        A comparison of formulas, such as 'rvesv < rvedv'.

    Attributes
    ----------
    comparisons : list of Comparison
        All of them must hold.
    names : tuple of str
        The features that it reads, in order of appearance.

    Raises
    ------
    ValueError
        If `text` is not a valid check.
    """

    def __init__(self, text: str) -> None:
        source, node = _parse_source(text)
        operators = node.ops if isinstance(node, ast.Compare) else []
        symbols = [_COMPARISON_OPERATORS.get(type(operator), "") for operator in operators]
        if not isinstance(node, ast.Compare) or not all(symbols):
            valid_symbols = " ".join(_COMPARISON_OPERATORS.values())
            raise ValueError(f"the check {text!r} must be a comparison, with {valid_symbols}")

        sides = [_convert_node(side, source) for side in (node.left, *node.comparators)]
        self.text = text
        self.names = _list_names(text, sides)
        self.comparisons = [
            Comparison(symbol, *pair) for symbol, pair in zip(symbols, pairwise(sides), strict=True)
        ]

    def evaluate(self, values: Mapping[str, NDArray[np.float64]]) -> NDArray[np.bool_]:
        """Return whether each record passes. One with an unknown input does."""
        holds = np.True_
        for comparison in self.comparisons:
            left = _evaluate_rounded(comparison.left, values)
            right = _evaluate_rounded(comparison.right, values)
            is_defined = ~np.isnan(left) & ~np.isnan(right)
            holds = holds & is_defined & _IMPLEMENTATIONS[comparison.operator](left, right)
        is_known = np.isfinite([values[name] for name in self.names]).all(axis=0)
        return np.asarray(holds | ~is_known)


def _validate_formula(text: str) -> str:
    Formula(text)
    return text


def _validate_check(text: str) -> str:
    Check(text)
    return text


FormulaText = Annotated[str, AfterValidator(_validate_formula)]
CheckText = Annotated[str, AfterValidator(_validate_check)]


def iter_variables(expression: Expression) -> Iterator[Variable]:
    """Yield each occurrence of a variable in `expression`, from left to right."""
    if isinstance(expression, Variable):
        yield expression
    elif isinstance(expression, Operation):
        for operand in expression.operands:
            yield from iter_variables(operand)


def _parse_source(text: str) -> tuple[str, ast.expr]:
    """Return `text` in Python's syntax, and its syntax tree."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a formula may have at most {MAX_LENGTH} characters, got {len(text)}")

    source = " ".join(text.split()).replace("^", "**")  # Python's ^ binds less tightly than +.
    error = ValueError(f"{text!r} is not valid: a formula may have {_VALID_SYNTAX}")
    if not _VALID_CHARACTERS.fullmatch(source):
        raise error
    try:
        root = ast.parse(source, mode="eval").body
    except SyntaxError:
        raise error from None

    node_count = sum(isinstance(node, ast.expr) for node in ast.walk(root))
    if node_count > MAX_NODE_COUNT:
        raise ValueError(
            f"a formula may have at most {MAX_NODE_COUNT} operands and operators, got {node_count}"
        )
    return source, root


def _convert_node(node: ast.expr, source: str) -> Expression:
    segment = ast.get_source_segment(source, node) or ""
    match node:
        case ast.Name():
            return Variable(segment)  # `node.id` is normalized, which would change a micro sign.
        case ast.Constant(value=int() | float() as number) if type(number) is not bool:
            if abs(number) <= MAX_MAGNITUDE:
                return float(number)
        case ast.UnaryOp(op=ast.UAdd()):
            return _convert_node(node.operand, source)
        case ast.UnaryOp(op=ast.USub()):
            return Operation("-", (0.0, _convert_node(node.operand, source)))
        case ast.BinOp() if type(node.op) in _BINARY_OPERATORS:
            operands = _convert_node(node.left, source), _convert_node(node.right, source)
            return Operation(_BINARY_OPERATORS[type(node.op)], operands)
        case ast.Call(func=ast.Name(id=function), keywords=[]):
            arguments = tuple(_convert_node(argument, source) for argument in node.args)
            if function in _UNARY_FUNCTIONS and len(arguments) == 1:
                return Operation(function, arguments)
            if function in _VARIADIC_FUNCTIONS and len(arguments) > 1:
                return reduce(lambda left, right: Operation(function, (left, right)), arguments)
    raise ValueError(f"{segment!r} is not valid: a formula may have {_VALID_SYNTAX}")


def _list_names(text: str, expressions: list[Expression]) -> tuple[str, ...]:
    names = [variable.name for item in expressions for variable in iter_variables(item)]
    if not names:
        raise ValueError(f"{text!r} must name at least one feature")
    return tuple(dict.fromkeys(names))


def _evaluate_rounded(
    expression: Expression, values: Mapping[str, NDArray[np.float64]]
) -> NDArray[np.float64]:
    scaled = np.floor(evaluate_expression(expression, values) * RESULT_SCALE + 0.5)
    return np.asarray(scaled / RESULT_SCALE)


def evaluate_expression(
    expression: Expression, values: Mapping[str, NDArray[np.float64]]
) -> NDArray[np.float64]:
    """Return the unrounded result for each record, or NaN where it has none."""
    match expression:
        case Variable(name):
            result = values[name]
        case Operation(operator, operands):
            with np.errstate(all="ignore"):
                result = _IMPLEMENTATIONS[operator](
                    *(evaluate_expression(item, values) for item in operands)
                )
            if operator not in ("*", "/", "^"):
                return np.where(np.isfinite(result), result, np.nan)
        case _:
            result = np.array(expression)
    magnitude = np.abs(result)
    return np.where(
        magnitude <= MAX_MAGNITUDE, np.where(magnitude < 1 / MAX_MAGNITUDE, 0.0, result), np.nan
    )
