// Describes the rule behind each line of a result, with this patient's values.

import { formatNumber, formatQuantity, roundDerivedValue } from "./formats.js";
import { findFeature, getLabel, getTitle } from "./labels.js";

const DEFAULT_STEP = 0.01;

/** Get the values of a result by feature name: the record's, and the derived ones as shown. */
export function getShownValues(card, { prediction, record }) {
  const derived = Object.entries(prediction.derived ?? {}).map(([name, value]) => [
    name,
    value === null ? null : roundDerivedValue(value, listBreakpoints(card, name)),
  ]);
  return { ...record, ...Object.fromEntries(derived) };
}

/** List the distinct steps to which a card's slopes round their points. */
export function listSlopeSteps({ terms = [] }) {
  return [...new Set(terms.filter((term) => !term.axes).map((term) => term.step ?? DEFAULT_STEP))];
}

/** Describe a contribution, or an entry of `prediction.terms`. */
export function describeRule(card, prediction, row, values) {
  const feature = findFeature(card, row.features[0]);
  const value = values[feature.name];
  if (typeof row.reference === "number") return describeProduct(feature, row.weight, value, row.reference);

  const term = card.kind === "image" ? null : findTerm(card, prediction, row);
  if (term && !term.axes && value !== null) return describeSlope(feature, term, value);

  const axes = term ? getAxes(term) : card.inputs.filter((axis) => axis.feature === feature.name);
  const conditions = axes.map((axis, index) => {
    const axisFeature = findFeature(card, axis.feature);
    const label = index === 0 ? getTitle(axisFeature) : getLabel(axisFeature);
    return label + describeBin(axisFeature, axis, values[axis.feature]);
  });
  const hasNoBin = axes.some((axis) => values[axis.feature] === null && !axis.unknown);
  return conditions.join(" and ") + (hasNoBin && row.points !== null ? " (training average)" : "");
}

function getAxes(term) {
  return term.axes ?? [{ feature: term.feature, unknown: typeof term.unknown === "number" }];
}

function listBreakpoints(card, name) {
  const axes = card.inputs ?? card.terms.flatMap((term) => term.axes ?? [term]);
  const breakpoints = axes.filter((axis) => axis.feature === name).flatMap((axis) => axis.cuts ?? [axis.start, axis.end]);
  return breakpoints.filter(Number.isFinite);
}

/** Several terms may share a feature. `prediction.terms` lists them in the card's order. */
function findTerm(card, prediction, { rule, features }) {
  const hasSameFeatures = (names) => JSON.stringify(names) === JSON.stringify(features);
  const index = prediction.terms.filter((row) => hasSameFeatures(row.features)).findIndex((row) => row.rule === rule);
  return card.terms.filter((term) => hasSameFeatures(getAxes(term).map((axis) => axis.feature)))[index];
}

function describeSlope(feature, { slope, start, end, reference }, value) {
  const clipped = Math.min(Math.max(value, start ?? -Infinity), end ?? Infinity);
  const origin = reference ?? start ?? 0;
  if (clipped === origin && [start, end].includes(origin)) {
    return `${getTitle(feature)} ${origin === start ? "≤" : "≥"}\u00a0${formatQuantity(origin, feature.unit)}`;
  }

  const note = clipped === value ? "" : ` (${formatNumber(value)} counts as ${formatNumber(clipped)})`;
  if (origin !== end) return describeProduct(feature, slope, clipped, origin, note);

  // The card prints such a slope as points for each unit below its end.
  return formatProduct(feature, -slope, formatDifference(end, clipped, feature.unit), note);
}

function describeProduct(feature, weight, value, reference, note = "") {
  const factor = reference ? formatDifference(value, reference, feature.unit) : formatQuantity(value, feature.unit);
  return formatProduct(feature, weight, factor, note);
}

function formatProduct(feature, weight, factor, note) {
  return `${getTitle(feature)}${note}: ${formatNumber(weight)}\u00a0× ${factor}`;
}

function formatDifference(minuend, subtrahend, unit) {
  const offset = `${subtrahend < 0 ? "+" : "−"} ${formatQuantity(Math.abs(subtrahend), unit)}`;
  return `(${formatNumber(minuend)} ${offset})`.replaceAll(" ", "\u00a0");
}

function describeBin(feature, { cuts = [], closed = "left" }, value) {
  if (value === null) return " unknown";
  if (feature.type === "category") return `: ${value}`;
  if (!cuts.length) return " known";

  // With "left", a value on a cut is in the bin above it.
  const isLeft = (index) => (Array.isArray(closed) ? closed[index] : closed) === "left";
  const index = cuts.filter((cut, cutIndex) => value > cut || (value === cut && isLeft(cutIndex))).length;
  const formatBound = (symbol, cut) => `${symbol}\u00a0${formatQuantity(cut, feature.unit)}`;
  if (index === cuts.length) return ` ${formatBound(isLeft(index - 1) ? "≥" : ">", cuts.at(-1))}`;

  const upperBound = formatBound(isLeft(index) ? "<" : "≤", cuts[index]);
  if (index === 0) return ` ${upperBound}`;
  return ` ${isLeft(index - 1) ? "" : ">\u00a0"}${formatNumber(cuts[index - 1])} to ${upperBound}`;
}
