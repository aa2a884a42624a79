// A picture, or a plane through a volume.

import { Colours } from "./colours.js";
import { button, menu, numberBox, section, segments, toggle } from "./controls.js";
import { COMPARISONS, LAYERS, wipe } from "./comparison.js";
import { Field } from "./field.js";
import { listenToKeys, listenToPointers, movingKeys } from "./gestures.js";
import { element, fillStage, formatCoordinate, onDemand, showReadout, stage } from "./page.js";
import { Position } from "./position.js";
import { valuesAt } from "./readout.js";
import { Viewport } from "./viewport.js";

export class Slices {
  comparison = "Field";
  options = { gradient: false, fillGaps: false };
  /** The last values that were evaluated: their `textures`, their `placement`, and of `what`. */
  frame = null;
  /** In CSS pixels; null for the centre, where the keyboard reads; undefined for nowhere. */
  pointer;

  /** It takes over the place of the view `before`, if that had the same axes. */
  constructor(gpu, variable, { maps, signal, before }) {
    Object.assign(this, { gpu, variable, channel: variable.channels[0], fields: {} });
    for (const layer of ["field", "reference", "error"]) {
      if (variable[layer]) this.fields[layer] = new Field(gpu, variable, layer);
    }
    const sameAxes = JSON.stringify(before?.variable.axes) === JSON.stringify(variable.axes);
    this.evaluate = onDemand((stale) => this.#evaluate(stale), signal);
    this.display = onDemand(() => this.#display(), signal);
    this.read = onDemand(() => this.#read(), signal);
    this.colours = new Colours(gpu, variable, maps, this.display);
    const moved = (turned) => (turned ? this.#turn() : this.#changed());
    this.position = new Position(variable, moved, signal, sameAxes ? before.position : null);
    this.#build();
    this.#listen(signal);
    this.#turn(sameAxes ? before.viewport : null);
    fillStage(
      gpu.canvas,
      () => this.#move(() => this.viewport.fitted && this.viewport.fit()),
      signal,
    );
    signal.addEventListener("abort", () => {
      gpu.free(...(this.frame?.textures ?? []));
      for (const part of [this.colours, ...Object.values(this.fields)]) part.dispose();
    });
  }

  get help() {
    const { free } = this.position;
    return [
      ["Drag, arrows", "Pan. With Shift, arrows go from sample to sample"],
      ["Wheel, pinch, +\u00a0−", "Zoom"],
      ["0, 1", "Fit; one pixel a sample"],
      free.length && ["Page Up, Page Down", "Change the slice"],
      free.length && [", . Space", "Step and play through time"],
      free.length && ["P", "The next plane"],
    ].filter(Boolean);
  }

  #build() {
    const { channels, field, reference } = this.variable;
    const change = (settings, of = this) => {
      Object.assign(of, settings);
      this.#changed();
    };
    this.zoomBox = numberBox("Zoom", (zoom) => this.#move(() => this.viewport.zoomTo(zoom)));
    this.zoomBox.append(button("Fit", () => this.#move(() => this.viewport.fit())));
    this.gradientBox = toggle("Gradient magnitude", (gradient) =>
      change({ gradient }, this.options),
    );
    this.controls = [
      this.position.element,
      section(
        reference &&
          segments("Compare", COMPARISONS, (at) => change({ comparison: COMPARISONS[at] })),
        menu(
          "Channel",
          channels.map(({ name }) => name),
          (at) => change({ channel: channels[at] }),
        ),
        this.gradientBox,
        field.marks?.gaps && toggle("Fill gaps", (fillGaps) => change({ fillGaps }, this.options)),
        this.zoomBox,
      ),
      this.colours.element,
    ];
    this.backdrop = element("div", { className: "backdrop" });
    this.ends = element("div", { className: "ends" });
    this.cursor = element("div", { className: "cursor", hidden: true });
    this.wipe = wipe(this.display);
    stage.replaceChildren(this.backdrop, this.gpu.canvas, this.ends, this.cursor, this.wipe);
  }

  #listen(signal) {
    const point = (pointer) => {
      this.pointer = pointer;
      this.read();
    };
    const byKey =
      (move) =>
      (...given) => {
        this.pointer = null;
        this.#move(() => move(this.viewport, ...given));
      };
    listenToPointers(
      this.gpu.canvas,
      {
        drag: (dx, dy) => this.#move(() => this.viewport.pan(dx, dy)),
        zoom: (factor, ...place) =>
          this.#move(() => this.viewport.zoomTo(this.viewport.zoom * factor, place)),
        point: (...place) => point(place),
        leave: () => point(undefined),
      },
      signal,
    );
    listenToKeys(
      {
        ...this.position.keys,
        ...movingKeys(
          byKey((viewport, dx, dy, fine) =>
            fine ? viewport.step(dx, dy) : viewport.pan(-48 * dx, -48 * dy),
          ),
          byKey((viewport, factor) => viewport.zoomTo(viewport.zoom * factor)),
        ),
        0: byKey((viewport) => viewport.fit()),
        1: byKey((viewport) => viewport.zoomTo(1)),
      },
      signal,
    );
  }

  #turn(viewport) {
    const axes = this.position.plane.map((axis) => this.variable.axes[axis]);
    this.viewport = viewport ?? new Viewport(this.gpu.canvas, axes);
    const letters = axes.flatMap(({ ends }, n) => {
      return [0, 1].map((end) => ends?.[end ^ this.viewport.flips[n]] ?? "");
    });
    this.ends.replaceChildren(
      ...letters.map((text) => element("span", { className: "tag" }, text)),
    );
    this.#move(() => {});
  }

  #move(change) {
    change();
    this.zoomBox.set(this.viewport.zoom, this.viewport.zoom / 100);
    this.#changed();
    this.display();
  }

  #changed() {
    const alone = this.comparison === "Field";
    this.gradientBox.hidden = !alone || this.fields.field.nearest;
    const gradient = this.options.gradient && alone;
    const quantity = gradient ? "gradient" : this.comparison === "Error" ? "error" : "values";
    const {
      channel,
      comparison,
      position: { plane },
    } = this;
    this.wanted = {
      layers: LAYERS[comparison],
      channel,
      plane,
      gradient,
      fillGaps: this.options.fillGaps,
    };
    this.what = JSON.stringify([comparison, channel.components[0] >> 2, plane, gradient]);
    this.colours.show(channel, quantity);
    this.wipe.hidden = comparison !== "Wipe";
    this.read();
    return this.evaluate();
  }

  /** In blocks, so that no single step keeps the card or the page for long. */
  async #evaluate(stale) {
    const { gpu, viewport, what } = this;
    const { layers, channel, plane, gradient, fillGaps } = this.wanted;
    const { placement } = viewport;
    const { size, start, scales } = placement;
    const steps = scales.map((scale) => 1 / scale);
    const lines = this.position.point.map((position) => [position]);
    const lattice = { lines, plane, group: channel.components[0] >> 2 };
    const textures = layers.map(() => gpu.texture(...size));
    for (const [n, layer] of layers.entries()) {
      const field = this.fields[layer];
      const sides = steps.map((step) => Math.ceil(field.side / Math.min(Math.max(step, 1), 32)));
      for (let y = 0; y < size[1]; y += sides[1]) {
        for (let x = 0; x < size[0]; x += sides[0]) {
          const corner = [x, y];
          corner.forEach((first, way) => {
            const count = Math.min(sides[way], size[way] - first);
            lines[plane[way]] = viewport.positions(placement, way, start[way] + first, count);
          });
          field.draw(lattice, textures[n], {
            corner,
            steps,
            gradient,
            fillGaps: fillGaps && layer === "field",
          });
          await gpu.finished();
          if (stale()) return gpu.free(...textures);
        }
      }
    }
    gpu.free(...(this.frame?.textures ?? []));
    this.frame = { textures, placement, what };
    this.#display();
  }

  #display() {
    const { frame } = this;
    if (frame?.what !== this.what) return;
    const [now, then] = [this.viewport.placement, frame.placement];
    const stretch = then.scales.map((scale, n) => scale / now.scales[n]);
    const shift = stretch.map((by, n) => then.corner[n] - then.start[n] - by * now.corner[n]);
    this.colours.display(frame.textures, this.wipe.share, stretch, shift);
    const [left, top, width, height] = [...now.start, ...now.size].map(
      (n) => `${n / devicePixelRatio}px`,
    );
    Object.assign(this.backdrop.style, { left, top, width, height });
  }

  async #read() {
    const { axes } = this.variable;
    const { layers, channel, plane, ...options } = this.wanted;
    this.cursor.hidden = this.pointer !== null;
    if (this.pointer === undefined) return showReadout();
    const point = [...this.position.point];
    this.viewport.point(this.pointer).forEach((position, n) => (point[plane[n]] = position));
    if (point.some((at, axis) => at < -0.5 || at > axes[axis].size - 0.5)) return showReadout();
    // A reference has values at its samples only, so that is where the two are compared.
    if (layers[0] !== "field") point.forEach((at, axis) => (point[axis] = Math.round(at)));
    const resolution = Math.min(1 / this.viewport.zoom, "start" in axes[plane[0]] ? 0.1 : 1);
    const place = plane.toSorted().map((axis) => {
      return `${axes[axis].name} ${formatCoordinate(axes[axis], point[axis], resolution)}`;
    });
    showReadout(place.join("  ·  "), await valuesAt(this.fields, layers, point, channel, options));
  }
}
