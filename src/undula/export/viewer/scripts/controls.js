// The panel's controls. Each is a native input, so the keyboard and screen readers know it.

import { element, formatNumber, labelled } from "./page.js";

export const section = (...children) => element("section", {}, ...children);
export const row = (...children) => element("div", { className: "row" }, ...children);
const caption = (text) => element("span", { className: "label", title: text }, text);

export function button(text, onclick) {
  return element("button", { type: "button", onclick }, text);
}

export function toggle(label, changed) {
  const box = element("input", { type: "checkbox", onchange: () => changed(box.checked) });
  return element("label", { className: "row" }, caption(label), box);
}

/** One of several names, as a menu. `changed` gets its place. It has `set`, as the others below do. */
export function menu(label, names, changed) {
  const options = names.map((name) => element("option", {}, name));
  const select = element("select", { onchange: () => changed(select.selectedIndex) }, ...options);
  const made = element("label", { className: "row" }, caption(label), labelled(select, label));
  return Object.assign(made, {
    hidden: names.length < 2,
    set: (at) => (select.selectedIndex = at),
  });
}

/** As `menu`, with all the names in sight if they fit. */
export function segments(label, names, changed) {
  if (names.join("  ").length > 34) return menu(label, names, changed);
  const inputs = names.map((_, at) => {
    return element("input", {
      type: "radio",
      name: label,
      checked: !at,
      onchange: () => changed(at),
    });
  });
  const options = names.map((name, at) => element("label", {}, inputs[at], name));
  const made = element("div", { className: "segments", role: "radiogroup" }, ...options);
  const set = (at) => (inputs[at].checked = true);
  return Object.assign(labelled(made, label), { hidden: names.length < 2, set });
}

export function numberBox(label, changed, note) {
  const box = labelled(element("input", { type: "number", step: "any" }), label);
  box.onchange = () => Number.isFinite(box.valueAsNumber) && changed(box.valueAsNumber);
  const set = (value, resolution) => (box.value = formatNumber(value, resolution));
  return Object.assign(row(caption(label), note, box), { set });
}

/** A slider below a box, which takes any number. `set` also takes the slider's new range. */
export function slider(label, changed, note, beside) {
  const head = numberBox(label, changed, note);
  const track = element("input", { type: "range", oninput: () => changed(track.valueAsNumber) });
  const set = (value, min, max, step) => {
    Object.assign(track, { min, max, step, value });
    head.set(value, Math.min(step, Math.abs(value) || step) / 100);
  };
  return Object.assign(element("div", {}, head, row(labelled(track, `${label} slider`), beside)), {
    set,
  });
}
