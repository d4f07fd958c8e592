// Keeps a click from reaching a button that has only just come under the pointer.

/** Longer than a double click, and than it takes to notice a change. */
const SETTLE_MS = 1000;
/** A button that moves less than this stays the one that was aimed at. */
const SHIFT_PX = 6;

/** Where each button was when it was last seen, in the window. @type {Map<Element, DOMRect>} */
let places = new Map();
/** The places that a button has just left. @type {{box: DOMRect, until: number}[]} */
let left = [];
/** Where the pointer is. A finger is there only for a moment. */
let pointer = { x: -1, y: -1, until: 0 };
/** @type {WeakMap<Element, number>} */
const timers = new WeakMap();

function measure() {
  const all = Array.from(document.querySelectorAll(".button"), (it) => /** @type {const} */ ([it, it.getBoundingClientRect()]));
  return new Map(all.filter(([, box]) => box.width > 0));
}

/**
 * @param {DOMRect} one
 * @param {DOMRect | undefined} other
 */
const isSame = (one, other) => other !== undefined && Math.hypot(one.x - other.x, one.y - other.y) < SHIFT_PX;

/**
 * @param {DOMRect} one
 * @param {DOMRect} other
 */
const overlaps = (one, other) => one.left <= other.right && other.left <= one.right && one.top <= other.bottom && other.top <= one.bottom;

function onLayout() {
  const [before, now] = [places, performance.now()];
  places = measure();
  const gone = Array.from(before).filter(([it, box]) => !isSame(box, places.get(it)));
  left = [...left.filter((it) => it.until > now), ...gone.map(([, box]) => ({ box, until: now + SETTLE_MS }))];
  const aimed = [...left.map((it) => it.box), ...(pointer.until > now ? [new DOMRect(pointer.x, pointer.y)] : [])];
  for (const [button, box] of places) {
    if (!isSame(box, before.get(button)) && aimed.some((it) => overlaps(it, box))) hold(button);
  }
}

/** @param {Element} button */
function hold(button) {
  clearTimeout(timers.get(button));
  button.ariaDisabled = "true";
  timers.set(button, setTimeout(() => (button.ariaDisabled = null), SETTLE_MS));
}

/** @param {PointerEvent} event */
function onPointer({ clientX: x, clientY: y, pointerType }) {
  pointer = { x, y, until: pointerType === "touch" ? performance.now() + SETTLE_MS : Infinity };
}

/** @param {MouseEvent} event */
function onClick(event) {
  const control = event.target instanceof Element ? event.target.closest(".button, a") : null;
  // A key press has no count of clicks, and was aimed by the focus.
  if (!control || event.detail === 0) return;
  // The second click of a double click never acts. A slow double tap counts as two first clicks, so a button rests after one.
  if (event.detail === 1 && !control.ariaDisabled) {
    if (control.matches(".button")) hold(control);
    return;
  }
  event.stopPropagation();
  event.preventDefault();
}

export function guardButtons() {
  new MutationObserver(onLayout).observe(document.body, { childList: true, subtree: true, attributeFilter: ["hidden", "open"] });
  // Whoever scrolls or resizes moves the buttons on purpose.
  for (const kind of ["scroll", "resize"]) addEventListener(kind, () => (places = measure()), { passive: true });
  addEventListener("pointermove", onPointer, true);
  addEventListener("pointerdown", onPointer, true);
  addEventListener("click", onClick, true);
}
