// Entry point: events call actions, actions update the state, and the views render the state.

import { getElement } from "./dom.js";
import { focusFirstField, renderForm } from "./form-view.js";
import { formatSelectionName, listEntryFiles } from "./image-files.js";
import { renderConfirmation, renderImage } from "./image-view.js";
import { renderModel } from "./model-view.js";
import { POLL_INTERVAL_MS, openModel, pollModel, submitApiKey } from "./models.js";
import * as patient from "./patient.js";
import { predictIfAutomatic } from "./prediction.js";
import { renderPrintout } from "./printout-view.js";
import { renderResult } from "./result-view.js";
import { state, subscribe, updateState } from "./state.js";

function render(current) {
  renderModel(current);
  renderPrintout(current);
  renderConfirmation(current);
  if (!current.model) return;

  renderForm(current);
  renderImage(current);
  renderResult(current);
}

/** Show the default model's reference in the URL, once it is known. */
function updateFragment({ reference }) {
  if (reference && !location.hash) history.replaceState(null, "", `#${reference}`);
}

function openModelFromFragment() {
  openModel(location.hash.slice(1).replace("%40", "@"));
}

function addListener(id, eventType, listener) {
  getElement(id).addEventListener(eventType, listener);
}

function addModelListeners() {
  addListener("models", "change", ({ target }) => {
    history.pushState(null, "", `#${target.value}`);
    openModelFromFragment();
  });
  addListener("reload", "click", openModelFromFragment);
  addListener("dismiss", "click", () => updateState({ announcement: null }));
  addListener("key-form", "submit", (event) => {
    event.preventDefault();
    submitApiKey(getElement("key").value).then(() => state.isModelReady && focusFirstField());
    event.target.reset();
  });

  addEventListener("hashchange", openModelFromFragment);
  addEventListener("focus", pollModel);
  document.addEventListener("visibilitychange", pollModel);
  setInterval(pollModel, POLL_INTERVAL_MS);
}

function addPatientListeners() {
  addListener("patient", "submit", (event) => event.preventDefault());
  addListener("mark-unknown", "click", patient.markEmptyFieldsUnknown);
  addListener("calculate", "click", () => patient.calculate());
  addListener("new-patient", "click", () => {
    patient.startNewPatient();
    focusFirstField();
    scrollTo(0, 0);
  });

  addListener("confirm-same", "click", patient.confirmSamePatient);
  addListener("confirm-new", "click", patient.confirmNewPatient);
  addListener("confirm-cancel", "click", patient.cancelConfirmation);
  addListener("confirmation", "cancel", patient.cancelConfirmation);
}

function addImageListeners() {
  for (const id of ["files", "directory"]) {
    addListener(id, "change", ({ target }) => {
      const files = [...target.files];
      target.value = ""; // so that choosing the same files again fires this event
      if (!files.length) return;

      const directoryName = files[0].webkitRelativePath.split("/")[0];
      const name = directoryName || formatSelectionName(files.map((file) => file.name));
      patient.chooseImage(name, async () => files);
    });
  }

  addListener("frames", "input", ({ target }) => patient.chooseFrame(target.name, target.valueAsNumber));
  addListener("frames", "change", patient.submitFrameChoice);
  addListener("restore-slice", "click", patient.restoreSlice);
  addListener("reset-frames", "click", patient.resetFrameChoice);
}

/** Accept a drop anywhere, since the browser would otherwise leave the page to open the file. */
function addDropListeners() {
  // A dragged preview would arrive as a dropped file.
  addEventListener("dragstart", (event) => event.preventDefault());
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("drop", (event) => {
    event.preventDefault();
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    if (!items.length || !state.isModelReady || state.model.card.kind !== "image") return;

    const entries = items.map((item) => item.webkitGetAsEntry() ?? item.getAsFile());
    const listFiles = async () => (await Promise.all(entries.map(listEntryFiles))).flat();
    patient.chooseImage(formatSelectionName(entries.map((entry) => entry.name)), listFiles);
  });
}

function addPrintListeners() {
  for (const [id, isPrintingCard] of [["print-result", false], ["print-card", true]]) {
    addListener(id, "click", () => {
      updateState({ isPrintingCard });
      print();
    });
  }
  addEventListener("afterprint", () => updateState({ isPrintingCard: false }));
}

subscribe(render);
subscribe(updateFragment);
subscribe(predictIfAutomatic);
addModelListeners();
addPatientListeners();
addImageListeners();
addDropListeners();
addPrintListeners();
openModelFromFragment();
