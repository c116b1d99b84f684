// Formats numbers, features and rules for a clinician: labels and units, not column names.

const COMPARATOR_SYMBOLS = { ">": ">", ">=": "≥", "<": "<", "<=": "≤" };

export function formatNumber(number) {
  return String(number).replace(/^-/, "−");
}

export function formatCount(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatPercent(fraction) {
  if (fraction < 0.005) return "under 1%";
  if (fraction > 0.995) return "over 99%";
  return `${Math.round(100 * fraction)}%`;
}

/** Format a number, or a [low, high] pair, with an optional unit. */
export function formatQuantity(quantity, unit) {
  const text = [quantity].flat().map(formatNumber).join(" to ");
  if (!unit) return text;
  return unit === "°" ? `${text}°` : `${text}\u00a0${unit}`;
}

export function formatLimits({ limits, unit }) {
  const [low, high] = limits ?? [null, null];
  if (low !== null && high !== null) return formatQuantity([low, high], unit);
  if (low !== null) return `at least ${formatQuantity(low, unit)}`;
  if (high !== null) return `at most ${formatQuantity(high, unit)}`;
  return "";
}

/** Format a feature's value, where null means unknown. */
export function formatValue(feature, value) {
  if (value === null) return "unknown";
  return feature.type === "category" ? value : formatQuantity(value, feature.unit);
}

/** Capitalize the first word only if it is plain lower case: pH, eGFR and β-blocker stay. */
export function capitalize(text) {
  return text.replace(/^[a-z](?=[a-z]{2,}(\s|$))/, (letter) => letter.toUpperCase());
}

/** Get the label of a feature or target, for use inside a sentence. */
export function getLabel({ label, name }) {
  return label ?? name.replaceAll("_", " ");
}

/** Get the label for the start of a line. A one-word column name may be an abbreviation. */
export function getTitle(column) {
  const label = getLabel(column);
  return label === column.name ? label : capitalize(label);
}

export function findFeature(card, name) {
  return card.features.find((feature) => feature.name === name);
}

export function getTotalName(card) {
  return card.link === "logistic" ? "score" : "estimate";
}

export function getTotalUnit(card) {
  return card.link === "logistic" ? "points" : card.target.unit;
}

export function describeTarget(card) {
  if (card.link === "logistic") return `Risk score for ${describeCondition(card)}`;
  return getTitle(card.target);
}

/** Describe what the flag and the probability stand for. */
export function describeCondition({ target, flag }) {
  if (target.classes) return `${getLabel(target)} = ${target.classes[1]}`;
  if (!flag) return getLabel(target);
  const threshold = formatQuantity(flag.threshold, target.unit);
  return `${getLabel(target)} ${COMPARATOR_SYMBOLS[flag.comparator]}\u00a0${threshold}`;
}

export function describeFlagRule(card) {
  const { flag } = card;
  const comparator = card.link === "logistic" ? "≥" : COMPARATOR_SYMBOLS[flag.comparator];
  const cutoff = formatQuantity(flag.cutoff ?? flag.threshold, getTotalUnit(card));
  const trigger = `the ${getTotalName(card)} is ${comparator}\u00a0${cutoff}`;
  const isAtThreshold = card.link !== "logistic" && (flag.cutoff ?? flag.threshold) === flag.threshold;
  if (isAtThreshold) return `The flag is raised when ${trigger}.`;
  return `The flag stands for ${describeCondition(card)}. It is raised when ${trigger}.`;
}

export function describeNotice({ notice, synthetic }) {
  const needsPrefix = synthetic && !/synthetic/i.test(notice);
  return needsPrefix ? `Trained on synthetic data. ${notice}` : notice;
}

/** Describe the rule of a contribution or term: the bins that `record` falls in. */
export function describeRule(card, { features, points, weight, reference }, record) {
  if (typeof reference === "number") {
    const feature = findFeature(card, features[0]);
    const offset = `${reference < 0 ? "+" : "−"} ${formatQuantity(Math.abs(reference), feature.unit)}`;
    const difference = `(${formatNumber(record[feature.name])} ${offset})`.replaceAll(" ", "\u00a0");
    return `${getTitle(feature)}: ${formatNumber(weight)}\u00a0× ${difference}`;
  }

  const axes = findAxes(card, features);
  const conditions = axes.map((axis, index) => {
    const feature = findFeature(card, axis.feature);
    const label = index === 0 ? getTitle(feature) : getLabel(feature);
    return label + describeBin(feature, axis, record[axis.feature]);
  });
  const hasNoBin = axes.some((axis) => record[axis.feature] === null && !axis.unknown);
  return conditions.join(" and ") + (hasNoBin && points !== null ? " (training average)" : "");
}

/** Find the feature whose column name starts a message of the service. */
export function findMessageFeature(card, message) {
  const matches = card.features.filter(({ name }) => message.startsWith(`${name} `));
  return matches.toSorted((a, b) => b.name.length - a.name.length)[0];
}

/** Replace the column name at the start of a message of the service with its label. */
export function relabelMessage(card, message) {
  const feature = findMessageFeature(card, message);
  return feature ? getTitle(feature) + message.slice(feature.name.length) : capitalize(message);
}

function findAxes(card, featureNames) {
  if (card.kind === "image") return card.inputs.filter((axis) => featureNames.includes(axis.feature));
  const matchesTerm = ({ axes }) =>
    axes.length === featureNames.length && axes.every((axis) => featureNames.includes(axis.feature));
  return card.terms.find(matchesTerm).axes;
}

function describeBin(feature, { cuts = [] }, value) {
  if (value === null) return " unknown";
  if (feature.type === "category") return `: ${value}`;
  if (!cuts.length) return " known";

  // A value on a cut is in the bin above.
  const low = cuts.findLast((cut) => cut <= value);
  const high = cuts.find((cut) => cut > value);
  if (high === undefined) return ` ≥\u00a0${formatQuantity(low, feature.unit)}`;
  const upperBound = `<\u00a0${formatQuantity(high, feature.unit)}`;
  return low === undefined ? ` ${upperBound}` : ` ${formatNumber(low)} to ${upperBound}`;
}
