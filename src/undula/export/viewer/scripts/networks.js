// A term of a field that is a tiled FKAN. fields/tiling.py defines the spans and their fades.

import { clamp, listOf } from "./arrays.js";

export class Networks {
  constructor(gpu, spec) {
    Object.assign(this, spec, { gpu, weights: gpu.list(spec.weights) });
    const count = (product, along) => product * along.length;
    this.strides = this.spans.map((_, axis) => this.spans.slice(axis + 1).reduce(count, 1));
  }

  /** A texture of its values on a lattice, as in table.js. */
  draw({ lines, plane, group }) {
    const { gpu, weights, strides, defines } = this;
    const size = plane.map((axis) => lines[axis].length);
    const width = Math.max(...size);
    const data = new Float32Array(4 * width * lines.length);
    lines.forEach((line, axis) => {
      line.forEach((position, n) => data.set(this.#place(axis, position), 4 * (axis * width + n)));
    });
    const places = gpu.scratch(width, lines.length, data);
    const uniforms = { weights, places, plane, strides, group, corners: 2 ** lines.length };
    return gpu.run("tiles", gpu.scratch(...size), uniforms, { defines });
  }

  dispose() {
    this.gpu.free(this.weights);
  }

  #place(axis, position) {
    const spans = this.spans[axis];
    position = clamp(position, -0.5, spans.at(-1)[1]);
    const first = spans.findIndex(([, high]) => position <= high);
    const both = listOf(2, (n) => spans[first + n] ?? spans[first]);
    const angles = both.map(
      ([low, high]) => this.arc * ((2 * (position - low)) / (high - low) - 1),
    );
    const t =
      both[0] === both[1] ? 0 : clamp((position - both[1][0]) / (both[0][1] - both[1][0]), 0, 1);
    return [first, ...angles, t ** 3 * (10 + t * (6 * t - 15))];
  }
}
