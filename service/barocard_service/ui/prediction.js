// Requests the prediction for the current state. updateState() aborts it if that state changes.

import { ApiError, postRecord, postUpload } from "./api.js";
import { checkFrames } from "./frames.js";
import { parseInputs } from "./inputs.js";
import { isSameVersion, refreshModel } from "./models.js";
import { state, updateState } from "./state.js";

const TYPING_DEBOUNCE_MS = 120;

/** Whether a prediction can be requested, and none is in flight or on screen. */
export function canPredict(current) {
  if (!current.isModelReady || current.request || current.result || current.pendingImage) return false;
  if (current.model.card.kind === "image" && !current.image) return false;
  return parseInputs(current).isComplete;
}

/** A card is scored as the user types. An image model uploads only when the user asks. */
export function predictIfAutomatic(current) {
  if (canPredict(current) && current.model.card.kind === "card" && !current.requestError) {
    requestPrediction(TYPING_DEBOUNCE_MS);
  }
}

export async function requestPrediction(delayMs = 0) {
  const controller = new AbortController();
  const { signal } = controller;
  const { values } = parseInputs(state);
  const record = Object.fromEntries(values);
  updateState({ request: { controller, uploadedFraction: 0 }, requestError: null });

  await new Promise((resolve) => setTimeout(resolve, delayMs));
  if (signal.aborted) return;

  try {
    const files = state.usedSeries?.files ?? state.image?.files;
    const response = await sendInputs(record, files, controller);
    if (!isSameVersion(response, state.model)) {
      await refreshModel(); // a new version aborts this request
      throw new ApiError("The model's version changed during the request.");
    }
    if (signal.aborted) return;

    const [prediction] = response.predictions;
    const usage = getImageUsage(prediction, files);
    const frameCheck = checkFrames(prediction.frames, usage.automaticFrames, prediction.preview?.frames);
    const result = { prediction, record, frameCheck, time: new Date() };
    updateState({ request: null, result, scoredValues: values, editedNames: new Set(), isVersionUnchecked: false, ...usage });
  } catch (error) {
    if (!signal.aborted) handleError(error);
  }
}

/** Post to the reference, not to the version, so that a withdrawn version never scores. */
function sendInputs(record, files, controller) {
  if (!files) return postRecord(state.reference, record, controller.signal);

  const upload = { files, frames: state.frameChoice, series: state.seriesChoice };
  const onProgress = (uploadedFraction) => updateState({ request: { controller, uploadedFraction } });
  return postUpload(state.reference, record, upload, controller.signal, onProgress);
}

/** Get the state's record of the series and frames that the service used. */
function getImageUsage({ preview, frames, series }, uploadedFiles) {
  if (!preview) return {};

  const seriesFiles = series?.files.length ? series.files.map((index) => uploadedFiles[index]) : uploadedFiles;
  return {
    previews: preview.images,
    identity: { thumbnail: preview.images[0], studyDate: preview.study_date },
    usedSeries: { numbers: preview.series_numbers, files: seriesFiles },
    automaticFrames: Object.keys(state.frameChoice).length ? state.automaticFrames : frames,
    usedFrames: frames ? { indices: frames, sliceCount: preview.slices, frameCount: preview.frames } : null,
  };
}

function handleError(error) {
  if (error.needsKey) {
    updateState({ isModelReady: false, modelError: error });
    return;
  }

  const seriesOptions = error.errors?.find((entry) => entry.series)?.series ?? state.seriesOptions;
  updateState({ request: null, requestError: error, seriesOptions });
  // The reference may now resolve to a version with other features, or to none.
  if (!error.isTransient) refreshModel();
}
