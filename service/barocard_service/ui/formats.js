// Formats numbers and quantities. Points and totals are never rounded.

const DERIVED_DIGITS = 4;
const RANGE_DIGITS = 4;
const MAX_DIGITS = 15;

export function formatNumber(number) {
  return String(number).replace(/^-/, "−");
}

export function formatCount(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatPercent(fraction) {
  if (fraction < 0.0005) return "under 0.1%";
  if (fraction >= 0.995) return "over 99%";
  return `${Number((100 * fraction).toFixed(fraction < 0.1 ? 1 : 0))}%`;
}

/** Format a number, or a [low, high] pair in which null is unbounded, with an optional unit. */
export function formatQuantity(quantity, unit, format = formatNumber) {
  const ends = [quantity].flat();
  const finiteEnds = ends.filter((end) => end !== null);
  if (!finiteEnds.length) return "any value";

  const prefix = ends[0] === null ? "at most " : ends[1] === null ? "at least " : "";
  const texts = finiteEnds.map((end) => format(end));
  const text = prefix + [...new Set(texts)].join(" to ");
  if (!unit) return text;
  if (unit === "°") return `${text}°`;
  const isOnePoint = unit === "points" && ["1", "−1"].includes(text);
  return `${text}\u00a0${isOnePoint ? "point" : unit}`;
}

/** Create a format that pads to the most decimal places in `numbers`, and never rounds. */
export function createAlignedFormat(numbers) {
  const countDecimalPlaces = (number) => String(number).match(/\.(\d+)$/)?.[1].length ?? 0;
  const options = {
    minimumFractionDigits: Math.max(...numbers.map(countDecimalPlaces)),
    maximumFractionDigits: 100,
    useGrouping: false,
  };
  return (number) => formatNumber(number.toLocaleString("en", options));
}

/** Round a range to a few digits, so that it still contains both of its ends. */
export function roundOutward([low, high]) {
  const round = (value, direction) => {
    const rounded = Number(value.toPrecision(RANGE_DIGITS));
    const step = 10 ** (Math.floor(Math.log10(Math.abs(value))) + 1 - RANGE_DIGITS);
    return (rounded - value) * direction >= 0 ? rounded : Number((rounded + direction * step).toPrecision(RANGE_DIGITS));
  };
  return [round(low, -1), round(high, 1)];
}

/** Round a derived value, but never onto or across one of `cuts`, which would contradict a rule. */
export function roundDerivedValue(value, cuts) {
  const hasSameSides = (rounded) => cuts.every((cut) => Math.sign(rounded - cut) === Math.sign(value - cut));
  const integerDigits = Math.ceil(Math.log10(Math.abs(value)));
  for (let digits = Math.max(DERIVED_DIGITS, integerDigits); digits <= MAX_DIGITS; digits++) {
    const rounded = Number(value.toPrecision(digits));
    if (hasSameSides(rounded)) return rounded;
  }
  return value;
}
