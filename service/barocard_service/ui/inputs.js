// Parses the form's text into values. The service validates them again.

import { describeExpectedValues, listInputFeatures } from "./labels.js";

export const EMPTY_INPUT = Object.freeze({ text: "", isUnknown: false });

const DECIMAL_NUMBER = /^[+-]?(\d+[.,]?\d*|[.,]\d+)$/;
const AMBIGUOUS_NUMBER = /^[+-]?[1-9]\d{0,2},\d{3}$/;

/**
 * Parse every field of the form.
 *
 * `values` maps each valid field's feature name to its value, where null means unknown, and
 * `errors` each invalid one's to a message. An empty field is neither: it is not unknown.
 */
export function parseInputs({ model, inputs }) {
  const features = listInputFeatures(model.card);
  const values = new Map();
  const errors = new Map();

  for (const feature of features) {
    const { value, error } = parseInput(feature, inputs.get(feature.name) ?? EMPTY_INPUT);
    if (error) errors.set(feature.name, error);
    else if (value !== undefined) values.set(feature.name, value);
  }

  const emptyCount = features.length - values.size - errors.size;
  return { values, errors, emptyCount, isComplete: values.size === features.length };
}

function parseInput(feature, { text, isUnknown }) {
  if (isUnknown) return { value: null };
  if (!text.trim()) return {};
  if (feature.type === "category") return { value: text };
  return parseNumber(feature, removeUnit(text.trim().replace("−", "-"), feature.unit));
}

/** Remove the field's own unit from the end of `text`, unless that could take a digit with it. */
function removeUnit(text, unit) {
  const hasUnit = unit && text.toLowerCase().endsWith(unit.toLowerCase());
  const number = hasUnit ? text.slice(0, -unit.length) : text;
  return /^\d/.test(unit) && !number.endsWith(" ") ? text : number.trim();
}

function parseNumber(feature, text) {
  const value = DECIMAL_NUMBER.test(text) ? Number(text.replace(",", ".")) : NaN;
  const matchesCode = (code) => code.toLowerCase() === text.toLowerCase() || Number(code) === value;
  const [low, high] = feature.limits ?? [];

  if (AMBIGUOUS_NUMBER.test(text)) {
    const readings = `${text.replace(",", ".")} or ${text.replace(",", "")}`;
    return { error: `This could mean two numbers. Type ${readings}.` };
  }
  if (feature.unknown_codes?.some(matchesCode)) return { value: null };
  if (!Number.isFinite(value)) return { error: `Type a number${feature.unit ? `, in ${feature.unit}` : ""}.` };
  if (value < (low ?? -Infinity) || value > (high ?? Infinity)) {
    return { error: `This value is not valid: check it and its unit. Expected: ${describeExpectedValues(feature)}.` };
  }
  return { value };
}
