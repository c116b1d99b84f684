// The figures of a result. Every number shown is the service's: sums here only position bars.

import { createElement } from "./dom.js";
import { createAlignedFormat, formatNumber, formatPercent, formatQuantity } from "./formats.js";
import { capitalize, describeRisk, getLabel, getTotalName, getTotalUnit, isScore, listRiskKeys } from "./labels.js";
import { describeRule, getShownValues, listSlopeSteps } from "./rules.js";

const INCREASE_COLOR = [255, 140, 0];
const DECREASE_COLOR = [0, 150, 255];
const MAX_MAP_OPACITY = 0.6;
const MAP_SIZE_PX = 256;

/** Create the one format of a prediction's points and totals, so that 54 never stands beside 54.0. */
export function createPointsFormat(card, { baseline, contributions, estimate, range }) {
  const cardPoints = [...(card.terms ?? []).flatMap((term) => term.points?.flat(Infinity) ?? []), ...listSlopeSteps(card)];
  const numbers = [baseline, estimate, ...(range ?? []), ...contributions.map(({ points }) => points), ...cardPoints];
  return createAlignedFormat([...new Set(numbers.filter(Number.isFinite))]);
}

/** Create the line that shows the estimate among its interval, range, threshold and cutoff. */
export function createScale({ card, bounds }, { estimate, range, interval }) {
  const marks = {};
  if (card.flag && !isScore(card)) marks.threshold = card.flag.threshold;
  const cutoff = card.flag?.cutoff ?? null;
  if (cutoff !== null && cutoff !== marks.threshold) marks.cutoff = cutoff;

  const isBounded = bounds?.every(Number.isFinite);
  if (!card.flag && isBounded) [marks.lowest, marks.highest] = bounds;

  const quantiles = isScore(card) ? [] : card.spreads?.find((spread) => spread.name === card.target.name)?.cuts;
  const extent = isBounded ? bounds : quantiles;
  const domain = [estimate, range, interval, Object.values(marks), extent];
  const setPosition = createLinearScale(domain.flat().filter(Number.isFinite), 0.14);
  const createPart = (className, ...children) => createElement("div", { className }, ...children);
  const createSpan = (className, [low, high]) => setPosition(createPart(className), low ?? -Infinity, high ?? Infinity);
  const createMark = ([name, value]) => {
    const caption = createElement("span", {}, `${name} ${formatNumber(value)}`);
    return setPosition(createPart(`mark ${name}`, caption), value);
  };

  return createElement(
    "div",
    { className: "scale", ariaHidden: "true" },
    createPart("line"),
    interval && createSpan("interval", interval),
    range && createSpan("range", range),
    ...Object.entries(marks).map(createMark),
    estimate !== null && setPosition(createPart("dot"), estimate),
  );
}

/** Create the list of a card's bands, and mark those that the total is or could be in. */
export function createBands(card, { band, estimate, range }) {
  const [low, high] = range ?? [estimate, estimate];
  const createItem = ({ name, max = null, risk = null }, index) => {
    const min = card.bands[index - 1]?.max ?? null;
    const isPossible = (low ?? -Infinity) <= (max ?? Infinity) && (high ?? Infinity) > (min ?? -Infinity);
    const limits = [min !== null && `>\u00a0${formatNumber(min)}`, max !== null && `≤\u00a0${formatNumber(max)}`];
    return createElement(
      "li",
      { className: isPossible && !band ? "possible" : "", ariaCurrent: name === band ? "true" : null },
      createElement("b", {}, capitalize(name)),
      createElement("span", {}, limits.filter(Boolean).join(" to ")),
      risk !== null && createElement("span", {}, `chance ${formatPercent(risk)}`),
    );
  };
  return createElement("ol", { className: "bands", ariaLabel: "Bands" }, ...card.bands.map(createItem));
}

/** Create the table of the chance for each horizon, or for each class or higher. */
export function createRiskTable(card, { risks }) {
  const setPosition = createLinearScale([0, 1], 0);
  const rows = listRiskKeys(card, risks).map((key) =>
    createBarRow("", capitalize(describeRisk(card, key)), formatPercent(risks[key]), setPosition(createElement("div"), 0, risks[key])),
  );
  const caption = card.target.levels ? `Chance by ${getLabel(card.target)}` : "Chance over time";
  return createBarTable("risks", caption, rows);
}

