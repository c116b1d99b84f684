// Creates the elements of a result, for both the screen and the printout.

import { createScale, createWaterfall } from "./charts.js";
import { createElement } from "./dom.js";
import {
  describeCondition,
  describeFlagRule,
  findFeature,
  findMessageFeature,
  formatPercent,
  formatQuantity,
  getLabel,
  getTotalUnit,
  relabelMessage,
} from "./labels.js";

/** Create the number with everything that must never be separated from it. */
export function createHeadline({ card, synthetic }, { prediction }) {
  const { estimate, range, flag } = prediction;
  const flagTexts = { true: `Flagged: ${card.flag?.name}`, false: "Not flagged", null: "Flag undecided" };
  const createSpan = (className, text) => createElement("span", { className }, text);

  const numberLine = createElement(
    "p",
    { className: "number-line" },
    createSpan("estimate", formatQuantity(estimate ?? range, getTotalUnit(card))),
    card.flag && createSpan(`badge flag flag-${flag}`, flagTexts[flag]),
    prediction.unusual_image && createSpan("badge caution unusual-image", "Unusual image"),
    synthetic && createSpan("badge caution synthetic", "Synthetic"),
  );
  const createLine = (text) => createElement("p", { className: "uncertainty" }, text);
  return [numberLine, ...describeUncertainty(card, prediction).map(createLine)];
}

export function createDetails(model, result) {
  const { card } = model;
  const createList = (className, texts) =>
    createElement("ul", { className }, ...texts.map((text) => createElement("li", {}, text)));

  return [
    createList("warnings", listWarnings(card, result)),
    createScale(model, result.prediction),
    createList("facts", listFacts(card, result.prediction)),
    ...(card.head === "plain" ? [] : [createWaterfall(card, result)]),
  ];
}

function describeUncertainty(card, { estimate, range, interval, probability }) {
  const unit = getTotalUnit(card);
  const lines = [];
  if (estimate === null) lines.push("Any of these, since some values are unknown");
  else if (range) lines.push(`${formatQuantity(range, unit)}, depending on the unknown values`);
  if (interval) lines.push(`90% interval ${formatQuantity(interval, unit)}`);
  if (probability !== null) lines.push(`Chance of ${describeCondition(card)}: ${formatPercent(probability)}`);
  return lines;
}

function listFacts(card, { unknowns = [] }) {
  const facts = card.flag ? [describeFlagRule(card)] : [];

  const getWidth = ({ range }) => range[1] - range[0];
  const [widest] = unknowns.toSorted((a, b) => getWidth(b) - getWidth(a));
  if (widest && getWidth(widest) > 0) {
    const label = getLabel(findFeature(card, widest.feature));
    const points = formatQuantity(widest.range, getTotalUnit(card));
    facts.push(`Measuring ${label} would narrow it most: its rules are worth ${points}.`);
  }
  return facts;
}

/** List the warnings. Those about unknown values become one, or none if there is a range. */
function listWarnings(card, { prediction, record }) {
  const warnings = [];
  const unknownLabels = [];
  for (const warning of prediction.warnings) {
    const feature = findMessageFeature(card, warning);
    if (feature && record[feature.name] === null) unknownLabels.push(getLabel(feature));
    else warnings.push(relabelMessage(card, warning));
  }

  if (unknownLabels.length && !prediction.range) warnings.push(`Unknown, and left out: ${unknownLabels.join(", ")}`);
  return warnings;
}
