// Shows the page's first variable, and any other that is chosen, each in the view that suits it.

import { withArrays } from "./arrays.js";
import { menu, section } from "./controls.js";
import { Curve } from "./curve.js";
import { Gpu } from "./gpu.js";
import { Orbit } from "./orbit.js";
import {
  byId,
  element,
  fillList,
  labelled,
  showMessage,
  showReadout,
  stage,
  working,
} from "./page.js";
import { Slices } from "./slices.js";

const VIEWS = { curve: Curve, orbit: Orbit, slices: Slices };
const { variables, choice, maps } = JSON.parse(byId("contents").textContent);
let gpu, view, lifetime;

async function show(number) {
  const { summary, facts, notice } = variables[number];
  byId("summary").textContent = summary.join("  ·  ");
  fillList("facts", facts);
  gpu ??= startGpu();
  lifetime?.abort();
  const { signal } = (lifetime = new AbortController());
  const variable = await withArrays(variables[number]);
  if (signal.aborted) return;
  view = new VIEWS[variable.view](gpu, variable, { maps, signal, before: view });
  const note = notice && section(element("p", { className: "note" }, notice));
  byId("controls").replaceChildren(...view.controls, note ?? "");
  const canvas = Object.assign(stage.querySelector("canvas"), { tabIndex: 0, role: "application" });
  labelled(canvas, "The field. Arrows move it, and plus and minus zoom.");
  fillList("keys", view.help);
  showReadout();
}

function startGpu() {
  const started = new Gpu();
  started.canvas.addEventListener("webglcontextlost", () => {
    lifetime?.abort();
    showMessage("The browser took away the graphics card; reload the page.");
  });
  return started;
}

const chooser = menu(
  choice,
  variables.map(({ name }) => name),
  (number) => working(() => show(number)),
);
byId("variables").append(section(chooser));
working(() => show(0));
