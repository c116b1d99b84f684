// Describes a model's features, target and flag for a clinician: labels and units, not column names.

import { formatNumber, formatQuantity, roundOutward } from "./formats.js";

const COMPARATOR_SYMBOLS = { ">": ">", ">=": "≥", "<": "<", "<=": "≤" };
const COMPARATOR_WORDS = { ">": "above", ">=": "at least", "<": "below", "<=": "at most" };
const AFFIRMATIVE_LEVEL = /^(1|true|yes)$/i;

/** Capitalize the first word only if it is plain lower case: pH, eGFR and β-blocker stay. */
export function capitalize(text) {
  return text.replace(/^[a-z](?=[a-z]{2,}(\s|$|-[a-z]))/, (letter) => letter.toUpperCase());
}

/** Get the label of a feature or target, for use inside a sentence. */
export function getLabel({ label, name }) {
  return label ?? name.replaceAll("_", " ");
}

/** Get the label for the start of a line. A one-word column name may be an abbreviation. */
export function getTitle(column) {
  const label = getLabel(column);
  return !column.label && label === column.name ? label : capitalize(label);
}

export function findFeature(card, name) {
  return card.features.find((feature) => feature.name === name);
}

/** List the features that the user enters. The service derives the others. */
export function listInputFeatures(card) {
  return card.features.filter((feature) => !feature.formula);
}

/** Whether the total is a score without a unit, and not an estimate of the target. */
export function isScore({ link = "identity" }) {
  return link !== "identity";
}

export function getTotalName(card) {
  return isScore(card) ? "score" : "estimate";
}

export function getTotalUnit(card) {
  return isScore(card) ? "points" : card.target.unit;
}

/** Format a feature's value, where null means unknown. */
export function formatValue(feature, value) {
  if (value === null) return "unknown";
  return feature.type === "category" ? value : formatQuantity(value, feature.unit);
}

/** Describe the expected values. Limits that training derived are too wide to be a guide. */
export function describeExpectedValues({ limits, seen, unit }) {
  if (seen?.every(Number.isFinite)) return `${formatQuantity(roundOutward(seen), unit)} in training`;
  return limits?.some(Number.isFinite) ? formatQuantity(limits, unit) : "";
}

export function describeTarget(card) {
  const { target } = card;
  if (target.levels) return `Score for ${getLabel(target)}`;
  if (target.follow_up) return `Risk score for ${describeLevel(target, target.follow_up.event)}`;
  return isScore(card) ? `Risk score for ${describeCondition(card)}` : getTitle(target);
}

/** Describe the condition of each of a prediction's `risks`, by its key. */
export function describeRisk({ target }, key) {
  if (target.levels) return key === target.levels.at(-1) ? key : `${key} or higher`;

  const { time, unit } = target.follow_up;
  const horizon = formatNumber(key);
  return unit ? `within ${horizon}\u00a0${horizon === "1" ? unit.replace(/s$/, "") : unit}` : `by ${time} ${horizon}`;
}

/** List the keys of `risks` in the card's order, which an object with numeric keys loses. */
export function listRiskKeys({ target }, risks) {
  return target.levels?.slice(1) ?? Object.keys(risks).toSorted((a, b) => a - b);
}

/** Describe what the flag and the probability stand for. */
export function describeCondition(card) {
  const { target, flag } = card;
  if (target.classes) return describeLevel(target, target.classes[1]);
  if (target.follow_up) {
    const horizon = flag?.horizon ?? target.follow_up.horizons[0];
    return `${describeLevel(target, target.follow_up.event)} ${describeRisk(card, horizon)}`;
  }
  if (target.levels) {
    const index = !flag ? 1 : flag.comparator === ">" ? Math.floor(flag.threshold) + 1 : Math.ceil(flag.threshold);
    return `${getLabel(target)} ${describeRisk(card, target.levels[index])}`;
  }
  if (!flag) return getLabel(target);
  return `${getLabel(target)} ${COMPARATOR_SYMBOLS[flag.comparator]}\u00a0${formatQuantity(flag.threshold, target.unit)}`;
}

/** Whether the flag is raised exactly when the estimate meets the flag's condition. */
export function isFlagAtThreshold(card) {
  const { cutoff, threshold } = card.flag;
  return !isScore(card) && (cutoff ?? threshold) === threshold;
}

/** Describe the value of a prediction's flag. */
export function describeFlag(card, value) {
  const { comparator, threshold, otherwise } = card.flag;
  if (value === null) return otherwise === "undecided" ? "Undecided" : "Flag undecided";
  if (!value) return "Not flagged";
  if (!isFlagAtThreshold(card)) return "Flagged";
  return `Flagged: ${COMPARATOR_WORDS[comparator]} ${formatQuantity(threshold, card.target.unit)}`;
}

export function describeFlagRule(card) {
  const { flag } = card;
  const comparator = isScore(card) ? "≥" : COMPARATOR_SYMBOLS[flag.comparator];
  const cutoff = formatQuantity(flag.cutoff ?? flag.threshold, getTotalUnit(card));
  const trigger = `the ${getTotalName(card)} is ${comparator}\u00a0${cutoff}`;
  if (isFlagAtThreshold(card)) return `The flag “${flag.name}” is raised when ${trigger}.`;
  return `The flag “${flag.name}” stands for ${describeCondition(card)}. It is raised when ${trigger}.`;
}

export function describeNotice({ notice, synthetic }) {
  const needsPrefix = synthetic && !/synthetic/i.test(notice);
  return needsPrefix ? `Trained on synthetic data. ${notice}` : notice;
}

/** Find the feature whose column name starts a message of the service. */
export function findMessageFeature(card, message) {
  const matches = card.features.filter(({ name }) => message.startsWith(`${name} `));
  return matches.toSorted((a, b) => b.name.length - a.name.length)[0];
}

/** List the features that a failed check or formula names besides its subject. */
export function listRelatedFeatures(card, message) {
  const names = message.match(/ (?:contradicts|cannot be derived from) ([^:]+):/)?.[1].split(" and ") ?? [];
  return names.map((name) => findFeature(card, name)).filter(Boolean);
}

/** Replace the column names in a message of the service with their labels. */
export function relabelMessage(card, message) {
  const feature = findMessageFeature(card, message);
  if (!feature) return capitalize(message);

  // The text after the colon is a check or a formula, whose names the form shows as hints.
  const related = listRelatedFeatures(card, message);
  const predicate = message.slice(feature.name.length);
  if (!related.length) return getTitle(feature) + predicate;
  const names = related.map(({ name }) => name).join(" and ");
  return getTitle(feature) + predicate.replace(`${names}:`, () => `${related.map(getLabel).join(" and ")}:`);
}

/** Describe one class or status. A labeled yes-or-no target needs only its label. */
function describeLevel(target, level) {
  return target.label && AFFIRMATIVE_LEVEL.test(level) ? target.label : `${getLabel(target)} = ${level}`;
}
