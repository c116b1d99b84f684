// Renders the one-page printout of a result. Without a result, the blank card prints instead.

import { createElement, getElement } from "./dom.js";
import { PHASE_LABELS } from "./frames.js";
import { describeImage } from "./image-view.js";
import { describeNotice, describeTarget, formatValue, getTitle } from "./labels.js";
import { describeVersion } from "./model-view.js";
import { createDetails, createHeadline } from "./result-parts.js";
import { getShownValues } from "./rules.js";

// The printable height of Letter, which is shorter than A4, less a margin for a printer's fonts.
const PAGE_HEIGHT_PX = (245 * 96) / 25.4;
const MIN_ZOOM = 0.3;
const ZOOM_STEP = 0.96;

let renderedResult = null;
let renderedVersion = "";

export function renderPrintout(state) {
  const { result, isPrintingCard } = state;
  document.body.classList.toggle("prints-result", result !== null && !isPrintingCard);
  const version = result ? describeVersion(state) : "";
  if (result === renderedResult && version === renderedVersion) return;

  renderedResult = result;
  renderedVersion = version;
  const container = getElement("printout");
  container.replaceChildren(...(result ? [createPrintout(state)] : []));
  if (result) fitToPage(container);
}

/** Lay the printout out at the paper's width, and scale it down until it fits on one page. */
function fitToPage(container) {
  container.classList.add("measured");
  for (let zoom = ZOOM_STEP; container.offsetHeight > PAGE_HEIGHT_PX && zoom > MIN_ZOOM; zoom *= ZOOM_STEP) {
    container.firstChild.style.zoom = zoom;
  }
  container.classList.remove("measured");
}

function createPrintout(state) {
  const { model, result } = state;
  const time = result.time.toLocaleString("en-GB", { dateStyle: "long", timeStyle: "short" });
  const valueTable = model.card.features.length > 0 && createValueTable(model.card, result);

  return createElement(
    "article",
    {},
    createElement("p", { className: "origin" }, `barocard · ${describeVersion(state)} · calculated ${time}`),
    createElement("p", { className: "patient-line" }, "Patient"),
    createElement("h2", {}, describeTarget(model.card)),
    ...createHeadline(model, result),
    createElement(
      "div",
      { className: "columns" },
      createElement("div", {}, valueTable, state.image && createImageSection(state)),
      createElement("div", {}, ...createDetails(model, result)),
    ),
    createElement("p", { className: "notice" }, describeNotice(model)),
  );
}

function createValueTable(card, result) {
  const values = getShownValues(card, result);
  const createRow = (feature) =>
    createElement(
      "tr",
      {},
      createElement("th", { scope: "row" }, getTitle(feature), feature.formula && " (derived)"),
      createElement("td", {}, formatValue(feature, values[feature.name])),
    );
  const features = card.features.toSorted((a, b) => Boolean(a.formula) - Boolean(b.formula));
  const body = createElement("tbody", {}, ...features.map(createRow));
  return createElement("table", { className: "values" }, createElement("caption", {}, "Values"), body);
}

function createImageSection(state) {
  const { frames } = state.result.prediction;
  const describeFrame = (name) => `${frames[name]}${name in state.frameChoice ? " (by hand)" : ""}`;
  const captions = frames
    ? Object.entries(PHASE_LABELS).map(([phase, label]) => `${label}, frame\u00a0${describeFrame(phase)}`)
    : ["As scored"];
  const createFigure = (caption, index) =>
    createElement(
      "figure",
      {},
      createElement("img", { src: state.previews[index], alt: "" }),
      createElement("figcaption", {}, caption),
    );

  return createElement(
    "section",
    {},
    createElement("h3", {}, `Image: ${state.image.name}`),
    createElement("p", { className: "hint" }, describeImage(state), frames && ` · slice ${describeFrame("slice")}`),
    createElement("div", { className: "figures" }, ...captions.map(createFigure)),
  );
}
