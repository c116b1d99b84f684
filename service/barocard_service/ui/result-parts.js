// Creates the elements of a result, for both the screen and the printout.

import { createBands, createContributionMap, createPointsFormat, createRiskTable, createScale, createWaterfall } from "./charts.js";
import { createElement } from "./dom.js";
import { formatPercent, formatQuantity } from "./formats.js";
import {
  capitalize,
  describeCondition,
  describeFlag,
  describeFlagRule,
  findFeature,
  findMessageFeature,
  getLabel,
  getTotalUnit,
  isFlagAtThreshold,
  isScore,
  relabelMessage,
} from "./labels.js";
import { getShownValues } from "./rules.js";

/** Create the number with everything that must never be separated from it. */
export function createHeadline({ card, synthetic }, { prediction, frameCheck }) {
  const { flag, band } = prediction;
  const createSpan = (className, text) => createElement("span", { className }, text);
  const numberLine = createElement(
    "p",
    { className: "number-line" },
    createSpan("estimate", isDiagnosis(card) ? `${formatPercent(prediction.probability)} chance` : formatTotal(card, prediction)),
    card.bands && createSpan("badge band", band ? `Band: ${band}` : "Band undecided"),
    card.flag && createSpan(`badge flag flag-${flag}`, describeFlag(card, flag)),
    prediction.unusual_image && createSpan("badge alert unusual-image", "Unusual image"),
    frameCheck && createSpan("badge alert manual-frames", frameCheck.label),
    synthetic && createSpan("badge caution synthetic", "Synthetic"),
  );

  const lines = [...describeTotal(card, prediction), describeChance(card, prediction), describeOpenFlag(card, prediction)];
  return [numberLine, ...lines.filter(Boolean).map((text) => createElement("p", { className: "uncertainty" }, text))];
}

export function createDetails(model, result) {
  const { card } = model;
  const { prediction } = result;
  const createList = (className, texts) =>
    createElement("ul", { className }, ...texts.map((text) => createElement("li", {}, text)));
  const hasRisks = prediction.risks && !Object.values(prediction.risks).includes(null);

  const parts = [
    createList("warnings", listWarnings(card, result)),
    hasRisks && createRiskTable(card, prediction),
    createScale(model, prediction),
    card.bands && createBands(card, prediction),
    createList("facts", listFacts(card, prediction)),
    card.head !== "plain" && card.features.length > 0 && createWaterfall(card, result),
    prediction.contribution_map?.flat().some(Boolean) && createContributionMap(card, prediction),
  ];
  return parts.filter(Boolean);
}

/** An image model's score is a log-odds, which no one adds up by hand, so its chance comes first. */
function isDiagnosis(card) {
  return card.kind === "image" && isScore(card);
}

function formatTotal(card, prediction) {
  return formatQuantity(prediction.estimate ?? prediction.range, getTotalUnit(card), createPointsFormat(card, prediction));
}

function describeTotal(card, prediction) {
  const { estimate, range, interval, notes = [] } = prediction;
  const formatRange = (ends) => capitalize(formatQuantity(ends, getTotalUnit(card), createPointsFormat(card, prediction)));
  const isPopulationNote = (note) => card.population && note.includes(card.population);
  return [
    ...notes.filter((note) => !isPopulationNote(note)).map((note) => `${capitalize(note)}.`),
    estimate === null && "Any of these, since some values are unknown",
    estimate !== null && range && `${formatRange(range)}, depending on the unknown values`,
    interval && `90% interval ${formatQuantity(interval, getTotalUnit(card), createPointsFormat(card, prediction))}`,
    isDiagnosis(card) && `Score ${formatTotal(card, prediction)}`,
  ];
}

/** Describe the probability, its range over the unknown values, and whom it applies to. */
function describeChance(card, { probability, probability_range: range }) {
  const rangeText = range?.every(Number.isFinite) && formatQuantity(range, null, formatPercent);
  const pointText = probability !== null && formatPercent(probability);
  if (!pointText && !rangeText) return null;

  const chance = pointText && rangeText && pointText !== rangeText ? `${pointText} (${rangeText})` : pointText || rangeText;
  const text = `Chance of ${describeCondition(card)}: ${chance}`;
  return card.population ? `${text}, among ${card.population}` : text;
}

/** Say so wherever the absence of a flag could be read as the absence of the condition. */
function describeOpenFlag(card, { flag, estimate }) {
  if (!card.flag || flag) return null;
  if (card.flag.otherwise === "undecided") return "This card cannot rule the condition out.";
  if (flag === null || isScore(card) || isFlagAtThreshold(card)) return null;

  const isBeyondThreshold = (estimate - card.flag.threshold) * (card.flag.comparator.includes(">") ? 1 : -1) >= 0;
  return isBeyondThreshold && "The estimate is short of the flag's cutoff, which does not rule the condition out.";
}

function listFacts(card, { unknowns = [] }) {
  const facts = card.flag ? [describeFlagRule(card)] : [];

  const getWidth = ({ range }) => Math.min((range[1] ?? Infinity) - (range[0] ?? -Infinity), Number.MAX_VALUE);
  const [widest] = unknowns.toSorted((a, b) => getWidth(b) - getWidth(a));
  if (widest && getWidth(widest) > 0) {
    const label = getLabel(findFeature(card, widest.feature));
    const points = formatQuantity(widest.range, getTotalUnit(card));
    facts.push(`Measuring ${label} would narrow it most: its rules are worth ${points}.`);
  }
  return facts;
}

/** List the warnings. Those about unknown values become one, or none if there is a range. */
function listWarnings(card, result) {
  const { prediction, frameCheck } = result;
  const values = getShownValues(card, result);
  const warnings = frameCheck?.warning ? [frameCheck.warning] : [];
  const unknownLabels = [];
  const rangeNames = prediction.unknowns?.map(({ feature }) => feature) ?? [];
  for (const warning of prediction.warnings) {
    const feature = findMessageFeature(card, warning);
    if (!feature || values[feature.name] !== null) warnings.push(relabelMessage(card, warning));
    else if (!rangeNames.includes(feature.name)) unknownLabels.push(getLabel(feature));
  }

  const effect = card.kind === "image" ? "left out" : "given the card's points for an unknown value";
  if (unknownLabels.length) warnings.push(`Unknown, and ${effect}: ${unknownLabels.join(", ")}`);
  return warnings;
}
