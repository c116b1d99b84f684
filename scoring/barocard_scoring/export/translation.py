"""A card as a `Program` whose outputs are the columns of `predict`."""

from collections.abc import Iterator
from math import isnan

from barocard_scoring.errors import ModelError
from barocard_scoring.export.expressions import (
    Condition,
    Node,
    Program,
    Value,
    all_of,
    apply,
    choose,
    clip,
    combine,
    equals,
    join_messages,
    look_up,
    negate,
    select,
    select_message,
)
from barocard_scoring.export.inputs import InputTranslator
from barocard_scoring.export.totals import UNBOUNDED, TotalTranslator
from barocard_scoring.models.base import Model
from barocard_scoring.models.calibration import MAX_EXPONENT, RiskCurve
from barocard_scoring.models.card import HIGHEST_ESTIMATE_NOTE, LOWEST_ESTIMATE_NOTE, Card
from barocard_scoring.models.descriptions import format_population_note
from barocard_scoring.models.risk import RiskSteps, RiskTable, build_band_steps
from barocard_scoring.schema.columns import resolve_bounds
from barocard_scoring.utils.terminal import escape_control_characters

MAX_DEFINITION_COUNT = 1500  # SQLite allows 2,000 columns.

# The type of each output that is not a number.
FLAG_OUTPUT = "flag"
TEXT_OUTPUTS = frozenset({"band", "notes", "model", "warnings", "error"})

_MAX_BOUNDED_TOTAL = 1e20


def require_card(model: Model) -> Card:
    """Return `model`, or raise `ModelError` if it is not a card."""
    if not isinstance(model, Card):
        raise ModelError("an image model cannot be exported: its points come from a neural network")
    return model


def describe_source(card: Card) -> list[str]:
    """Return the lines that identify an export's card. None has a line break."""
    lines = [
        card.title,
        f"Model: {card.label or 'unnamed'}",
        f"SHA-256: {card.checksum}",
        card.notice,
    ]
    return [escape_control_characters(" ".join(line.split())) for line in lines]


def translate_card(card: Card) -> Program:
    """Return the program that scores one row, or raise `ModelError` if it would be too large."""
    program = _CardTranslator(card).translate()
    if len(program.definitions) > MAX_DEFINITION_COUNT:
        raise ModelError(
            f"this card needs {len(program.definitions):,} intermediate columns, and an export may "
            f"have at most {MAX_DEFINITION_COUNT:,}"
        )
    return program


def _when(condition: Condition, value: Value) -> Value:
    """Return `value` where `condition` holds, and null elsewhere."""
    return None if value is None else select([(condition, value)], None)


def _is_bounded(number: Node) -> Condition:
    return abs(number) < _MAX_BOUNDED_TOTAL


