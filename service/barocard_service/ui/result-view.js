// Renders the result panel. On a phone, its summary is the bar at the edge of the screen.

import { getElement, setOptionalText, setText } from "./dom.js";
import { getFieldErrors, listRejectedFields } from "./form-view.js";
import { formatCount } from "./formats.js";
import { getImageError, isSliceRejected } from "./image-view.js";
import { parseInputs } from "./inputs.js";
import { capitalize, describeNotice, describeTarget, findFeature, getLabel } from "./labels.js";
import { describeVersion } from "./model-view.js";
import { canPredict } from "./prediction.js";
import { createDetails, createHeadline } from "./result-parts.js";

let renderedResult = null;

export function renderResult(state) {
  const { model, result, request } = state;
  setText(getElement("target"), describeTarget(model.card));
  setText(getElement("version"), describeVersion(state));
  setText(getElement("notice"), describeNotice(model));
  setText(getElement("announcement-text"), state.announcement ?? "");
  getElement("unchecked").hidden = !state.isVersionUnchecked;
  getElement("dismiss").hidden = !state.announcement;
  getElement("synthetic").hidden = !model.synthetic || result !== null; // the headline has its own

  if (result !== renderedResult) {
    renderedResult = result;
    getElement("headline").replaceChildren(...(result ? createHeadline(model, result) : []));
    getElement("details").replaceChildren(...(result ? createDetails(model, result) : []));
  }

  const error = describeError(state);
  setText(getElement("result-error"), error ?? "");
  setOptionalText(getElement("status"), result || error ? "" : describeStatus(state));
  getElement("result").dataset.busy = String(Boolean(request || state.pendingImage));
  renderActions(state);
}

function renderActions(state) {
  const { model, image, request, result, requestError } = state;
  const isImageModel = model.card.kind === "image";

  // aria-disabled keeps the focus on the button while its request is in flight.
  const button = getElement("calculate");
  const canRetry = Boolean(requestError?.isTransient);
  const canRestoreSlice = isSliceRejected(state);
  button.hidden = result !== null || canRestoreSlice || !(isImageModel || canRetry);
  button.ariaDisabled = String(!canPredict(state));
  setText(button, canRetry ? "Try again" : "Calculate");
  setOptionalText(getElement("restore-slice"), canRestoreSlice && `Back to slice ${state.usedFrames.indices.slice}`);

  const progress = getElement("progress");
  progress.hidden = !(request && image);
  // Without a value the bar is indeterminate. A full one would look finished while the service works.
  if (request?.uploadedFraction < 1) progress.value = request.uploadedFraction;
  else progress.removeAttribute("value");
  getElement("print-result").hidden = !result;
}

function describeError(state) {
  const { card } = state.model;
  const labels = [...getFieldErrors(state).keys()].map((name) => getLabel(findFeature(card, name)));
  if (labels.length) return `Check ${labels.join(", ")}.`;
  if (state.result || listRejectedFields(state).length) return null;

  const isAmbiguous = state.requestError?.errors?.some((entry) => entry.series);
  if (isAmbiguous) return "Choose one of the study's series.";
  return getImageError(state) ?? (state.requestError && capitalize(state.requestError.message));
}

/** Describe what the result is waiting for. */
function describeStatus(state) {
  const { model, image, pendingImage, request, draftField } = state;
  const { errors, emptyCount } = parseInputs(state);

  if (pendingImage) return "Reading the image…";
  if (request && image && request.uploadedFraction < 1) {
    return `Uploading: ${Math.floor(100 * request.uploadedFraction)}%`;
  }
  if (request) return "Calculating…";
  if (model.card.kind === "image" && !image) return "Choose an image.";
  if (emptyCount) return `${formatCount(emptyCount, "field")} left to fill in, or to mark unknown.`;
  if (errors.has(draftField) || listRejectedFields(state).length) return `Finish entering ${getLabel(findFeature(model.card, draftField))}.`;
  return "Ready to calculate.";
}
