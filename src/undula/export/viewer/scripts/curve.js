// A field along one axis, such as a sound: a lane for each channel.

import { clamp, listOf } from "./arrays.js";
import { COMPARISONS, LAYERS, wipe } from "./comparison.js";
import { button, menu, row, section, segments, toggle } from "./controls.js";
import { Field, GAP } from "./field.js";
import { listenToKeys, listenToPointers, movingKeys } from "./gestures.js";
import { element, fillStage, formatCoordinate, onDemand, showReadout, stage } from "./page.js";
import { Player } from "./player.js";
import { Plot } from "./plot.js";
import { valuesAt } from "./readout.js";

const MOST_LANES = 8;
const NARROWEST = 8; // Samples across the stage.

export class Curve {
  comparison = "Field";
  /** In CSS pixels, or undefined. */
  pointer;
  #samples = new Map();

  constructor(gpu, variable, { signal }) {
    Object.assign(this, { variable, fields: {}, canvas: element("canvas") });
    for (const layer of ["field", "reference", "error"]) {
      if (variable[layer]) this.fields[layer] = new Field(gpu, variable, layer);
    }
    this.axis = Math.max(
      variable.axes.findIndex(({ size }) => size > 1),
      0,
    );
    this.size = variable.axes[this.axis].size;
    [this.start, this.span] = [-0.5, this.size];
    this.channels = variable.channels.filter(({ mode }) => mode === "value");
    this.lanes = this.channels.slice(0, MOST_LANES);
    this.draw = onDemand(() => this.#draw(), signal);
    this.read = onDemand(() => this.#read(), signal);
    this.player = variable.sound && new Player(variable.sound.rate, () => this.#played());
    this.#build();
    this.#listen(signal);
    fillStage(this.canvas, this.draw, signal);
    signal.addEventListener("abort", () => this.player?.stop());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", this.draw, { signal });
  }

  get help() {
    const sound = [
      ["Space", "Play or pause"],
      ["Click, tap, Enter", "Go to that moment"],
    ];
    const moves = [
      ["Drag, ← →", "Pan"],
      ["Wheel, pinch, +\u00a0−", "Zoom"],
      ["0", "Show all"],
    ];
    return [...(this.player ? sound : []), ...moves];
  }

  #build() {
    const sets = listOf(Math.ceil(this.channels.length / MOST_LANES), (n) => {
      return this.channels.slice(n * MOST_LANES, (n + 1) * MOST_LANES);
    });
    const change = (settings) => {
      Object.assign(this, settings);
      this.wipe.hidden = this.comparison !== "Wipe";
      if (this.player?.playing) this.#play();
      this.draw();
    };
    this.playButton = button("Play", () => this.#toggle());
    this.controls = [
      section(
        this.variable.reference &&
          segments("Compare", COMPARISONS, (at) => change({ comparison: COMPARISONS[at] })),
        menu(
          "Channels",
          sets.map((set) => `${set[0].name} on`),
          (at) => change({ lanes: sets[at] }),
        ),
        toggle("Fit the height", (fitsHeight) => change({ fitsHeight })),
        row(
          this.player && this.playButton,
          button("Show all", () => this.#show(-0.5, this.size)),
        ),
      ),
    ];
    this.wipe = wipe(this.draw);
    stage.replaceChildren(this.canvas, this.wipe);
  }

  #listen(signal) {
    const middle = () => stage.clientWidth / 2;
    const point = (pointer) => {
      this.pointer = pointer;
      this.read();
    };
    const pan = (dx) => this.#show(this.start - (dx * this.span) / stage.clientWidth, this.span);
    const zoom = (factor, x) => {
      const span = clamp(this.span / factor, Math.min(NARROWEST, this.size), this.size);
      this.#show(this.#positionAt(x) - (span * x) / stage.clientWidth, span);
    };
    const seek = (x) => {
      const playing = this.player?.playing;
      this.player?.stop(clamp(this.#positionAt(x), 0, this.size - 1));
      if (playing) this.#play();
    };
    listenToPointers(this.canvas, { drag: pan, zoom, point, leave: point, tap: seek }, signal);
    listenToKeys(
      {
        ...movingKeys(
          (dx) => [point(middle()), pan(-48 * dx)],
          (factor) => [point(middle()), zoom(factor, middle())],
        ),
        0: () => this.#show(-0.5, this.size),
        " ": () => this.player && this.#toggle(),
        Enter: () => seek(middle()),
      },
      signal,
    );
  }

  #show(start, span) {
    [this.start, this.span] = [clamp(start, -0.5, this.size - 0.5 - span), span];
    this.draw();
    this.read();
  }

  #positionAt(x) {
    return this.start + (this.span * x) / stage.clientWidth;
  }

  /** From counts to the source's units, with NaN in gaps. */
  #converter(layer, component) {
    const [origin, unit] = [this.variable.origin[component], this.variable.unit[component]];
    return (count) => (count > GAP / 2 ? NaN : (layer === "error" ? 0 : origin) + unit * count);
  }

  /** One component's counts at the source's samples. */
  #counts(layer, component) {
    const key = `${layer} ${component}`;
    if (!this.#samples.has(key)) {
      const { terms, marks } = this.fields[layer];
      const [counts, kept] = [terms[0], marks].map((table) => table?.line(component, this.size));
      kept?.forEach((mark, at) => mark && (counts[at] = mark));
      this.#samples.set(key, counts);
    }
    return this.#samples.get(key);
  }

  #rangeInSight({ counts, value }) {
    const seen = counts.subarray(Math.max(this.start, 0), this.start + this.span + 2);
    const known = seen.filter((count) => count < GAP / 2);
    return [Math.min, Math.max].map((end) =>
      value(known.reduce((a, b) => end(a, b), known[0] ?? 0)),
    );
  }

