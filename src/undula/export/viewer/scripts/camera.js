// A camera that turns about a target. `zoom` is the CSS pixels for each pixel of its own picture.

import { clamp } from "./arrays.js";

const TURN = 0.008; // Radians for each CSS pixel of a drag.

/** The sum of vectors times their weights. */
const combined = (vectors, weights) =>
  [0, 1, 2].map((n) => vectors.reduce((sum, vector, i) => sum + weights[i] * vector[n], 0));

export class Camera {
  /**
   * `home` has its `axes` (right, up and back, before any `turn` and `tilt`), `target`, `distance`,
   * and its picture's `size`, `focal` lengths and `centre`. At distance 0 it is orthographic.
   */
  constructor(canvas, home) {
    Object.assign(this, { canvas, home });
    this.reset();
  }

  reset() {
    Object.assign(this, this.home, { fitted: true });
    this.fit();
  }

  /** Follows the canvas's size, until the zoom is changed. */
  fit() {
    const { width, height } = this.canvas;
    this.whole = Math.min(width / this.size[0], height / this.size[1]) / devicePixelRatio;
    if (this.fitted) this.zoom = this.whole;
  }

  zoomTo(zoom) {
    this.zoom = clamp(zoom, Math.min(this.whole / 4, 1), 256 * this.whole);
    this.fitted = false;
  }

  orbit(dx, dy) {
    this.turn -= TURN * dx;
    this.tilt = clamp(this.tilt + TURN * dy, -Math.PI / 2, Math.PI / 2);
  }

  pan(dx, dy) {
    const [across, down] = this.focal.map((focal) => (this.distance || 1) / focal / this.zoom);
    const [right, up] = this.#directions;
    this.target = combined([this.target, right, up], [1, -dx * across, dy * down]);
  }

  /** For camera.glsl, on a target with a pixel for each `stride` of the canvas's, from `first` on. */
  uniforms(stride, first = [0, 0]) {
    const directions = this.#directions;
    const scale = this.zoom * devicePixelRatio;
    const centre = [this.canvas.width, this.canvas.height].map((room, n) => {
      const corner = Math.round((room - scale * this.size[n]) / 2);
      return (corner + scale * this.centre[n] - first[n]) / stride;
    });
    return {
      camera: directions.flat(),
      eye: combined([this.target, directions[2]], [1, this.distance]),
      centre,
      focal: this.focal.map((focal) => (focal * scale) / stride),
    };
  }

  get #directions() {
    const { sin, cos } = Math;
    const { axes, turn, tilt } = this;
    return [
      [cos(turn), 0, -sin(turn)],
      [-sin(turn) * sin(tilt), cos(tilt), -cos(turn) * sin(tilt)],
      [sin(turn) * cos(tilt), sin(tilt), cos(turn) * cos(tilt)],
    ].map((weights) => combined(axes, weights));
  }
}
