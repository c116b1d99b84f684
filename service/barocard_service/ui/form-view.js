// Renders a field for each of the model's inputs, and a line for each derived feature.

import { createElement, getElement, setText } from "./dom.js";
import { EMPTY_INPUT, parseInputs } from "./inputs.js";
import { describeExpectedValues, findFeature, formatValue, getTitle, listInputFeatures, listRelatedFeatures, relabelMessage } from "./labels.js";
import { commitFields, editField } from "./patient.js";
import { getShownValues } from "./rules.js";

let renderedModel = null;
let fields = [];
let derivedFields = [];

export function renderForm(state) {
  if (state.model !== renderedModel) rebuildFields(state.model);

  const errors = getFieldErrors(state);
  for (const { feature, control, checkbox, errorElement } of fields) {
    const { text, isUnknown } = state.inputs.get(feature.name) ?? EMPTY_INPUT;
    const visibleText = isUnknown ? "" : text;
    if (control.value !== visibleText) control.value = visibleText;
    control.disabled = isUnknown;
    control.ariaInvalid = String(errors.has(feature.name));
    checkbox.checked = isUnknown;
    setText(errorElement, errors.get(feature.name) ?? "");
  }

  const values = state.result && getShownValues(state.model.card, state.result);
  for (const { feature, output, errorElement } of derivedFields) {
    setText(output, values ? formatValue(feature, values[feature.name]) : "–");
    setText(errorElement, errors.get(feature.name) ?? "");
  }
  getElement("mark-unknown").hidden = !fields.length;
}

/**
 * Get the errors to show, by feature name. The field that is being typed has none yet. A failed
 * check has its message at one field, and an empty one at the others that it reads.
 */
export function getFieldErrors(state) {
  const { card } = state.model;
  const { errors } = parseInputs(state);
  errors.delete(state.draftField);

  for (const { field, cause } of listRejectedFields(state)) {
    const relatedNames = listRelatedFeatures(card, cause).map(({ name }) => name);
    if ([field, ...relatedNames].includes(state.draftField)) continue;
    errors.set(field, `${errors.get(field) ?? ""} ${relabelMessage(card, cause)}.`.trim());
    for (const name of relatedNames) errors.set(name, errors.get(name) ?? "");
  }
  return errors;
}

/** List the service's errors that are about a feature. */
export function listRejectedFields({ model, requestError }) {
  return requestError?.errors?.filter(({ field }) => findFeature(model.card, field)) ?? [];
}

export function focusFirstField() {
  const isImageFirst = !getElement("image").hidden && !fields.length;
  (isImageFirst ? getElement("files") : fields[0]?.control)?.focus();
}

function rebuildFields(model) {
  const focusedName = fields.find(({ control }) => control === document.activeElement)?.feature.name;
  renderedModel = model;
  fields = listInputFeatures(model.card).map(createField);
  derivedFields = model.card.features.filter(({ formula }) => formula).map(createDerivedField);
  getElement("fields").replaceChildren(...[...fields, ...derivedFields].map((field) => field.row));
  fields.find(({ feature }) => feature.name === focusedName)?.control.focus();
}

function createField(feature, index) {
  const id = `field-${index}`;
  const title = getTitle(feature);
  const control = feature.type === "category" ? createSelect(feature) : createNumberInput(feature, index);
  control.id = id;
  control.setAttribute("aria-describedby", `${id}-hint ${id}-error`);
  control.addEventListener("input", () => editField(feature.name, { text: control.value }));

  const checkbox = createElement("input", { type: "checkbox", ariaLabel: `${title} is unknown` });
  checkbox.addEventListener("input", () => {
    editField(feature.name, { isUnknown: checkbox.checked });
    commitFields();
  });

  const hint = [feature.label && feature.label !== feature.name && feature.name, describeExpectedValues(feature) || feature.unit].filter(Boolean).join(" · ");
  const errorElement = createElement("p", { id: `${id}-error`, className: "error" });
  const row = createElement(
    "div",
    { className: "field" },
    createElement(
      "div",
      {},
      createElement("label", { htmlFor: id }, title),
      createElement("p", { id: `${id}-hint`, className: "hint" }, hint),
    ),
    createElement("span", { className: "value" }, control, feature.unit && createElement("span", {}, feature.unit)),
    createElement("label", { className: "unknown" }, checkbox, "Unknown"),
    errorElement,
  );
  // Removing a focused control fires this during a render, so the update is deferred.
  control.addEventListener("blur", () => queueMicrotask(commitFields));
  return { feature, control, checkbox, errorElement, row };
}

function createDerivedField(feature, index) {
  const id = `derived-${index}`;
  const output = createElement("output", { id, ariaLive: "off" });
  const errorElement = createElement("p", { className: "error" });
  const label = createElement("label", { htmlFor: id }, getTitle(feature));
  const hint = createElement("p", { className: "hint" }, `${feature.name} = ${feature.formula}`);
  const row = createElement("div", { className: "derived" }, createElement("div", {}, label, hint), output, errorElement);
  return { feature, output, errorElement, row };
}

function createSelect({ levels }) {
  return createElement("select", {}, new Option("", ""), ...levels.map((level) => new Option(level, level)));
}

function createNumberInput({ limits }, index) {
  // A phone's decimal keypad has no minus sign.
  const inputMode = (limits?.[0] ?? -1) < 0 ? "text" : "decimal";
  const input = createElement("input", { inputMode, spellcheck: false, enterKeyHint: "next" });
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault(); // it would also press the button that gets the focus
    focusNextControl(index);
  });
  return input;
}

function focusNextControl(index) {
  commitFields();
  const nextField = fields.slice(index + 1).find(({ control }) => !control.disabled);
  (nextField?.control ?? getElement("calculate")).focus();
}
