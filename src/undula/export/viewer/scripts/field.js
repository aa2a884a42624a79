// A field's values on a lattice, by the steps that `undula render` takes.

import { clamp, listOf } from "./arrays.js";
import { Networks } from "./networks.js";
import { Table } from "./table.js";
import { lanczosTaps, resample } from "./taps.js";

export const GAP = 3e38;
const NUDGE = 1 / 16; // Of a sample, to each side, for central differences.

export class Field {
  /** `layer` is the variable's "field", its "reference" or its "error". */
  constructor(gpu, variable, layer) {
    const table = (spec) => spec && new Table(gpu, spec);
    const { terms, pins, marks, ...others } = variable[layer];
    Object.assign(this, others, { gpu, variable, pins: table(pins), marks: table(marks) });
    this.terms = terms.map((term) => (term.weights ? new Networks(gpu, term) : table(term)));
    this.whole = variable.whole && layer === "field";
  }

  /** The side of the lattices that are quick enough to keep the page responsive. */
  get side() {
    return this.terms[0] instanceof Networks ? 384 : 1024;
  }

  /** Writes a lattice, whose positions are `steps` apart, into a texture from `corner` on. */
  draw(lattice, target, { corner = [0, 0], steps = [1, 1], gradient, fillGaps } = {}) {
    const { gpu, variable } = this;
    // Scaling down evaluates the field at the source's samples, and filters those.
    const fine = { ...lattice, lines: [...lattice.lines] };
    const filters = lattice.plane.map((axis, n) => {
      if (this.nearest || steps[n] <= 1) return null;
      const taps = lanczosTaps(lattice.lines[axis], variable.axes[axis].size, steps[n]);
      fine.lines[axis] = taps.indices;
      return taps;
    });
    const weighted = filters.some(Boolean) && !gradient && this.variable.alpha && !this.nearest;
    let values = gradient ? this.#gradient(fine) : this.#values(fine, this.whole, weighted);
    filters.forEach((taps, n) => taps && (values = resample(gpu, values, n, taps)));
    const uniforms = {
      values,
      corner,
      marks: this.marks?.draw(lattice),
      gaps: !fillGaps,
      extremes: !gradient,
      whole: this.whole && !gradient,
      alpha: weighted ? this.#alpha : null,
    };
    gpu.run("marks", target, uniforms, { box: [...corner, values.width, values.height] });
    gpu.sweep();
  }

  /** Its counts on a lattice, in fours. */
  async read(lattice, options) {
    const target = this.gpu.texture(...lattice.plane.map((axis) => lattice.lines[axis].length));
    this.draw(lattice, target, options);
    const counts = this.gpu.read(target);
    this.gpu.free(target);
    return counts;
  }

  /** A label or an extreme value, to every digit. */
  textAt(point, component) {
    return this.marks?.textAt(point, component) ?? this.terms[0].textAt?.(point, component);
  }

  dispose() {
    for (const term of this.terms) term.dispose?.();
  }

  get #alpha() {
    return listOf(4, (lane) => Number(lane === this.variable.alpha?.[0]));
  }

  #values(lattice, whole, weighted) {
    const { gpu, light, limits, variable } = this;
    const four = (items, rest) => listOf(4, (lane) => items?.[4 * lattice.group + lane] ?? rest);
    const sum = this.terms.reduce((addend, term) => term.draw(lattice, addend), null);
    const ends = four(limits, [-GAP, GAP]);
    return gpu.run("frame", gpu.scratch(sum.width, sum.height), {
      sum,
      whole,
      weighted,
      light: Boolean(light),
      gain: four(light?.gain, 0),
      bias: four(light?.bias, 0),
      low: ends.map(([low]) => low),
      high: ends.map(([, high]) => high),
      pins: this.pins?.draw(lattice),
      alpha: this.#alpha,
      opaque: variable.alpha ? variable.alpha[1] / variable.unit[0] : 0,
    });
  }

  #gradient(lattice) {
    const { gpu, variable } = this;
    let others = gpu.scratch(...lattice.plane.map((axis) => lattice.lines[axis].length));
    variable.spacing.forEach((spacing, axis) => {
      const { size } = variable.axes[axis];
      if (!spacing || size === 1) return;
      const [before, after] = [-NUDGE, NUDGE].map((nudge) => {
        const line = lattice.lines[axis].map(
          (at) => clamp(at, NUDGE - 0.5, size - 0.5 - NUDGE) + nudge,
        );
        return this.#values({ ...lattice, lines: lattice.lines.with(axis, line) }, false, false);
      });
      const uniforms = { before, after, others, apart: 2 * NUDGE * spacing };
      others = gpu.run("slope", gpu.scratch(before.width, before.height), uniforms);
    });
    return others;
  }
}
