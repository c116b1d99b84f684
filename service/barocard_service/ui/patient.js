// The user's actions on the patient, and the checks that keep two patients' data separate.

import { readImageFiles } from "./image-files.js";
import { EMPTY_INPUT, parseInputs } from "./inputs.js";
import { listInputFeatures } from "./labels.js";
import { canPredict, requestPrediction } from "./prediction.js";
import { NO_IMAGE, NO_PATIENT, state, updateState } from "./state.js";

const FRAME_DEBOUNCE_MS = 300; // each arrow key on a slider is one choice

export function startNewPatient() {
  updateState(NO_PATIENT);
}

/** Change the `text` or `isUnknown` of one field. */
export function editField(name, changes) {
  const input = { ...(state.inputs.get(name) ?? EMPTY_INPUT), ...changes };
  const editedNames = new Set(state.editedNames).add(name);
  updateState({ inputs: new Map(state.inputs).set(name, input), draftField: name, editedNames });
}

/** End the current edit, so that its error shows. */
export function commitFields() {
  updateState({ draftField: null });
}

export function markEmptyFieldsUnknown() {
  const inputs = new Map(state.inputs);
  for (const { name } of listInputFeatures(state.model.card)) {
    if (!inputs.get(name)?.text.trim()) inputs.set(name, { text: "", isUnknown: true });
  }
  updateState({ inputs, draftField: null });
}

/** Read a new image. `listFiles` resolves to its File objects. */
export async function chooseImage(name, listFiles) {
  const pendingImage = { name, files: null };
  updateState({ pendingImage, imageError: null });

  try {
    const image = { name, ...(await readImageFiles(listFiles)) };
    if (state.pendingImage !== pendingImage) return;

    const hasScoredValues = [...(state.scoredValues?.keys() ?? [])].some((name) => !state.editedNames.has(name));
    if (hasScoredValues) updateState({ pendingImage: image });
    else updateState({ ...NO_IMAGE, image, scoredValues: null });
  } catch (error) {
    if (state.pendingImage !== pendingImage) return;
    updateState({ pendingImage: null, imageError: `“${name}” was not loaded. ${error.message}` });
  }
}

export function chooseFrame(name, index) {
  updateState({ frameChoice: { ...state.frameChoice, [name]: index } });
}

export function submitFrameChoice() {
  calculate(FRAME_DEBOUNCE_MS);
}

export function resetFrameChoice() {
  updateState({ frameChoice: {} });
  calculate();
}

/** Return to the last slice that was scored, and keep the choice of frames. */
export function restoreSlice() {
  chooseFrame("slice", state.usedFrames.indices.slice);
  calculate();
}

export function chooseSeries(seriesChoice) {
  updateState({ seriesChoice, frameChoice: {}, usedSeries: null, usedFrames: null, automaticFrames: null });
  calculate();
}

/** Request a prediction, unless the user must first confirm whose record this is. */
export function calculate(delayMs = 0) {
  commitFields();
  if (!canPredict(state)) return;

  if (state.image && isRecordRetyped()) updateState({ isConfirmingRecord: true });
  else requestPrediction(delayMs);
}

export function confirmSamePatient() {
  const scoredValues = parseInputs(state).values;
  if (state.pendingImage) {
    updateState({ ...NO_IMAGE, image: state.pendingImage, scoredValues, editedNames: new Set() });
    return;
  }
  updateState({ isConfirmingRecord: false, scoredValues });
  calculate();
}

/** Keep only what was entered since the last result: the new image, and the retyped values. */
export function confirmNewPatient() {
  const inputs = new Map([...state.inputs].filter(([name]) => state.editedNames.has(name)));
  updateState({ ...NO_PATIENT, inputs, image: state.pendingImage });
}

export function cancelConfirmation() {
  updateState({ pendingImage: null, isConfirmingRecord: false });
}

/** One changed value is a correction, unless it is at least half of what was known. */
function isRecordRetyped() {
  const { values } = parseInputs(state);
  const scoredEntries = [...(state.scoredValues ?? [])];
  const changedCount = scoredEntries.filter(([name, value]) => values.get(name) !== value).length;
  const knownCount = scoredEntries.filter(([, value]) => value !== null).length;
  return changedCount > 1 || (changedCount === 1 && knownCount <= 2);
}
