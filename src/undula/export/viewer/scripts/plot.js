// Draws a stretch of some curves, with their scales, on a 2D canvas.

import { clamp } from "./arrays.js";
import { formatCoordinate, formatNumber } from "./page.js";

const MARGIN = 28; // CSS pixels below the lanes, for the axis.
const COLOURS = { field: "--accent", reference: "--faint", error: "--warning" };

export class Plot {
  /**
   * Each lane has a `name`, a `range` and `curves`. A curve has `counts` at the samples, perhaps
   * `smooth` ones at each pixel, and `value` to convert them. Two meet at the share `wipe` across.
   */
  constructor(canvas, axis, start, span, lanes, wipe) {
    Object.assign(this, { canvas, axis, start, span, lanes, wipe });
    this.style = getComputedStyle(canvas);
    this.picture = new OffscreenCanvas(canvas.width, canvas.height);
    const pen = this.picture.getContext("2d");
    pen.font = `${12 * devicePixelRatio}px system-ui, sans-serif`;
    pen.lineWidth = 1.5 * devicePixelRatio;
    pen.lineJoin = "round";
    const bottom = canvas.height - MARGIN * devicePixelRatio;
    this.#ticks(pen, bottom);
    lanes.forEach((lane, n) =>
      this.#lane(pen, lane, (n * bottom) / lanes.length, bottom / lanes.length),
    );
  }

  /** With a line at the position `playhead`, if that is given. */
  draw(playhead) {
    const pen = this.canvas.getContext("2d");
    pen.clearRect(0, 0, this.canvas.width, this.canvas.height);
    pen.drawImage(this.picture, 0, 0);
    if (playhead)
      this.#ink(pen, "--ink").fillRect(this.#x(playhead), 0, devicePixelRatio, this.canvas.height);
  }

  #x(position) {
    return ((position - this.start) * this.canvas.width) / this.span;
  }

  #ink(pen, name) {
    pen.fillStyle = pen.strokeStyle = this.style.getPropertyValue(name);
    return pen;
  }

  /** At round coordinates where those are even, and else at round indices. */
  #ticks(pen, bottom) {
    const { axis, start, span } = this;
    const [zero, step] = axis.values || !axis.step ? [0, 1] : [-axis.start / axis.step, axis.step];
    const apart = roundStep((span * step * 110 * devicePixelRatio) / this.canvas.width) / step;
    for (let n = Math.ceil((start - zero) / apart); zero + n * apart < start + span; n++) {
      const x = Math.round(this.#x(zero + n * apart));
      this.#ink(pen, "--line").fillRect(x, 0, 1, this.canvas.height);
      const text = formatCoordinate(axis, zero + n * apart, apart / 10);
      this.#ink(pen, "--faint").fillText(
        text,
        x + 5 * devicePixelRatio,
        bottom + 18 * devicePixelRatio,
      );
    }
  }

  #lane(pen, { name, range: [low, high], curves }, top, height) {
    const { width } = this.canvas;
    const reach = high - low || 1;
    const y = (value) =>
      top + height * clamp(0.5 - (0.84 * (value - (low + high) / 2)) / reach, 0, 1);
    const apart = roundStep((reach * 60 * devicePixelRatio) / height);
    const levels = [];
    for (let n = Math.ceil(low / apart); n * apart <= high && levels.length < 50; n++)
      levels.push(n * apart);
    for (const level of levels)
      this.#ink(pen, "--line").fillRect(0, Math.round(y(level)), width, 1);
    this.#ink(pen, "--faint").fillRect(0, Math.round(top + height), width, 1);
    const split = curves.length > 1 ? Math.round(this.wipe * width) : width;
    curves.forEach((curve, n) => {
      this.#ink(pen, COLOURS[curve.layer]);
      const columns = n ? [split, width] : [0, split];
      if (curve.smooth) this.#line(pen, curve, columns, y);
      else this.#envelope(pen, curve, columns, y);
    });
    const inset = 6 * devicePixelRatio;
    this.#ink(pen, "--ink");
    for (const level of levels)
      pen.fillText(formatNumber(level, apart), inset, y(level) - inset / 2);
    if (this.lanes.length > 1)
      pen.fillText(name, width - inset - pen.measureText(name).width, top + 3 * inset);
  }

  /** The function itself, with a dot at each sample once there is room. */
  #line(pen, { smooth, counts, value }, [first, last], y) {
    pen.beginPath();
    for (let x = first; x < last; x++) {
      const joined = x > first && !Number.isNaN(value(smooth[x - 1]));
      pen[joined ? "lineTo" : "moveTo"](x + 0.5, y(value(smooth[x])));
    }
    pen.stroke();
    if (this.canvas.width / this.span < 12 * devicePixelRatio) return;
    for (let at = Math.ceil(this.start); at < this.start + this.span; at++) {
      if (this.#x(at) < first || this.#x(at) > last) continue;
      pen.beginPath();
      pen.arc(this.#x(at), y(value(counts[at])), 2.5 * devicePixelRatio, 0, 2 * Math.PI);
      pen.fill();
    }
  }

  /** In each column, from the least sample to the greatest. */
  #envelope(pen, { counts, value }, [first, last], y) {
    const sampleAt = (x) =>
      clamp(Math.round(this.start + (x * this.span) / this.canvas.width), 0, counts.length - 1);
    for (let x = first; x < last; x++) {
      let [least, most] = [Infinity, -Infinity];
      for (let at = sampleAt(x), end = sampleAt(x + 1); at <= end; at++) {
        if (counts[at] < least) least = counts[at];
        if (counts[at] > most && counts[at] < 1e38) most = counts[at];
      }
      if (most >= least)
        pen.fillRect(x, y(value(most)) - 0.5, 1, y(value(least)) - y(value(most)) + 1);
    }
  }
}

/** The next of 1, 2, 5, 10, 20, ... */
function roundStep(least) {
  const decade = 10 ** Math.floor(Math.log10(least));
  return decade * [1, 2, 5, 10].find((factor) => factor * decade >= least);
}
