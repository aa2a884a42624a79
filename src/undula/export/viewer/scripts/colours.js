// How values become colours: the window and level, the colour map, and the scale that shows both.

import { listOf } from "./arrays.js";
import { button, menu, row, section, slider } from "./controls.js";
import { element, formatNumber } from "./page.js";

const MODES = ["value", "colour", "inks", "magnitude", "phase", "largest"]; // As in display.frag.

export class Colours {
  #looks = new Map();
  #textures = new Map();

  constructor(gpu, variable, maps, changed) {
    Object.assign(this, { gpu, variable, maps, changed });
    const names = Object.keys(maps);
    this.menu = menu("Colour map", names, (at) => this.#change({ map: names[at] }));
    this.level = slider("Level", (level) => this.#change({ level }));
    this.width = slider("Window", (width) => this.#change(width > 0 ? { width } : {}));
    this.bar = element("canvas", { width: 256, height: 1 });
    this.ticks = element("figcaption");
    this.scale = element("figure", { className: "scale", id: "scale" }, this.bar, this.ticks);
    this.presets = row(
      button("Auto", () => this.#change(windowOf(this.look.bulk))),
      button("Reset", () => this.#change(windowOf(this.look.range))),
    );
    this.element = section(this.menu, this.scale, this.level, this.width, this.presets);
  }

  /** Picks a channel's "values", "gradient" or "error". Each remembers its own settings. */
  show(channel, quantity) {
    const key = `${this.variable.channels.indexOf(channel)} ${quantity}`;
    if (!this.#looks.has(key)) {
      const look = this.#usualLook(channel, quantity);
      this.#looks.set(key, { ...look, ...windowOf(look.range) });
    }
    this.look = this.#looks.get(key);
    this.#refresh();
  }

  /**
   * Draws one texture of counts on the canvas, or two that meet at the share `wipe` across it.
   * A pixel shows the texel at `stretch` times its place, plus `shift`.
   */
  display(textures, wipe, stretch, shift) {
    const { width, height } = this.gpu.canvas;
    const sides = { left: textures[0], right: textures.at(-1), wipe: wipe * width };
    this.gpu.run("display", null, { ...this.#uniforms, ...sides, height, stretch, shift });
  }

  get #uniforms() {
    const { mode, components, level, width, light, map, alpha, opaque, profile, origin } =
      this.look;
    const unit = mode === "phase" ? 1 : this.variable.unit[components[0]];
    return {
      mode: MODES.indexOf(mode),
      shown: listOf(4, (lane) => Number(components.some((component) => component % 4 === lane))),
      alpha: listOf(4, (lane) => (lane === alpha ? unit / opaque : 0)),
      window: [(level - width / 2 - origin) / unit, width / unit],
      light,
      shaded: this.look.shaded,
      labels: map === "Labels",
      map: this.#texture(map, 256, () => this.#table(map)),
      profile:
        profile && this.#texture(profile, Math.round(Math.cbrt(profile.length / 4)), () => profile),
    };
  }

  dispose() {
    this.gpu.free(...this.#textures.values());
  }

  #usualLook(channel, quantity) {
    const { variable } = this;
    const { components, mode } = channel;
    const units = variable.units ?? "";
    if (quantity === "gradient") {
      const range = [0, channel.slope || 1];
      const per = `${units} per ${variable.per}`.trim();
      return {
        components,
        mode: "magnitude",
        map: "Magma",
        origin: 0,
        range,
        bulk: range,
        units: per,
      };
    }
    if (quantity === "error") {
      const most =
        Math.max(...components.map((component) => variable.error.largest[component])) || 1;
      const signed = components.length === 1 && channel.map !== "Labels";
      const [range, bulk] = [most, most / 4].map((end) => [signed ? -end : 0, end]);
      const look = signed
        ? { mode: "value", map: "Blue to red" }
        : { mode: "largest", map: "Magma" };
      return { ...look, components, origin: 0, range, bulk, units, shaded: channel.shaded };
    }
    const origin = mode === "phase" ? 0 : variable.origin[components[0]];
    return { ...channel, origin, units: mode === "phase" ? "rad" : units };
  }

  #change(settings) {
    Object.assign(this.look, settings);
    if (this.look.light) this.look.level = this.look.width / 2; // Black stays at no light.
    this.#refresh();
    this.changed();
  }

  #refresh() {
    const { mode, map, level, width, range, units, light } = this.look;
    const [coloured, labels] = [mode === "colour" || mode === "inks", map === "Labels"];
    this.menu.hidden = this.scale.hidden = coloured;
    for (const part of [this.level, this.width, this.presets]) part.hidden = labels;
    this.scale.hidden ||= labels;
    this.level.hidden ||= Boolean(light);
    this.menu.set(Object.keys(this.maps).indexOf(map));
    const usual = windowOf(range);
    const step = 10 ** Math.floor(Math.log10(usual.width / 200));
    const [low, high] = [-0.5, 0.5].map(
      (side) => Math.round((usual.level + side * usual.width) / step) * step,
    );
    this.level.set(level, low, high, step);
    this.width.set(width, step, 2 * (high - low), step);
    const pixels = new ImageData(Uint8ClampedArray.from(this.#table(map)), 256);
    this.bar.getContext("2d").putImageData(pixels, 0, 0);
    const shares = [0, light ? 0.214 : 0.5, 1]; // sRGB's middle grey is at 0.214.
    const ticks = shares.map((share) => formatNumber(level + (share - 0.5) * width, width / 200));
    this.ticks.replaceChildren(...[...ticks, units].map((text) => element("span", {}, text)));
  }

  #table(map) {
    const colours = this.maps[map].match(/.{6}/g);
    return colours.flatMap((colour) =>
      `${colour}ff`.match(/../g).map((byte) => parseInt(byte, 16)),
    );
  }

  #texture(key, width, bytes) {
    if (!this.#textures.has(key)) {
      const data = Float32Array.from(bytes(), (byte) => byte / 255);
      this.#textures.set(key, this.gpu.texture(width, data.length / 4 / width, data));
    }
    return this.#textures.get(key);
  }
}

function windowOf([low, high]) {
  return { level: low / 2 + high / 2, width: high - low || Math.abs(low) || 1 };
}
