"""The expressions that read, derive and validate a card's features, as `FeatureValidator` does."""

from collections.abc import Mapping, Sequence
from math import isfinite, isnan, log
from typing import NamedTuple

from barocard_scoring.export.expressions import (
    NOT_A_NUMBER,
    SEPARATOR,
    Condition,
    Message,
    Node,
    Program,
    all_of,
    any_of,
    apply,
    choose,
    equals,
    join_messages,
    look_up,
    negate,
    select,
    select_message,
)
from barocard_scoring.models.card import Card
from barocard_scoring.schema import formulas
from barocard_scoring.schema.columns import Feature, sort_derived_columns
from barocard_scoring.schema.parsing import NA_TOKENS, parse_level_cell
from barocard_scoring.schema.validation import (
    IssueInterval,
    ValidationIssue,
    describe_broken_check,
    describe_undefined_formula,
)
from barocard_scoring.utils.name_matching import normalize_level
from barocard_scoring.utils.number_text import parse_number

_KNOWN, _UNKNOWN, _INVALID = 0.0, 1.0, 2.0
_UNKNOWN_LEVEL, _INVALID_LEVEL = -1.0, -2.0
_BOOLEAN_SPELLINGS = {"1": "true", "0": "false"}
_MIN_WHOLE_FLOAT = 9e15  # From here on, a float has no fraction.
_MAX_LOG_MAGNITUDE = 2 * log(formulas.MAX_MAGNITUDE)


class FeatureValue(NamedTuple):
    """A feature in one row. `number` is its encoded value, and meaningless unless it is known."""

    number: Node
    is_unknown: Condition
    is_invalid: Condition

    @property
    def is_known(self) -> Condition:
        """Whether the value is a finite number or a level."""
        return negate(any_of([self.is_unknown, self.is_invalid]))


class _IssueCode(NamedTuple):
    """A feature's issue in one row, as an index into `issues`: None, the warnings, the errors."""

    index_variable: Node
    issues: Sequence[ValidationIssue | None]

    def select_message(self, *, is_error: bool) -> Message:
        """Return the row's error, or its warning. An accepted row with an issue has a warning."""
        texts = [
            SEPARATOR + issue.message if issue and issue.is_error == is_error else ""
            for issue in self.issues
        ]
        first_index = next((index for index, text in enumerate(texts) if text), None)
        condition = first_index is not None and self.index_variable >= first_index
        return Message(condition, choose(self.index_variable, texts))


