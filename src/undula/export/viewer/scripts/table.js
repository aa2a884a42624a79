// A term of a field that has a number at each point of a grid, and a kernel for between them.
//
// A *lattice* has `lines`, the positions along each axis; a `plane`, the two axes that have more
// than one; and a `group`, which picks four components.

import { clamp } from "./arrays.js";
import { kernelTaps, nearestTaps, resample } from "./taps.js";

export class Table {
  constructor(gpu, spec) {
    Object.assign(this, spec, { gpu });
    this.size = this.shape.reduce((a, b) => a * b);
    this.strides = this.shape.map((_, axis) =>
      this.shape.slice(axis + 1).reduce((a, b) => a * b, 1),
    );
  }

  /** A texture of its values on a lattice, plus those of `addend`. */
  draw({ lines, plane, group }, addend) {
    const taps = lines.map((line, axis) => this.#taps(axis, line));
    const [across, down] = plane.map((axis) => taps[axis]);
    const data = this.gather(taps, plane, group);
    const samples = this.gpu.scratch(across.indices.length, down.indices.length, data);
    return resample(this.gpu, resample(this.gpu, samples, 0, across), 1, down, addend);
  }

  /** What the table quotes for the sample nearest to a point, if anything. */
  textAt(point, component) {
    const offsets = this.shape.map((size, axis) => {
      return nearestTaps([point[axis]], size).indices[0] * this.strides[axis];
    });
    return this.texts?.[this.numbers[offsets.reduce((a, b) => a + b, component * this.size)]];
  }

  /** One component at the source's samples, where the table has one long axis. */
  line(component, count) {
    const axis = this.shape.indexOf(this.size);
    const [stride, skipped] = [1 / (this.spacing?.[axis] ?? 1), this.origin?.[axis] ?? 0];
    const [values, value] = [new Float32Array(count), this.#reader(component)];
    for (let i = 0; i < count; i++) values[i] = value((i - skipped) * stride);
    return values;
  }

  /** The samples that the plane's taps read, in fours, already interpolated along other axes. */
  gather(taps, plane, group) {
    let sheets = [{ offset: 0, weight: 1 }];
    taps.forEach(({ indices, rows }, axis) => {
      if (plane.includes(axis)) return;
      sheets = sheets.flatMap(({ offset, weight }) =>
        rows[0].weights.map((own, tap) => ({
          offset: offset + indices[tap] * this.strides[axis],
          weight: weight * own,
        })),
      );
    });
    const [columns, rows] = plane.map((axis) => {
      return Int32Array.from(taps[axis].indices, (index) => index * (this.strides[axis] ?? 0));
    });
    const data = new Float32Array(4 * columns.length * rows.length);
    const count = Math.min(this.numbers.length / this.size - 4 * group, 4);
    for (let lane = 0; lane < count; lane++) {
      const value = this.#reader(4 * group + lane);
      for (const { offset, weight } of sheets) {
        for (let y = 0, at = lane; y < rows.length; y++) {
          const start = offset + rows[y];
          for (let x = 0; x < columns.length; x++, at += 4) {
            data[at] += weight * value(start + columns[x]);
          }
        }
      }
    }
    return data;
  }

  #reader(component) {
    const numbers = this.numbers.subarray(component * this.size);
    const palette = this.palette?.subarray(component * this.texts.length);
    const [low, step] = [this.low?.[component], this.step?.[component]];
    return palette ? (at) => palette[numbers[at]] : (at) => low + step * numbers[at];
  }

  #taps(axis, line) {
    const size = this.shape[axis] ?? 1;
    const [origin, spacing] = [this.origin?.[axis] ?? 0, this.spacing?.[axis] ?? 1];
    const positions = line.map((position) =>
      clamp((position - origin) / spacing, -0.5, size - 0.5),
    );
    if (!this.kernel || size === 1 || positions.every(Number.isInteger)) {
      return nearestTaps(positions, size);
    }
    return kernelTaps(positions, size, this.kernel.weights, this.kernel.beyond[axis]);
  }
}
