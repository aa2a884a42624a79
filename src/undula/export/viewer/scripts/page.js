// The parts of the page that every view shares, and the loop that redraws them.

import { Unsupported } from "./gpu.js";

export const byId = (id) => document.getElementById(id);
export const stage = byId("stage");
let busy = 0;

/** Children that are strings become text, never markup. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

export function labelled(made, label) {
  made.setAttribute("aria-label", label);
  return made;
}

export function fillList(id, pairs) {
  const items = pairs.flatMap(([key, text]) => [element("dt", {}, key), element("dd", {}, text)]);
  byId(id).replaceChildren(...items);
}

export function showReadout(place = "", value = "") {
  byId("place").textContent = place;
  byId("value").textContent = value;
}

export function showMessage(text) {
  Object.assign(byId("message"), { textContent: text, hidden: false });
}

/** Marks the stage as busy during some work, and tells the reader if that fails. */
export async function working(work) {
  stage.setAttribute("aria-busy", ++busy > 0);
  try {
    await work();
  } catch (error) {
    if (error instanceof Unsupported) return showMessage(error.message);
    showMessage(`This browser could not draw the field (${error.message}); use “undula render”.`);
    throw error;
  } finally {
    stage.setAttribute("aria-busy", --busy > 0);
  }
}

/**
 * Returns a function that asks for `task` to run: once a frame at most, and never twice at once.
 * A long task should stop when its argument, a function, says that it is out of date: that it has
 * been asked for again, and has had so many milliseconds.
 */
export function onDemand(task, signal) {
  const PATIENCE = 150; // Milliseconds. A task that is quicker is shown, however often it is asked.
  let [wanted, running] = [false, null];
  async function loop() {
    while (wanted) {
      await new Promise(requestAnimationFrame);
      wanted = false;
      const started = performance.now();
      const stale = (patience = PATIENCE) =>
        signal.aborted || (wanted && performance.now() - started >= patience);
      if (!signal.aborted) await task(stale);
    }
  }
  return () => {
    wanted = true;
    return (running ??= working(() => loop().finally(() => (running = null))));
  };
}

/** Keeps a canvas at one pixel for each of the screen's, and says when that changes its size. */
export function fillStage(canvas, resized, signal) {
  const resize = () => {
    const size = [stage.clientWidth, stage.clientHeight].map((side) => {
      return Math.max(Math.round(side * devicePixelRatio), 1);
    });
    if (size[0] !== canvas.width || size[1] !== canvas.height) [canvas.width, canvas.height] = size;
    resized();
  };
  const observer = new ResizeObserver(resize);
  observer.observe(stage);
  addEventListener("resize", resize, { signal }); // Also when only the screen's density changes.
  signal.addEventListener("abort", () => observer.disconnect());
  resize();
}

/** With the digits that tell apart numbers `resolution` apart. */
export function formatNumber(value, resolution = Math.abs(value) / 1000) {
  const digits = Math.floor(Math.log10(Math.abs(value))) - Math.floor(Math.log10(resolution)) + 1;
  if (!(digits > 0)) return "0";
  const rounded = Number(value.toPrecision(Math.min(digits, 15)));
  const plain = Math.abs(rounded) >= 1e-4 && (Math.abs(rounded) < 1e6 || resolution <= 1);
  return plain ? String(rounded) : rounded.toExponential();
}

/** A position along an axis, in its coordinates if it has any. */
export function formatCoordinate(axis, position, resolution = 0.01) {
  const index = Math.min(Math.max(Math.round(position), 0), axis.size - 1);
  if (axis.labels) return axis.labels[index];
  if (axis.start === undefined) return formatNumber(position, resolution);
  const below = Math.max(Math.min(Math.floor(position), axis.size - 2), 0);
  const known = axis.values?.[below] ?? axis.start + axis.step * below;
  const step = axis.values && axis.size > 1 ? axis.values[below + 1] - known : axis.step;
  const value = known + step * (position - below);
  const text = formatNumber(value, Math.abs(step) * resolution || undefined);
  const compass = { degrees_north: "NS", degrees_east: "EW" }[axis.units];
  if (compass) return `${text.replace(/^-/, "")}°${compass[Number(value < 0)]}`;
  return axis.units ? `${text} ${axis.units}` : text;
}
