// Showing a field beside its reference.

import { clamp } from "./arrays.js";
import { element, labelled, stage } from "./page.js";

/** The line between the reference and the field. Its `share` is how far across the stage it is. */
export function wipe(moved) {
  const tags = ["Reference", "Field"].map((text) => element("span", { className: "tag" }, text));
  const made = element(
    "div",
    { className: "wipe", role: "slider", tabIndex: 0, hidden: true },
    ...tags,
  );
  const place = (share) => {
    made.share = clamp(share, 0, 1);
    made.style.left = `${100 * made.share}%`;
    made.setAttribute("aria-valuenow", Math.round(100 * made.share));
  };
  made.onpointerdown = (event) => made.setPointerCapture(event.pointerId);
  made.onpointermove = (event) => {
    if (!made.hasPointerCapture(event.pointerId)) return;
    place((event.clientX - stage.getBoundingClientRect().left) / stage.clientWidth);
    moved();
  };
  made.onkeydown = (event) => {
    const step = { ArrowLeft: -0.02, ArrowRight: 0.02, Home: -1, End: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    place(made.share + step);
    moved();
  };
  place(0.5);
  return labelled(made, "Wipe between the reference and the field");
}

export const COMPARISONS = ["Field", "Wipe", "Reference", "Error"];
/** For each comparison, the layers to the left and to the right of the wipe. */
export const LAYERS = {
  Field: ["field"],
  Wipe: ["reference", "field"],
  Reference: ["reference"],
  Error: ["error"],
};