/** Create the table that adds the baseline and the contributions up to the estimate. */
export function createWaterfall(card, result) {
  const { prediction } = result;
  const { baseline, estimate, range, terms = [] } = prediction;
  const values = getShownValues(card, result);
  const isImageModel = card.kind === "image";
  const contributions = [...prediction.contributions];
  if (isImageModel) contributions.sort((a, b) => Math.abs(b.points) - Math.abs(a.points));

  const subtotals = [baseline];
  for (const { points } of contributions) subtotals.push(subtotals.at(-1) + points);
  const setPosition = createLinearScale(subtotals, 0.03);
  const createBar = (...ends) => setPosition(createElement("div"), ...ends);
  const formatPoints = createPointsFormat(card, prediction);
  const formatRange = (ends) => formatQuantity(ends, null, formatPoints);

  const baselineLabel = isImageModel ? "Baseline, from the image" : "Baseline";
  const rows = [createBarRow("baseline", baselineLabel, formatPoints(baseline), createBar(baseline))];
  contributions.forEach((contribution, index) => {
    const { points } = contribution;
    const label = describeRule(card, prediction, contribution, values);
    const text = (points > 0 ? "+" : "") + formatPoints(points);
    const className = points < 0 ? "decrease" : points > 0 ? "increase" : "";
    rows.push(createBarRow(className, label, text, createBar(subtotals[index], subtotals[index + 1])));
  });
  for (const term of terms.filter(({ points }) => points === null)) {
    rows.push(createBarRow("undetermined", describeRule(card, prediction, term, values), formatRange(term.range)));
  }

  const totalLabel = capitalize(getTotalName(card));
  if (estimate === null) rows.push(createBarRow("total", totalLabel, formatRange(range)));
  else rows.push(createBarRow("total", totalLabel, formatPoints(estimate), createBar(estimate)));

  const steps = listSlopeSteps(card);
  const remarks = [getTotalUnit(card), steps.length && `products rounded to the nearest ${steps.join(" or ")}`].filter(Boolean);
  return createBarTable("waterfall", remarks.length ? `How it adds up (${remarks.join("; ")})` : "How it adds up", rows);
}

/** Create the image under the map of how much each region moves the baseline. */
export function createContributionMap(card, { contribution_map: grid, preview, frames }) {
  const magnitude = Math.max(...grid.flat().map(Math.abs));
  const cells = createElement("canvas", { width: grid[0].length, height: grid.length });
  const pixels = grid.flat().flatMap((value) => {
    const opacity = (MAX_MAP_OPACITY * Math.abs(value)) / magnitude;
    return [...(value < 0 ? DECREASE_COLOR : INCREASE_COLOR), 255 * opacity];
  });
  cells.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels), cells.width), 0, 0);
  // A printer would enlarge the cells without interpolation.
  const canvas = createElement("canvas", { width: MAP_SIZE_PX, height: MAP_SIZE_PX });
  canvas.getContext("2d").drawImage(cells, 0, 0, MAP_SIZE_PX, MAP_SIZE_PX);

  const limit = formatQuantity(Number(magnitude.toPrecision(2)), getTotalUnit(card));
  const createKey = (className, text) => createElement("span", { className: `key ${className}` }, text);
  return createElement(
    "figure",
    { className: "contribution-map" },
    createElement("div", {}, createElement("img", { src: preview.images[0], alt: frames ? "End-diastole" : "The image" }), canvas),
    createElement(
      "figcaption",
      {},
      createElement("b", {}, "What the network used"),
      createKey("increase", `Raises the ${getTotalName(card)}`),
      createKey("decrease", `Lowers the ${getTotalName(card)}`),
      createElement("span", { className: "hint" }, `Blurring one region changes it by up to ${limit}. The map does not locate disease.`),
    ),
  );
}

function createBarRow(className, label, text, bar) {
  return createElement(
    "tr",
    { className },
    createElement("th", { scope: "row" }, label),
    createElement("td", { className: "bar" }, bar),
    createElement("td", {}, text),
  );
}

function createBarTable(className, caption, rows) {
  const children = [createElement("caption", {}, caption), createElement("tbody", {}, ...rows)];
  return createElement("table", { className: `bars ${className}` }, ...children);
}

/** Create a function that positions an element from `start` to `end`, on an axis over `domain`. */
function createLinearScale(domain, margin) {
  const min = Math.min(...domain);
  const extent = Math.max(...domain) - min || 1;
  const toPercent = (value) => Math.min(Math.max((100 * ((value - min) / extent + margin)) / (1 + 2 * margin), 0), 100);

  return (element, start, end = start) => {
    element.style.left = `${toPercent(Math.min(start, end))}%`;
    if (start !== end) element.style.width = `${Math.abs(toPercent(end) - toPercent(start))}%`;
    return element;
  };
}
