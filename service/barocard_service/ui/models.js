// Keeps the state's model equal to what its reference resolves to on the service.

import { fetchModel, fetchModelList, setApiKey } from "./api.js";
import { findFeature, getLabel, listInputFeatures } from "./labels.js";
import { NO_IMAGE, NO_PATIENT, state, updateState } from "./state.js";

export const POLL_INTERVAL_MS = 5000;

let refreshController = null; // of the refresh in flight

/** List the references that the model picker offers, each with its label. */
export function listReferences(modelList) {
  return modelList.flatMap(({ model: name, versions, aliases }) => {
    const otherAliases = Object.keys(aliases).filter((alias) => alias !== "production");
    const options = otherAliases.map((alias) => ({ reference: `${name}@${alias}`, label: `${name} (${alias})` }));

    if ("production" in aliases) return [{ reference: name, label: name }, ...options];
    if (options.length || !versions.length) return options;
    return [{ reference: `${name}@${versions.at(-1)}`, label: `${name} (not promoted)` }];
  });
}

/** Whether two responses came from the same version of the same model. */
export function isSameVersion(first, second) {
  // After a registry is restored from a backup, one version number can name another model.
  return first.model === second.model && first.version === second.version && first.checksum === second.checksum;
}

/** Open the model that `reference` names, or the default one if it is empty. */
export function openModel(reference) {
  updateState({ reference, isModelReady: false, modelError: null, announcement: null });
  return refreshModel();
}

export function submitApiKey(key) {
  setApiKey(key);
  updateState({ isKeyEntered: true });
  return openModel(state.reference);
}

export function pollModel() {
  if (document.hidden || refreshController || state.modelError?.needsKey) return;
  refreshModel();
}

/** Fetch the model again. This cancels an earlier refresh, so responses cannot be reordered. */
export async function refreshModel() {
  refreshController?.abort();
  refreshController = new AbortController();
  const { signal } = refreshController;

  try {
    const modelList = await fetchModelList(signal);
    const reference = state.reference || getDefaultReference(modelList);
    updateState({ modelList, reference });
    applyModel(await fetchModel(reference, signal));
  } catch (error) {
    if (signal.aborted) return;
    // A failed poll says nothing about the model, so the page stays usable, and says so.
    if (error.isTransient && state.isModelReady) updateState({ isVersionUnchecked: true });
    else updateState({ isModelReady: false, modelError: error });
  } finally {
    if (!signal.aborted) refreshController = null;
  }
}

function getDefaultReference(modelList) {
  const references = listReferences(modelList).map((option) => option.reference);
  if (!references.length) throw new Error("The registry has no models yet.");
  return references.find((reference) => !reference.includes("@")) ?? references[0];
}

function applyModel(model) {
  const ready = { isModelReady: true, modelError: null, isVersionUnchecked: false };

  if (state.model?.model !== model.model) updateState({ ...ready, ...NO_PATIENT, model });
  else if (isSameVersion(state.model, model)) updateState(ready);
  else updateState({ ...ready, ...migratePatient(model), model });
}

/** Keep the inputs and the image that mean the same to another version, and announce it. */
function migratePatient(model) {
  const oldCard = state.model.card;
  const newCard = model.card;

  const isStillValid = ([name, { text }]) => {
    const oldFeature = findFeature(oldCard, name);
    const newFeature = findFeature(newCard, name);
    if (!newFeature || newFeature.formula || newFeature.type !== oldFeature.type || newFeature.unit !== oldFeature.unit) return false;
    if (oldFeature.unknown_codes?.join() !== newFeature.unknown_codes?.join()) return false;
    return newFeature.type === "number" || !text || newFeature.levels.includes(text);
  };
  const inputs = new Map([...state.inputs].filter(isStillValid));
  const scoredValues = state.scoredValues && new Map([...state.scoredValues].filter(([name]) => inputs.has(name)));
  const isImageValid = oldCard.preprocessing?.kind === newCard.preprocessing?.kind;

  const sentences = [`The model changed from version ${state.model.version} to version ${model.version}.`];
  const cleared = listInputFeatures(newCard).filter(({ name }) => state.inputs.has(name) && !inputs.has(name));
  if (cleared.length) sentences.push(`Enter again: ${cleared.map(getLabel).join(", ")}.`);

  return { inputs, scoredValues, announcement: sentences.join(" "), ...(isImageValid ? {} : NO_IMAGE) };
}
