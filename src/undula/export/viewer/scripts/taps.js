// Weights along one axis. *Taps* are the `indices` of the samples that some positions read, and for
// each position a row: its `first` place among those, and the `weights` from there on.

import { clamp, listOf } from "./arrays.js";

const LOBES = 3;
const WIDEST_STEP = 32; // Beyond it, scaling down skips samples.

export function nearestTaps(positions, size) {
  const indices = [];
  const rows = positions.map((position) => {
    const index = clamp(Math.floor(position + 0.5), 0, size - 1);
    if (index !== indices.at(-1)) indices.push(index);
    return { first: indices.length - 1, weights: [1] };
  });
  return { indices, rows };
}

/** As fields/sampled.py interpolates. `beyond` gives the samples past an end from those before it. */
export function kernelTaps(positions, size, polynomials, beyond) {
  const reach = polynomials.length / 2;
  const width = Math.min(Math.max(2 * reach, beyond[0].length), size);
  const rows = positions.map((position) => {
    const below = Math.floor(position);
    const first = clamp(below + 1 - reach, 0, size - width);
    const weights = new Array(width).fill(0);
    polynomials.forEach((powers, tap) => {
      const weight = powers.reduceRight((sum, factor) => sum * (position - below) + factor);
      const index = below + 1 - reach + tap;
      const add = (at, share) => (weights[at - first] += weight * share);
      if (index < 0) beyond[reach + index].forEach((share, n) => add(n, share));
      else if (index < size) add(index, 1);
      else beyond[reach + size - 1 - index].forEach((share, n) => add(size - 1 - n, share));
    });
    return { first, weights };
  });
  return joined(rows, 1);
}

/** Lanczos's window, widened by the step between positions, so that nothing aliases. */
export function lanczosTaps(positions, size, step) {
  const sinc = (x) => (x ? Math.sin(Math.PI * x) / (Math.PI * x) : 1);
  const stride = Math.ceil(step / WIDEST_STEP);
  const count = Math.ceil(size / stride);
  const width = Math.min(Math.ceil((2 * LOBES * step) / stride) + 1, count);
  const rows = positions.map((position) => {
    const first = clamp(Math.ceil((position - LOBES * step) / stride), 0, count - width);
    const weights = listOf(width, (tap) => {
      const offset = ((first + tap) * stride - position) / step;
      return Math.abs(offset) < LOBES ? sinc(offset) * sinc(offset / LOBES) : 0;
    });
    const total = weights.reduce((sum, weight) => sum + weight);
    return { first, weights: weights.map((weight) => weight / total) };
  });
  return joined(rows, stride);
}

/** From rows that ascend or descend, and whose `first` counts from the axis's start. */
function joined(rows, stride) {
  const [low, high] = [rows[0].first, rows.at(-1).first].sort((a, b) => a - b);
  for (const row of rows) row.first -= low;
  return { indices: listOf(high - low + rows[0].weights.length, (n) => (low + n) * stride), rows };
}

/** Applies taps across (0) or down (1) a texture that holds the values at their `indices`. */
export function resample(gpu, source, axis, { rows }, addend) {
  const count = rows[0].weights.length;
  if (count === 1 && !addend && rows.length === (axis ? source.height : source.width))
    return source;
  const data = new Float32Array(4 * count * rows.length);
  rows.forEach(({ first, weights }, row) => {
    weights.forEach((weight, tap) => {
      data[4 * (row * count + tap)] = weight;
      data[4 * (row * count + tap) + 1] = first + tap;
    });
  });
  const taps = gpu.scratch(count, rows.length, data);
  const size = axis ? [source.width, rows.length] : [rows.length, source.height];
  return gpu.run("resample", gpu.scratch(...size), { source, addend, taps, axis });
}
