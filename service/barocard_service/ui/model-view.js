// Renders the model picker, the API key form, the model's errors and its blank card.

import { getElement, setOptionalText, setText } from "./dom.js";
import { listReferences } from "./models.js";

let renderedOptions = "";
let renderedModel = null;

export function renderModel(state) {
  renderPicker(state);
  renderModelError(state);
  getElement("calculator").hidden = !state.isModelReady;
  getElement("loading").hidden = state.isModelReady || state.modelError !== null;
  if (state.isModelReady) renderCard(state);
}

/** Describe the version, and say so if it is not known to be the one in production. */
export function describeVersion({ model, modelList, reference, isVersionUnchecked }) {
  const production = modelList.find((entry) => entry.model === model.model)?.aliases.production;
  const isProduction = reference === model.model || production === model.version;
  const remarks = [!isProduction && "not in production", isVersionUnchecked && "cannot be checked"].filter(Boolean);
  return `${model.model}, version ${model.version}${remarks.length ? ` (${remarks.join("; ")})` : ""}`;
}

function renderPicker({ modelList, reference }) {
  const options = listReferences(modelList);
  if (!options.some((option) => option.reference === reference)) options.push({ reference, label: reference });

  // Replacing the options on each poll would close an open picker.
  const picker = getElement("models");
  const serializedOptions = JSON.stringify([options, reference]);
  if (serializedOptions !== renderedOptions) {
    renderedOptions = serializedOptions;
    picker.replaceChildren(...options.map((option) => new Option(option.label, option.reference)));
    picker.value = reference;
  }
  getElement("picker").hidden = !modelList.length;
}

function renderModelError(state) {
  const { modelError } = state;
  const keyForm = getElement("key-form");
  const wasHidden = keyForm.hidden;
  keyForm.hidden = !modelError?.needsKey;
  if (wasHidden && !keyForm.hidden) getElement("key").focus();

  const message = modelError && describeModelError(state);
  setOptionalText(getElement("model-error-text"), message);
  getElement("model-error").hidden = !message;
  getElement("reload").hidden = !modelError?.isTransient;
}

function describeModelError({ modelError, reference, isKeyEntered }) {
  if (modelError.status === 401 && modelError.needsKey) return isKeyEntered ? "That key was not accepted." : "";
  if (modelError.status === 403) return `This key may not use “${reference}”: ${modelError.message}`;
  if (modelError.status === 404) return `“${reference}” cannot be opened: there is no such model or version.`;
  if (modelError.status === 410) return `“${reference}” has been withdrawn. Choose another model or version.`;
  if (modelError.status && reference) return `“${reference}” cannot be opened: ${modelError.message}`;
  return modelError.message;
}

function renderCard(state) {
  const card = getElement("card");
  if (state.model !== renderedModel) {
    renderedModel = state.model;
    card.innerHTML = state.model.html; // the service escapes it
  }
  setText(getElement("card-version"), describeVersion(state));

  const activeRules = new Set(state.result?.prediction.terms?.map((term) => term.rule));
  for (const cell of card.querySelectorAll("[data-rule]")) {
    cell.ariaCurrent = activeRules.has(cell.dataset.rule) ? "true" : null;
  }
}