class InputTranslator:
    """Adds the definitions of a card's features to `program`.

    Attributes
    ----------
    values : dict of str to FeatureValue
        Each feature, by name.
    is_rejected : Condition
        Whether the row has an error.
    error, warnings : Value
        The row's messages, or null.
    """

    def __init__(self, program: Program, card: Card) -> None:
        self._program = program
        self.values = {
            feature.name: self._read_level(feature)
            if feature.levels
            else self._read_number(feature)
            for feature in card.input_features
        }
        rule_issues = [self._derive(feature) for feature in sort_derived_columns(card.features)]
        rule_issues += [self._apply_check(formulas.Check(text)) for text in card.checks]

        codes = [
            self._find_issue(self.values[feature.name], intervals)
            for feature, intervals in zip(card.features, card.validator.intervals, strict=True)
        ]
        errors = [code.select_message(is_error=True) for code in codes]
        errors += [select_message(condition, issue.message) for condition, issue in rule_issues]
        self.is_rejected = program.define_condition(any_of(error.condition for error in errors))
        self.error = join_messages(errors)
        self.warnings = join_messages([code.select_message(is_error=False) for code in codes])

    def _read_number(self, feature: Feature) -> FeatureValue:
        number = self._program.define(apply("read_number", feature.name))
        codes = {code: parse_number(code) for code in feature.unknown_codes}
        tokens = {*NA_TOKENS, *(code.lower() for code, value in codes.items() if value is None)}
        is_token = apply(
            "among", apply("normalize", apply("read_text", feature.name)), *sorted(tokens)
        )
        is_code = any_of(equals(number, value) for value in codes.values() if value is not None)
        branches = [(is_code, _UNKNOWN), (number < NOT_A_NUMBER, _KNOWN), (is_token, _UNKNOWN)]
        status = self._program.define(select(branches, _INVALID))
        return FeatureValue(number, equals(status, _UNKNOWN), equals(status, _INVALID))

    def _read_level(self, feature: Feature) -> FeatureValue:
        text = apply("read_text", feature.name)
        branches = [
            (apply("among", text, level), float(index))
            for index, level in enumerate(feature.levels)
        ]
        for index, spellings in _list_spellings(feature).items():
            branches.append((apply("among", apply("normalize", text), *spellings), index))
        index_variable = self._program.define(select(branches, _INVALID_LEVEL))
        is_unknown, is_invalid = (
            equals(index_variable, code) for code in (_UNKNOWN_LEVEL, _INVALID_LEVEL)
        )
        return FeatureValue(index_variable, is_unknown, is_invalid)

    def _derive(self, feature: Feature) -> tuple[Condition, ValidationIssue]:
        assert feature.parsed_formula
        translator = _FormulaTranslator(self._program, self.values)
        number = translator.translate_rounded(feature.parsed_formula.expression)
        has_inputs = all_of(self.values[name].is_known for name in feature.input_names)
        is_undefined = self._program.define_condition(all_of([has_inputs, translator.is_undefined]))
        is_unknown = self._program.define_condition(any_of([negate(has_inputs), is_undefined]))
        self.values[feature.name] = FeatureValue(number, is_unknown, False)
        return is_undefined, describe_undefined_formula(feature)

    def _apply_check(self, check: formulas.Check) -> tuple[Condition, ValidationIssue]:
        translator = _FormulaTranslator(self._program, self.values)
        holds = all_of(
            apply(operator, translator.translate_rounded(left), translator.translate_rounded(right))
            for operator, left, right in check.comparisons
        )
        has_inputs = all_of(self.values[name].is_known for name in check.names)
        is_broken = all_of([has_inputs, any_of([translator.is_undefined, negate(holds)])])
        return self._program.define_condition(is_broken), describe_broken_check(check)

    def _find_issue(self, value: FeatureValue, intervals: Sequence[IssueInterval]) -> _IssueCode:
        _absent, *finite, invalid, unknown = intervals
        distinct = dict.fromkeys(interval.issue for interval in intervals[1:] if interval.issue)
        issues = [None, *sorted(distinct, key=lambda issue: issue.is_error)]
        codes = [float(issues.index(interval.issue)) for interval in finite]
        # An interval that is empty has the start of the next one, which then takes precedence.
        finite_code = look_up(value.number, [interval.start for interval in finite[1:]], codes)
        branches = [
            (value.is_unknown, float(issues.index(unknown.issue))),
            (value.is_invalid, float(issues.index(invalid.issue))),
        ]
        return _IssueCode(self._program.define(select(branches, finite_code)), issues)


