// A shape or a scene, seen from a camera that goes round it.

import { clamp } from "./arrays.js";
import { Camera } from "./camera.js";
import { Colours } from "./colours.js";
import { COMPARISONS, LAYERS, wipe } from "./comparison.js";
import { button, numberBox, section, segments } from "./controls.js";
import { GAP } from "./field.js";
import { listenToKeys, listenToPointers, movingKeys } from "./gestures.js";
import { fillStage, formatNumber, onDemand, showReadout, stage } from "./page.js";

const DRAFT_TIME = 40; // Milliseconds for a picture while the camera moves.
const PICTURE = {
  mode: "colour",
  components: [0, 1, 2],
  alpha: 3,
  opaque: 1,
  range: [0, 1],
  map: "Grey",
};

export class Orbit {
  comparison = "Field";
  /** The last pictures: their `textures`, one pixel of which spans `stride` of the canvas's. */
  frame = null;
  /** In CSS pixels, or undefined. */
  pointer;
  /** The pixels that this device draws in DRAFT_TIME. */
  pace = 20_000;

  constructor(gpu, variable, { maps, signal }) {
    Object.assign(this, { gpu, variable, camera: new Camera(gpu.canvas, variable.camera) });
    const lists = Object.entries(variable.lists).map(([name, { numbers, low, step }]) => {
      return [
        name,
        gpu.list(step ? new Float32Array(numbers).map((n) => low + step * n) : numbers),
      ];
    });
    this.uniforms = { ...variable.uniforms, ...Object.fromEntries(lists) };
    this.draw = onDemand((stale) => this.#draw(stale), signal);
    this.display = onDemand(() => this.#display(), signal);
    this.read = onDemand(() => this.#read(), signal);
    const shown = { ...variable, origin: [0], unit: [1], channels: [PICTURE] };
    this.colours = new Colours(gpu, shown, maps, this.display);
    this.#build();
    this.#listen(signal);
    fillStage(gpu.canvas, () => this.#move(() => this.camera.fit()), signal);
    signal.addEventListener("abort", () => {
      gpu.free(...lists.map(([, list]) => list), ...(this.frame?.textures ?? []));
      this.colours.dispose();
    });
  }

  help = [
    ["Drag, arrows", "Orbit"],
    ["With Shift, or two fingers", "Pan"],
    ["Wheel, pinch, +\u00a0−", "Zoom"],
    ["0", "Go back to the first view"],
  ];

  #build() {
    const { camera, variable } = this;
    const compare = (at) => this.#move(() => (this.comparison = COMPARISONS[at]));
    const stand = (at) => {
      const [x, y, z] = variable.camera.axes;
      camera.home = { ...variable.camera, axes: at ? [y, z, x] : [x, y, z] };
      this.#move(() => camera.reset());
    };
    this.zoomBox = numberBox("Zoom", (zoom) => this.#move(() => camera.zoomTo(zoom)));
    this.zoomBox.append(button("Reset", () => this.#move(() => camera.reset())));
    this.controls = [
      section(
        variable.error && segments("Compare", COMPARISONS, compare),
        variable.shader === "shape" && segments("Upright axis", ["Y is up", "Z is up"], stand),
        this.zoomBox,
      ),
      this.colours.element,
    ];
    this.wipe = wipe(this.display);
    stage.replaceChildren(this.gpu.canvas, this.wipe);
  }

  #listen(signal) {
    const { camera } = this;
    const drag = (dx, dy, sideways) => this.#move(() => camera[sideways ? "pan" : "orbit"](dx, dy));
    const zoom = (factor) => this.#move(() => camera.zoomTo(camera.zoom * factor));
    const point = (...place) => {
      this.pointer = place.length ? place : undefined;
      this.read();
    };
    const actions = { drag, zoom, point, leave: point, usesRightButton: true };
    listenToPointers(this.gpu.canvas, actions, signal);
    const byKey = (dx, dy, sideways) => drag(24 * dx, 24 * dy, sideways);
    listenToKeys({ ...movingKeys(byKey, zoom), 0: () => this.#move(() => camera.reset()) }, signal);
  }

  #move(change) {
    change();
    this.zoomBox.set(this.camera.zoom, this.camera.zoom / 100);
    this.wipe.hidden = this.comparison !== "Wipe";
    this.colours.element.hidden = this.comparison !== "Error";
    this.display();
    this.draw();
  }

  /** A draft as fine as the device's pace allows, and then every pixel if the camera rests. */
  async #draw(stale) {
    const { width, height } = this.gpu.canvas;
    const stride = Math.ceil(Math.sqrt((width * height) / this.pace));
    const started = performance.now();
    await this.#picture(stride, () => stale(Infinity));
    const gain = clamp(DRAFT_TIME / (performance.now() - started), 0.25, 4);
    this.pace = clamp((gain * width * height) / stride ** 2, 2000, 1e7);
    if (stride > 1 && !stale(0)) await this.#picture(1, () => stale(0));
    if (this.variable.shader === "shape" && !stale(0))
      await this.#picture(1, () => stale(0), this.frame);
    if (!stale(0)) this.read();
  }

  /** Draws each layer, and shows them. Given a `draft`, it smooths that one's edges. */
  async #picture(stride, stale, draft) {
    const { gpu, comparison, variable } = this;
    const size = [gpu.canvas.width, gpu.canvas.height].map((side) => Math.ceil(side / stride));
    const uniforms = {
      ...this.uniforms,
      ...this.camera.uniforms(stride),
      size,
      draft: draft?.textures.at(-1),
    };
    uniforms.painted = Boolean(uniforms.mean) && comparison === "Field"; // A reference has no colours.
    const textures = LAYERS[comparison].map(() => gpu.texture(...size));
    const rows = Math.ceil(Math.max(this.pace, 1 << 15) / size[0]);
    for (const [n, layer] of LAYERS[comparison].entries()) {
      for (let top = 0; top < size[1]; top += layer === "field" ? rows : Infinity) {
        if (layer === "field") this.#cast(textures[n], uniforms, [0, top, size[0], rows]);
        else {
          const empty = layer === "error" ? GAP : 0;
          gpu.rasterise(
            textures[n],
            { ...uniforms, error: layer === "error" },
            variable.corners,
            empty,
          );
        }
        await gpu.finished();
        if (stale()) return gpu.free(...textures);
      }
    }
    gpu.free(...(this.frame?.textures ?? []));
    this.frame = { textures, stride, comparison };
    this.#display();
  }

  #cast(target, uniforms, box) {
    const { shader, defines } = this.variable;
    return this.gpu.run(shader, target, uniforms, { box, defines });
  }

  #display() {
    if (!this.frame) return;
    const { textures, stride, comparison } = this.frame;
    if (comparison === "Error") this.colours.show({ components: [0], shaded: true }, "error");
    else this.colours.show(PICTURE, "values");
    this.colours.display(textures, this.wipe.share, [1 / stride, 1 / stride]);
  }

  /** The point of the surface under the pointer, in the source's units. */
  async #read() {
    const { gpu, variable, frame, pointer } = this;
    if (!pointer || !frame) return showReadout();
    const pixel = pointer.map((at) => Math.floor(at * devicePixelRatio));
    const uniforms = { ...this.uniforms, ...this.camera.uniforms(1, pixel), locate: true };
    const texel = pixel.map((at) => Math.floor(at / frame.stride));
    const reads = [
      gpu.read(this.#cast(gpu.scratch(1, 1), uniforms)),
      gpu.read(frame.textures[0], [...texel, 1, 1]),
    ];
    gpu.sweep();
    const [[x, y, z, met], [error]] = await Promise.all(reads);
    const { corner, side, resolution } = variable.place;
    const place = [x, y, z].map(
      (at, n) => `${"xyz"[n]} ${formatNumber(corner[n] + side[n] * at, resolution)}`,
    );
    const measured = frame.comparison === "Error" && error < GAP / 2;
    showReadout(
      met ? place.join("  ·  ") : "",
      measured ? `error ${formatNumber(error, 0.001)} cells` : "",
    );
  }
}
