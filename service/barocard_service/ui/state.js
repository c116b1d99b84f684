// The page's only state. Every view is rendered from it, and nothing is persisted.
//
// Values are replaced, never mutated, so identity tells whether one changed. updateState() holds
// the invariant: a result exists only for the model, inputs and image that are in the state.

/** The state of the patient's image before one is loaded. */
export const NO_IMAGE = Object.freeze({
  image: null, // { name, files, skippedCount }
  pendingImage: null, // the same, until it is read (files is null) and confirmed
  imageError: null, // why the last chosen image was not loaded
  frameChoice: {}, // the frame indices that the user set
  seriesChoice: null, // the series number that the user chose
  seriesOptions: [], // the series numbers that the service could not choose between
  usedSeries: null, // { numbers, files } from the last response
  usedFrames: null, // { indices, sliceCount, frameCount } from the last response
  automaticFrames: null, // the indices that the service chose when the user had chosen none
  identity: null, // { thumbnail, studyDate }, by which the user recognizes the image
});

export const NO_PATIENT = Object.freeze({
  inputs: new Map(), // by feature name: { text, isUnknown }
  draftField: null, // the feature being typed, whose error is not shown yet
  scoredValues: null, // by feature name: the values of the last result, if the patient had one
  editedNames: new Set(), // the features that were entered since that result
  ...NO_IMAGE,
});

const NO_RESULT = Object.freeze({
  request: null, // { controller, uploadedFraction } while a prediction is in flight
  result: null, // { prediction, record, frameCheck, time }
  requestError: null,
  isConfirmingRecord: false,
});

const PREVIEW_DEPENDENCIES = ["model", "image", "frameChoice", "seriesChoice"];
const RESULT_DEPENDENCIES = [...PREVIEW_DEPENDENCIES, "isModelReady", "inputs", "pendingImage"];

const listeners = [];

export let state = Object.freeze({
  modelList: [],
  reference: "", // NAME, NAME@ALIAS or NAME@VERSION, as in the URL's fragment
  model: null, // the last response of GET /v1/models/{reference}
  isModelReady: false, // whether `model` is what `reference` resolves to, and may be used
  modelError: null,
  isVersionUnchecked: false, // whether the last attempt to confirm `model` failed
  isKeyEntered: false,
  announcement: null,
  isPrintingCard: false,
  previews: null, // the data URLs of the frames that the network saw
  ...NO_PATIENT,
  ...NO_RESULT,
});

/** Apply `changes`, drop what depended on the old values, and notify the listeners. */
export function updateState(changes) {
  const hasChanged = (key) => key in changes && changes[key] !== state[key];
  const invalidated = {};

  if (PREVIEW_DEPENDENCIES.some(hasChanged)) invalidated.previews = null;
  if (RESULT_DEPENDENCIES.some(hasChanged)) {
    state.request?.controller.abort();
    Object.assign(invalidated, NO_RESULT);
  }
  // An error about a file that was not loaded lasts only until the user's next action.
  const isNextAction = [...RESULT_DEPENDENCIES, "request"].some(hasChanged);
  if (isNextAction && !changes.imageError) invalidated.imageError = null;

  state = Object.freeze({ ...state, ...changes, ...invalidated });
  for (const listener of listeners) listener(state);
}

export function subscribe(listener) {
  listeners.push(listener);
}