class _FormulaTranslator:
    """Translates formulas. An operation that has no result gets a valid operand instead."""

    def __init__(self, program: Program, values: Mapping[str, FeatureValue]) -> None:
        self._define = program.define
        self._values = values
        self._failures: list[Condition] = []
        self._variables: dict[str, Node] = {}

    @property
    def is_undefined(self) -> Condition:
        """Whether any operation so far had no result."""
        return any_of(self._failures)

    def translate_rounded(self, expression: formulas.Expression) -> Node:
        """Return a variable with the result of `Formula.evaluate`."""
        scaled = apply("*", self._translate(expression), formulas.RESULT_SCALE)
        return self._define(_floor(self._define(scaled + 0.5)) / formulas.RESULT_SCALE)

    def _translate(self, expression: formulas.Expression) -> Node | float:
        if not any(formulas.iter_variables(expression)):
            constant = float(formulas.evaluate_expression(expression, {}))
            self._failures.append(not isfinite(constant))
            return constant if isfinite(constant) else 0.0
        if isinstance(expression, formulas.Variable):
            if expression.name not in self._variables:
                self._variables[expression.name] = self._bound(self._values[expression.name].number)
            return self._variables[expression.name]

        assert isinstance(expression, formulas.Operation)
        operator = expression.operator
        match operator, list(map(self._translate, expression.operands)):
            case "*", [left, right]:
                return self._bound(apply("*", left, right))
            case "/", [left, right]:
                divisor = (
                    right if isinstance(right, float) and right else self._require("!=", right)
                )
                return self._bound(apply("/", left, divisor))
            case "^", [base, exponent]:
                return self._bound(self._raise_to_power(base, exponent))
            case "ln" | "log10", [operand]:
                return apply(operator, self._require(">", operand))
            case "sqrt", [operand]:
                return apply(operator, self._require(">=", operand))
            case _, operands:
                return apply(operator, *operands)

    def _require(self, comparator: str, operand: Node | float) -> Node:
        """Return `operand` where its comparison with 0 holds. Elsewhere, record a failure."""
        variable = self._define(operand)
        is_valid = apply(comparator, variable, 0.0)
        self._failures.append(negate(is_valid))
        return apply("case", is_valid, variable, 1.0)

    def _bound(self, number: Node) -> Node:
        """Keep the next operation from overflow and underflow, which stop a PostgreSQL query."""
        variable = self._define(number)
        is_too_large = abs(variable) > formulas.MAX_MAGNITUDE
        self._failures.append(is_too_large)
        is_too_small = abs(variable) < 1 / formulas.MAX_MAGNITUDE
        return apply("case", any_of([is_too_large, is_too_small]), 0.0, variable)

    def _raise_to_power(self, base: Node | float, exponent: Node | float) -> Node:
        if exponent == 2:
            return apply("^", base, exponent)
        base, exponent = self._define(base), self._define(exponent)
        is_zero = equals(base, 0.0)
        log_magnitude = self._define(exponent * apply("ln", apply("case", is_zero, 1.0, abs(base))))
        has_no_result = any_of(
            [
                all_of([is_zero, exponent <= 0.0]),
                all_of([base < 0.0, _floor(exponent) < exponent]),
                log_magnitude > _MAX_LOG_MAGNITUDE,
            ]
        )
        self._failures.append(has_no_result)
        is_skipped = any_of([has_no_result, log_magnitude < -_MAX_LOG_MAGNITUDE])
        power = apply("^", apply("case", is_skipped, 1.0, base), exponent)
        return apply("case", is_skipped, 0.0, power)


def _floor(variable: Node) -> Node:
    """Round down a number of any size. Spark's own floor is limited to 64-bit integers."""
    return apply("case", abs(variable) < _MIN_WHOLE_FLOAT, apply("floor", variable), variable)


def _list_spellings(feature: Feature) -> dict[float, list[str]]:
    """Return the lower-case texts that `predict` reads as each level's index, or as unknown."""
    candidates = set()
    for text in (*feature.levels, *feature.unknown_codes):
        key = normalize_level(text)
        candidates |= {text.lower(), key, f"{key}.0", _BOOLEAN_SPELLINGS.get(key, key)}

    # Two levels that differ only in case are matched only as they are spelled.
    keys = list(map(normalize_level, feature.levels))
    spellings = {_UNKNOWN_LEVEL: [""]}
    for text in sorted(candidates):
        index = parse_level_cell(feature, text)
        if isnan(index) or (isfinite(index) and keys.count(normalize_level(text)) == 1):
            spellings.setdefault(_UNKNOWN_LEVEL if isnan(index) else float(index), []).append(text)
    return spellings
