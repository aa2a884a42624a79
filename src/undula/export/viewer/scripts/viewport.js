// Where a plane of a field lies on the canvas. Pairs are [across, down].

import { clamp, listOf } from "./arrays.js";

const CLOSEST = 256; // CSS pixels a sample.

export class Viewport {
  /** It shows the whole plane, and goes on doing so until it is moved. */
  constructor(canvas, [across, down]) {
    Object.assign(this, { canvas, sizes: [across.size, down.size], fitted: true });
    this.flips = [Boolean(across.left), Boolean(down.up)];
    const alike = across.spacing && down.spacing && across.measure === down.measure;
    const ratio = alike ? across.spacing / down.spacing : 1;
    // Coordinates that would make a sliver of the plane are not in one unit.
    const sliver = ratio !== 1 && Math.abs(Math.log((ratio * across.size) / down.size)) > 3;
    this.aspect = sliver ? [1, 1] : [Math.max(ratio, 1), Math.max(1 / ratio, 1)];
    this.fit();
  }

  get room() {
    return [this.canvas.width, this.canvas.height];
  }

  /** The zoom at which the plane just fits. */
  get #whole() {
    const zooms = this.room.map((room, n) => room / this.sizes[n] / this.aspect[n]);
    return Math.min((0.94 * Math.min(...zooms)) / devicePixelRatio, CLOSEST);
  }

  fit() {
    Object.assign(this, {
      zoom: this.#whole,
      centre: this.sizes.map((size) => size / 2),
      fitted: true,
    });
  }

  pan(...pixels) {
    this.centre = this.centre.map((at, n) => {
      return clamp(at - pixels[n] / this.zoom / this.aspect[n], 0, this.sizes[n]);
    });
    this.fitted = false;
  }

  /** The point at `place`, in CSS pixels, stays where it is. */
  zoomTo(zoom, place = this.room.map((room) => room / 2 / devicePixelRatio)) {
    const before = this.zoom;
    this.zoom = clamp(zoom, Math.min(this.#whole / 2, 0.5), CLOSEST);
    const offsets = place.map((at, n) => at - this.room[n] / 2 / devicePixelRatio);
    this.pan(...offsets.map((offset) => offset * (1 - this.zoom / before)));
  }

  /**
   * In the canvas's pixels: those to a sample, the plane's first corner, and the box that it covers.
   * The corner is a whole pixel, so a zoom of 1 shows the samples themselves.
   */
  get placement() {
    const scales = this.aspect.map((aspect) => aspect * this.zoom * devicePixelRatio);
    const corner = this.room.map((room, n) => Math.round(room / 2 - this.centre[n] * scales[n]));
    const start = corner.map((at, n) => clamp(at, 0, this.room[n] - 1));
    const size = corner.map((at, n) => {
      return (
        clamp(Math.round(at + this.sizes[n] * scales[n]), start[n] + 1, this.room[n]) - start[n]
      );
    });
    return { scales, corner, start, size };
  }

  /** The index coordinates of `count` pixels along one direction, from the `first` on. */
  positions({ scales, corner }, n, first, count) {
    return listOf(count, (pixel) =>
      this.#position(n, (first + pixel + 0.5 - corner[n]) / scales[n]),
    );
  }

  /** The index coordinates of the pixel at a place in CSS pixels, or else of the centre. */
  point(place) {
    if (!place) return this.centre.map((at, n) => this.#position(n, at));
    const { placement } = this;
    return place.map(
      (at, n) => this.positions(placement, n, Math.floor(at * devicePixelRatio), 1)[0],
    );
  }

  /** Puts the centre on a sample, so many on from the one that it is nearest to. */
  step(...samples) {
    this.centre = this.centre.map(
      (at, n) => clamp(Math.floor(at) + samples[n], 0, this.sizes[n] - 1) + 0.5,
    );
    this.fitted = false;
  }

  #position(n, distance) {
    return this.flips[n] ? this.sizes[n] - 0.5 - distance : distance - 0.5;
  }
}