  async #draw() {
    const {
      start,
      span,
      variable,
      canvas: { width },
    } = this;
    const layers = LAYERS[this.comparison];
    const positions = listOf(width, (x) => start + (span * (x + 0.5)) / width);
    const lines = listOf(Math.max(variable.axes.length, 2), (axis) =>
      axis === this.axis ? positions : [0],
    );
    const lanes = [];
    for (const {
      name,
      range,
      components: [component],
    } of this.lanes) {
      const curves = [];
      for (const layer of layers) {
        const lattice = { lines, plane: [this.axis, this.axis ? 0 : 1], group: component >> 2 };
        // With a sample to each pixel or more, their least and greatest show all that there is.
        const fours = span < width ? await this.fields[layer].read(lattice) : null;
        const smooth = fours?.filter((_, at) => at % 4 === component % 4);
        const value = this.#converter(layer, component);
        curves.push({ layer, smooth, value, counts: this.#counts(layer, component) });
      }
      const most = variable.error?.largest[component];
      const whole = layers[0] === "error" ? [-most, most] : range;
      lanes.push({
        name,
        curves,
        range: this.fitsHeight ? this.#rangeInSight(curves.at(-1)) : whole,
      });
    }
    this.plot = new Plot(
      this.canvas,
      variable.axes[this.axis],
      start,
      span,
      lanes,
      this.wipe.share,
    );
    this.plot.draw(this.player?.position);
  }

  async #read() {
    if (this.pointer === undefined) return showReadout();
    const axis = this.variable.axes[this.axis];
    const exact = this.#positionAt(this.pointer);
    const position = this.comparison === "Field" ? exact : Math.round(exact);
    const point = this.variable.axes.map((_, n) => (n === this.axis ? position : 0));
    const texts = [];
    for (const lane of this.lanes)
      texts.push(await valuesAt(this.fields, LAYERS[this.comparison], point, lane));
    const place = formatCoordinate(axis, position, this.span / stage.clientWidth);
    showReadout(`${axis.name} ${place}`, texts.join("  |  "));
  }

  #toggle() {
    if (this.player.playing) this.player.stop();
    else this.#play();
  }

  #play() {
    const [low, high] = this.variable.sound.limits;
    const [layer, half] = [LAYERS[this.comparison].at(-1), (high - low) / 2];
    const silence = layer === "error" || low < 0 ? 0 : Math.ceil(half);
    this.player.play(
      this.lanes.map(({ components: [component] }) => {
        const value = this.#converter(layer, component);
        return this.#counts(layer, component).map(
          (count) => clamp((value(count) - silence) / half, -1, 1) || 0,
        );
      }),
    );
  }

  /** Keeps the playhead moving, and in sight. */
  #played() {
    this.playButton.textContent = this.player.playing ? "Pause" : "Play";
    const { position, playing } = this.player;
    if (playing && (position < this.start || position > this.start + this.span))
      this.#show(position, this.span);
    this.plot?.draw(position);
    cancelAnimationFrame(this.nextFrame);
    if (playing) this.nextFrame = requestAnimationFrame(() => this.#played());
  }
}
