// Renders the loaded image, its series and frames, and the same-patient dialog.

import { createElement, getElement, setOptionalText, setText } from "./dom.js";
import { formatCount } from "./formats.js";
import { PHASE_LABELS } from "./frames.js";
import { capitalize, getLabel, listInputFeatures } from "./labels.js";
import { chooseSeries } from "./patient.js";

let renderedSeriesOptions = null;

export function renderImage(state) {
  const { kind, preprocessing } = state.model.card;
  getElement("image").hidden = kind !== "image";
  if (kind !== "image") return;

  const isCine = preprocessing.kind === "cine";
  const image = state.pendingImage ?? state.image;
  const prompt = isCine ? "Drop a DICOM directory, a zip or a NIfTI file here" : "Drop a PNG, JPEG or DICOM file here";
  setText(getElement("image-kind"), isCine ? "Cine" : "Image");
  setText(getElement("image-name"), image?.name ?? prompt);
  setOptionalText(getElement("image-details"), state.pendingImage ? "Reading…" : describeImage(state));
  setText(getElement("image-error"), getImageError(state) ?? "");
  getElement("drop-zone").classList.toggle("loaded", Boolean(image));
  setPreview(getElement("thumbnail"), !state.pendingImage && state.identity?.thumbnail);

  renderSeriesOptions(state);
  renderStill(state, isCine);
  renderFrames(state);
}

export function renderConfirmation(state) {
  const { isModelReady, isConfirmingRecord, image, pendingImage, identity } = state;
  const dialog = getElement("confirmation");
  if (!isModelReady || !(isConfirmingRecord || pendingImage?.files)) {
    setPreview(getElement("confirmation-thumbnail"), null);
    setText(getElement("confirmation-caption"), "");
    dialog.close();
    return;
  }

  const newImage = pendingImage?.name === image?.name ? `the new “${pendingImage?.name}”` : `“${pendingImage?.name}”`;
  const question = pendingImage
    ? `The form has values from an earlier result. Do they belong to the patient of ${newImage}?`
    : `The values have changed since the last result. Do they still belong to the patient of “${image.name}”?`;
  const keptLabels = listInputFeatures(state.model.card).filter(({ name }) => state.editedNames.has(name)).map(getLabel);
  const kept = [pendingImage && "the new image", keptLabels.length && `what you entered since: ${keptLabels.join(", ")}`];
  setText(getElement("confirmation-question"), question);
  setText(getElement("confirmation-consequence"), `New patient keeps only ${kept.filter(Boolean).join(", and ") || "the model"}.`);
  getElement("confirmation-image").hidden = !identity;
  setPreview(getElement("confirmation-thumbnail"), identity?.thumbnail);
  setText(getElement("confirmation-caption"), identity ? `The earlier image: ${image.name} · ${describeImage(state)}` : "");
  if (!dialog.open) dialog.showModal();
}

/** Describe the loaded files, and the study and series that the service used. */
export function describeImage({ image, usedSeries, identity }) {
  if (!image) return "";

  const parts = [formatCount(image.files.length, "file")];
  if (identity?.studyDate) {
    parts.unshift(`study of ${new Date(identity.studyDate).toLocaleDateString("en-GB", { dateStyle: "long", timeZone: "UTC" })}`);
  }
  if (image.skippedCount) parts.push(`${formatCount(image.skippedCount, "non-image file")} left out`);
  if (usedSeries?.numbers.length) {
    parts.push(`series ${usedSeries.numbers.join(", ")} used (${formatCount(usedSeries.files.length, "file")})`);
  }
  return capitalize(parts.join(" · "));
}

export function getImageError(state) {
  const cause = state.requestError?.errors?.find((entry) => entry.field === "image")?.cause;
  if (!cause) return state.imageError;
  if (!isSliceRejected(state)) return capitalize(cause);
  return `With slice ${state.frameChoice.slice}, the ${cause}. Choose another slice.`;
}

/** Whether the service rejected the image after the user moved to another slice. */
export function isSliceRejected({ requestError, frameChoice, usedFrames }) {
  const isRejected = requestError?.errors?.some((entry) => entry.field === "image");
  return Boolean(isRejected && usedFrames && "slice" in frameChoice && frameChoice.slice !== usedFrames.indices.slice);
}

function renderSeriesOptions({ seriesOptions, seriesChoice }) {
  const group = getElement("series");
  group.hidden = !seriesOptions.length;
  if (seriesOptions !== renderedSeriesOptions) {
    renderedSeriesOptions = seriesOptions;
    const createButton = (number) =>
      createElement("button", { type: "button", onclick: () => chooseSeries(number) }, `Series ${number}`);
    group.replaceChildren(...seriesOptions.map(createButton));
    if (seriesOptions.length) group.scrollIntoView({ block: "center" });
  }
  seriesOptions.forEach((number, index) => {
    group.children[index].ariaPressed = String(number === seriesChoice);
  });
}

function renderStill({ previews, pendingImage }, isCine) {
  setPreview(getElement("preview-still"), isCine || pendingImage ? null : previews?.[0]);
}

/** `previews` is null from a frame choice to its response, so no image has a wrong number. */
function renderFrames({ usedFrames, frameChoice, previews, pendingImage }) {
  getElement("frames").hidden = !usedFrames || pendingImage !== null;
  getElement("reset-frames").disabled = !Object.keys(frameChoice).length;
  Object.keys(PHASE_LABELS).forEach((phase, index) => {
    setPreview(getElement(`preview-${phase}`), usedFrames && previews?.[index]);
  });
  if (!usedFrames) return;

  for (const [name, index] of Object.entries({ ...usedFrames.indices, ...frameChoice })) {
    const max = (name === "slice" ? usedFrames.sliceCount : usedFrames.frameCount) - 1;
    Object.assign(getElement(`frame-${name}`), { max, value: index, disabled: max === 0 });
    setText(getElement(`index-${name}`), String(index));
  }
}

function setPreview(imageElement, url) {
  imageElement.hidden = !url;
  if (!url) imageElement.removeAttribute("src");
  else if (imageElement.src !== url) imageElement.src = url;
}