class _CardTranslator:
    """Translates `Model.compute_scores` and `Card.compute_outputs`."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._program = Program()
        self._inputs = InputTranslator(self._program, card)
        self._totals = totals = TotalTranslator(self._program, card.scorer, self._inputs.values)
        self._estimate, self._min_total, self._max_total = (
            self._program.define(total / card.scorer.scale)
            for total in (totals.total, totals.min_total, totals.max_total)
        )

    def translate(self) -> Program:
        is_accepted = negate(self._inputs.is_rejected)
        outputs = {name: _when(is_accepted, value) for name, value in self._iter_results()}
        outputs["model"] = self._card.label
        outputs["warnings"] = _when(is_accepted, self._inputs.warnings)
        outputs["error"] = self._inputs.error
        self._program.outputs = outputs
        return self._program

    def _iter_results(self) -> Iterator[tuple[str, Value]]:
        card, totals = self._card, self._totals
        probability = self._compute_risk(card.risk_index)
        yield "estimate", _when(totals.has_estimate, self._estimate)
        yield from zip(("low", "high"), self._compute_interval(), strict=True)
        for name, total in (("range_low", self._min_total), ("range_high", self._max_total)):
            yield name, _when(all_of([totals.has_range, _is_bounded(total)]), total)
        yield FLAG_OUTPUT, self._compute_flag()
        yield "probability", probability

        if card.format >= 3 and card.has_probability:
            names = "probability_low", "probability_high"
            for name, risk in zip(names, self._compute_risk_range(), strict=True):
                yield name, _when(totals.has_range, risk)
        if card.bands:
            yield "band", self._find_band()
        for index, label in enumerate(card.risk_labels):
            yield f"risk_{label}", self._compute_risk(index)
        for feature in card.features:
            if feature.formula:
                value = self._inputs.values[feature.name]
                yield f"derived_{feature.name}", _when(value.is_known, value.number)

        yield "baseline", float(card.baseline)
        for name, points in totals.sum_points_by_name().items():
            yield f"points_{name}", points
        if card.has_limit_notes or card.population:
            yield "notes", self._build_notes()

    def _compute_interval(self) -> list[Value]:
        """Add in whole units of the last decimal place, which gives the rounded bounds exactly."""
        card, interval = self._card, self._card.interval
        if interval is None:
            return [None, None]
        scale = float(10 ** max(card.scorer.decimal_places, interval.decimal_places))
        ends = [
            (self._totals.min_total, self._min_total, interval.low),
            (self._totals.max_total, self._max_total, interval.high),
        ]
        bounds = []
        for side, (scaled_total, total, offsets) in enumerate(ends):
            offset = look_up(total, interval.cuts, [float(round(item * scale)) for item in offsets])
            scaled = scaled_total * (scale / card.scorer.scale) + offset
            if card.row_widenings is not None:
                scaled += self._totals.sum_over_rows(
                    (card.row_widenings[side] * scale).round().tolist()
                )
            bound = self._program.define(clip(scaled / scale, *resolve_bounds(interval.limits)))
            bounds.append(_when(_is_bounded(bound), bound))
        return bounds

    def _compute_flag(self) -> Value:
        flag, decision = self._card.flag, self._card.decision
        if flag is None or decision is None:
            return None
        is_raised = [
            apply(decision.comparator, total, decision.cutoff)
            for total in (self._min_total, self._max_total)
        ]
        is_negative = flag.otherwise == "negative" and all_of(map(negate, is_raised))
        return select([(all_of(is_raised), True), (is_negative, False)], None)

    def _compute_risk(self, risk_index: int) -> Value:
        function = self._card.risk_function
        if function is None:
            return None
        if isinstance(function, RiskCurve):
            return _when(self._totals.has_estimate, _evaluate_curve(function, self._estimate))
        risks = [None if isnan(risk) else risk for risk in function.risks[risk_index].tolist()]
        return _when(
            self._totals.has_estimate, look_up(self._estimate, function.edges.tolist(), risks)
        )

    def _compute_risk_range(self) -> list[Value]:
        function = self._card.risk_function
        if isinstance(function, RiskCurve):
            ends: list[Value] = [
                _evaluate_curve(function, total) for total in (self._min_total, self._max_total)
            ]
            return ends if function.slope >= 0 else ends[::-1]

        assert function
        lowest, highest = self._find_steps(function)
        risks = function.risks[self._card.risk_index].tolist()
        has_risk = lowest > 0.0 if isnan(risks[0]) else True
        extremes = []
        for operator, neutral_risk in (("min", 1.0), ("max", 0.0)):
            candidates = [
                select([(all_of([lowest <= step, highest >= step]), risk)], neutral_risk)
                for step, risk in enumerate(risks)
                if not isnan(risk)
            ]
            extremes.append(_when(has_risk, combine(operator, candidates)))
        return extremes

    def _find_steps(self, steps: RiskSteps) -> list[Node]:
        """Return the index of the step of the lowest total, and that of the highest."""
        edges, indices = steps.edges.tolist(), list(map(float, range(len(steps.edges) + 1)))
        totals = self._min_total, self._max_total
        return [self._program.define(look_up(total, edges, indices)) for total in totals]

    def _find_band(self) -> Value:
        lowest, highest = self._find_steps(build_band_steps(self._card.bands))
        return _when(
            equals(lowest, highest), choose(lowest, [band.name for band in self._card.bands])
        )

    def _build_notes(self) -> Value:
        card, estimate = self._card, self._estimate
        notes: list[tuple[Condition, str]] = []
        if card.has_limit_notes:
            low, high = (min(max(end, -UNBOUNDED), UNBOUNDED) for end in card.scorer.known_range)
            notes.append((estimate <= low, LOWEST_ESTIMATE_NOTE))
            notes.append((all_of([estimate > low, estimate >= high]), HIGHEST_ESTIMATE_NOTE))
        if card.population and card.has_probability:
            has_risk = not isinstance(card.risk, RiskTable) or estimate >= card.risk.table[0][0]
            notes.append((has_risk, format_population_note(card.population)))
        return _when(
            self._totals.has_estimate, join_messages([select_message(*note) for note in notes])
        )


def _evaluate_curve(curve: RiskCurve, total: Node) -> Node:
    log_odds_against = clip(-curve.intercept - total * curve.slope, -MAX_EXPONENT, MAX_EXPONENT)
    return apply("/", 1.0, apply("exp", log_odds_against) + 1.0)
