// A field's value at a point, as text in the source's units.

import { GAP } from "./field.js";
import { formatNumber } from "./page.js";

const RESOLUTION = 1e-5; // Of the range. A table keeps one digit more.

/** `layer` names one of `fields`. `options` are those of `Field.draw`. */
export async function valueAt(fields, layer, point, channel, options = {}) {
  const field = fields[layer];
  const { variable } = field;
  const lines = [...point, 0].slice(0, Math.max(point.length, 2)).map((position) => [position]);
  const counts = await field.read(
    { lines, plane: [0, 1], group: channel.components[0] >> 2 },
    options,
  );
  const relative = options.gradient || layer === "error";
  const components = [
    ...channel.components,
    ...(channel.alpha && !relative ? [channel.alpha] : []),
  ];
  const origins = components.map((component) => (relative ? 0 : variable.origin[component]));
  const values = components.map((component, n) => {
    const count = counts[component % 4];
    return count > GAP / 2 ? NaN : origins[n] + variable.unit[component] * count;
  });
  if (values.every(Number.isNaN)) return "missing";

  const units = variable.units ? ` ${variable.units}` : "";
  const unit = variable.unit[components[0]];
  if (options.gradient) {
    return `${formatNumber(Math.hypot(...values.map((value) => value || 0)))}${units} per ${variable.per}`;
  }
  const span = channel.mode === "phase" ? unit : channel.range[1] - channel.range[0];
  const level = Math.min(Number.isInteger(unit) ? unit : unit / 10, 1);
  const largest = Math.max(...values.map((value, n) => Math.abs(value - origins[n]) || 0));
  // Far from its origin, float32 has no more digits than these.
  const resolution = Math.max(variable.whole ? level : RESOLUTION * (span || unit), 2e-7 * largest);
  const texts = values.map((value, n) => {
    if (Number.isNaN(value)) return "missing";
    return field.textAt(point, components[n]) ?? formatNumber(value, resolution);
  });
  if (layer === "error" || !["magnitude", "phase"].includes(channel.mode))
    return texts.join(", ") + units;
  const polar = { magnitude: Math.hypot(...values), phase: Math.atan2(values[1], values[0]) };
  const parts = values.map((value) => formatNumber(value, resolution));
  const whole = `${parts[0]} ${values[1] < 0 ? "-" : "+"} ${parts[1].replace("-", "")}i`;
  return `${formatNumber(polar[channel.mode])} (${whole})${units}`;
}

/** The field's value, beside the reference's or the error if those are on the screen. */
export async function valuesAt(fields, layers, ...where) {
  const texts = [];
  for (const layer of layers) {
    const name = layer === "field" && layers.length === 1 ? "" : `${layer} `;
    texts.push(name + (await valueAt(fields, layer, ...where)));
  }
  return texts.join("  ·  ");
}
