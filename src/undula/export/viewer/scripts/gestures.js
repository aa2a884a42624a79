// Mouse, pen, touch and keyboard, as the few actions that a view understands. Places are CSS pixels
// from the canvas's corner.

/**
 * `drag(dx, dy, sideways)`, `zoom(factor, x, y)`, and optionally `point(x, y)`, `leave()` and
 * `tap(x, y)`. A drag is sideways with two fingers, Shift or the right button.
 */
export function listenToPointers(canvas, actions, signal) {
  const held = new Map();
  let travelled = 0;
  const on = (type, listener) =>
    canvas.addEventListener(type, listener, { signal, passive: false });
  const placeOf = (event) => {
    const { left, top } = canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };
  const grip = () => {
    const [first, second = first] = held.values();
    const spread = Math.hypot(first[0] - second[0], first[1] - second[1]);
    return { x: (first[0] + second[0]) / 2, y: (first[1] + second[1]) / 2, spread };
  };

  on("pointerdown", (event) => {
    travelled = held.size ? Infinity : 0;
    held.set(event.pointerId, placeOf(event));
    canvas.setPointerCapture(event.pointerId);
    actions.point?.(...placeOf(event));
  });
  on("pointermove", (event) => {
    if (held.has(event.pointerId)) {
      const before = grip();
      held.set(event.pointerId, placeOf(event));
      const { x, y, spread } = grip();
      travelled += Math.hypot(x - before.x, y - before.y);
      actions.drag(
        x - before.x,
        y - before.y,
        held.size > 1 || event.shiftKey || event.buttons > 1,
      );
      if (spread && before.spread) actions.zoom(spread / before.spread, x, y);
    }
    if (held.size < 2) actions.point?.(...placeOf(event));
  });
  on("pointerup", (event) => {
    if (held.delete(event.pointerId) && travelled < 4) actions.tap?.(...placeOf(event));
  });
  on("pointercancel", (event) => held.delete(event.pointerId));
  on("pointerleave", (event) => event.pointerType === "touch" || actions.leave?.());
  on("dblclick", (event) => actions.zoom(event.shiftKey ? 0.5 : 2, ...placeOf(event)));
  on("contextmenu", (event) => actions.usesRightButton && event.preventDefault());
  on("wheel", (event) => {
    event.preventDefault();
    // A pinch on a trackpad comes as a wheel with Ctrl, in small steps.
    const rate = (event.ctrlKey ? 0.01 : 0.002) * (event.deltaMode ? 30 : 1);
    actions.zoom(Math.exp(-Math.min(Math.max(rate * event.deltaY, -0.5), 0.5)), ...placeOf(event));
  });
}

const TAKEN = [
  ["select, [type=number]", /./],
  ["[type=range], [type=radio]", /^Arrow/],
  ["button, summary, [type=checkbox]", /^( |Enter)$/],
];

/** `keys` has an action for each key, which gets the event. Controls keep the keys that they use. */
export function listenToKeys(keys, signal) {
  const listener = (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
    const taken = TAKEN.some(([controls, used]) => target.matches(controls) && used.test(key));
    if (taken || !Object.hasOwn(keys, key)) return;
    event.preventDefault();
    keys[key](event);
  };
  addEventListener("keydown", listener, { signal });
}

/** The arrows, as `move(dx, dy, shift)` with steps of 1, and + and -, as `zoom(factor)`. */
export function movingKeys(move, zoom) {
  return {
    ArrowLeft: (event) => move(-1, 0, event.shiftKey),
    ArrowRight: (event) => move(1, 0, event.shiftKey),
    ArrowUp: (event) => move(0, -1, event.shiftKey),
    ArrowDown: (event) => move(0, 1, event.shiftKey),
    "+": () => zoom(2),
    "=": () => zoom(2),
    "-": () => zoom(0.5),
  };
}
