// Which plane of a volume is shown, and where it lies along the other axes.

import { clamp } from "./arrays.js";
import { button, section, segments, slider } from "./controls.js";
import { element, formatCoordinate, labelled } from "./page.js";

const FRAME = 0.1; // Seconds, in playing an axis that has no rate.

export class Position {
  #playing = null;

  /** `changed` gets whether the plane did, and returns a promise of its picture. */
  constructor({ axes, planes }, changed, signal, before) {
    Object.assign(this, { axes, planes, changed });
    this.point = before?.point ?? axes.map(({ size, time }) => (time ? 0 : size >> 1));
    this.plane = before?.plane ?? planes[0].axes;
    this.sliders = axes.map(({ name }, axis) => {
      const note = element("span", { className: "note" });
      const play = labelled(
        button("▶", () => this.play(axis)),
        `Play ${name}`,
      );
      const made = slider(name, (position) => this.moveTo(axis, position), note, play);
      return Object.assign(made, { note, play });
    });
    this.menu = segments(
      "Plane",
      planes.map(({ name }) => name),
      (at) => this.turnTo(at),
    );
    this.element = section(this.menu, ...this.sliders);
    signal.addEventListener("abort", () => (this.#playing = null));
    this.#refresh();
  }

  /** The axes that have a slider: those in space first. */
  get free() {
    const free = [...this.axes.keys()].filter((axis) => !this.sliders[axis].hidden);
    return free.sort((a, b) => this.axes[a].time - this.axes[b].time);
  }

  get keys() {
    const step = (which, by) => () => {
      const axis = this.free.at(which);
      if (axis !== undefined) this.moveTo(axis, Math.round(this.point[axis]) + by);
    };
    return {
      PageUp: step(0, 1),
      PageDown: step(0, -1),
      ".": step(-1, 1),
      ",": step(-1, -1),
      " ": () => this.free.length && this.play(this.free.at(-1)),
      p: () => this.turnTo((this.#planeNumber + 1) % this.planes.length),
    };
  }

  moveTo(axis, position) {
    this.point[axis] = clamp(position, -0.5, this.axes[axis].size - 0.5);
    this.#refresh();
    return this.changed(false);
  }

  turnTo(number) {
    [this.plane, this.#playing] = [this.planes[number].axes, null];
    this.#refresh();
    this.changed(true);
  }

  /** Starts or stops. It shows every frame, and slows down if it must. */
  async play(axis) {
    const playing = (this.#playing = this.#playing?.axis === axis ? null : { axis });
    const { size, step, units } = this.axes[axis];
    const seconds = units === "s" && step > 0 && step < 1 ? step : FRAME;
    while (playing && playing === this.#playing) {
      const shown = this.moveTo(axis, (Math.round(this.point[axis]) + 1) % size);
      await Promise.all([shown, new Promise((resolve) => setTimeout(resolve, 1000 * seconds))]);
    }
    this.#refresh();
  }

  get #planeNumber() {
    return this.planes.findIndex(({ axes }) => String(axes) === String(this.plane));
  }

  #refresh() {
    this.menu.set(this.#planeNumber);
    this.sliders.forEach((made, axis) => {
      const own = this.axes[axis];
      made.hidden = own.size === 1 || this.plane.includes(axis);
      made.set(this.point[axis], 0, own.size - 1, 1);
      made.note.textContent =
        "start" in own || own.labels ? formatCoordinate(own, this.point[axis]) : "";
      made.play.textContent = this.#playing?.axis === axis ? "❚❚" : "▶\ufe0e";
    });
  }
}
