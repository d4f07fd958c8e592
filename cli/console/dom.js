// Builds elements. A string always becomes a text node, and the page's policy forbids every other way.

import { Unreachable } from "./api.js";

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * Text with whatever could hide or reorder a part of it written out.
 * @param {string} text
 */
export function inert(text) {
  const hidden = /[^\P{Cc}\n\t]|[\u200b\u202a-\u202e\u2066-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
  return text.replace(hidden, (it) => `\\u{${it.codePointAt(0)?.toString(16)}}`);
}

/**
 * Replaces what is in `parent`.
 * @template {Element} E
 * @param {E} parent
 * @param {...(Child | Child[])} children
 */
export function fill(parent, ...children) {
  const all = document.createDocumentFragment();
  for (const child of children.flat()) {
    if (child) all.append(typeof child === "string" ? inert(child) : child);
  }
  parent.replaceChildren(all);
  return parent;
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function listens for the event that its name gives after `on`.
 */
function having(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes | string} attributes A string is the class.
 * @param {...(Child | Child[])} children
 */
export function h(tag, attributes = {}, ...children) {
  const named = typeof attributes === "string" ? { class: attributes } : attributes;
  return fill(having(document.createElement(tag), named), ...children);
}

const ICONS = {
  jobs: "M8 6h13M8 12h13M8 18h13M3.5 6h.01M3.5 12h.01M3.5 18h.01",
  approvals: "M3 13h5l2 3h4l2-3h5M3 13l3-8h12l3 8v6H3z",
  schedules: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 7v5l3 2",
  audit: "M12 3l8 3v6c0 4-3 7.5-8 9-5-1.5-8-5-8-9V6zM9 12l2 2 4-4",
  spending: "M4 4v16h16M9 16v-4M13.5 16V8M18 16v-6",
};

/** @param {keyof typeof ICONS} name */
export function icon(name) {
  const svg = "http://www.w3.org/2000/svg";
  const path = having(document.createElementNS(svg, "path"), { d: ICONS[name] });
  const attributes = { viewBox: "0 0 24 24", class: "icon", "aria-hidden": "true" };
  return fill(having(document.createElementNS(svg, "svg"), attributes), path);
}

/** @type {WeakMap<Element, Map<string, Element>>} */
const kept = new WeakMap();

/**
 * Shows `items` in `parent`. One that has not changed keeps its element, with its focus and selection.
 * @template T
 * @param {Element} parent
 * @param {T[]} items
 * @param {(item: T) => Element} render
 */
export function keep(parent, items, render) {
  const [before, now, focused] = [kept.get(parent), new Map(), document.activeElement];
  const link = parent.contains(focused) && focused?.getAttribute("href");
  for (const item of items) {
    const key = JSON.stringify(item);
    now.set(key, before?.get(key) ?? render(item));
  }
  const wanted = new Set(now.values());
  for (const child of Array.from(parent.children)) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const element of wanted) {
    if (element === next) next = element.nextElementSibling;
    else parent.insertBefore(element, next);
  }
  kept.set(parent, now);
  if (link && !focused?.isConnected) {
    Array.from(parent.querySelectorAll("a")).find((it) => it.getAttribute("href") === link)?.focus();
  }
}

/**
 * @param {string} title
 * @param {...(Child | Child[])} beside
 */
export function heading(title, ...beside) {
  document.title = `${title} · Flyball`;
  return h("header", "heading", h("h1", { tabindex: -1 }, title), ...beside);
}

/**
 * A table that becomes a list of cards on a narrow screen.
 * @param {string[]} columns One that ends in `#` holds numbers.
 */
export function table(columns) {
  const kind = (/** @type {number} */ at) => (columns[at]?.endsWith("#") ? "number" : undefined);
  const name = (/** @type {number} */ at) => columns[at]?.replace("#", "");
  const head = h("tr", {}, columns.map((_, at) => h("th", { scope: "col", class: kind(at) }, name(at))));
  const body = h("tbody");
  /** @param {...(Child | Child[])} cells */
  const row = (...cells) => h("tr", {}, cells.map((it, at) => h("td", { class: kind(at), "data-label": name(at) }, it)));
  return { element: h("table", { class: "card", hidden: true }, h("thead", {}, head), body), body, row };
}

/**
 * @param {string} title
 * @param {string} advice
 */
export function nothing(title, advice) {
  return h("div", { class: "card empty", hidden: true }, h("strong", {}, title), h("p", {}, advice));
}

/**
 * Buttons of which one is pressed.
 * @param {string} label
 * @param {[value: string, text: Child | Child[]][]} options
 * @param {string} first
 * @param {(value: string) => unknown} chosen
 */
export function choice(label, options, first, chosen) {
  const buttons = options.map(([value, text]) => {
    const onclick = (/** @type {Event} */ event) => {
      for (const it of buttons) it.ariaPressed = String(it === event.currentTarget);
      chosen(value);
    };
    return h("button", { type: "button", "aria-pressed": String(value === first), onclick }, text);
  });
  return h("div", { class: "choice", role: "group", "aria-label": label }, buttons);
}

export const toasts = h("div", { class: "toasts", role: "status" });

/**
 * @param {string} text
 * @param {string} tone
 */
export function toast(text, tone = "") {
  if (toasts.lastChild?.textContent === text) return;
  const element = toasts.appendChild(h("p", `toast ${tone}`, text));
  setTimeout(() => element.remove(), tone ? 8000 : 4000);
}

/** @param {unknown} error */
export function report(error) {
  if (error instanceof DOMException && error.name === "AbortError") return;
  toast(error instanceof Error ? error.message : String(error), "bad");
}

/**
 * A button that cannot be pressed again until its `action` is over.
 * @param {string} label
 * @param {string} kind
 * @param {() => Promise<unknown>} action
 */
export function button(label, kind, action) {
  const element = h("button", { type: "button", class: `button ${kind}` }, label);
  element.addEventListener("click", async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    await action().catch(report);
    element.ariaBusy = null;
  });
  return element;
}

/**
 * `work`, made so that it never runs twice at once, and runs once more if it was asked for meanwhile.
 * @param {() => Promise<unknown>} work
 */
export function inTurn(work) {
  let [busy, again] = [false, false];
  const run = async () => {
    again = busy;
    if (busy) return;
    busy = true;
    // The frame shows that the service cannot be reached, and asks again once it can.
    await work().catch((error) => error instanceof Unreachable || report(error));
    busy = false;
    if (again) await run();
  };
  return run;
}

/**
 * Puts a page's choices into its address, so that Back and a reload keep them.
 * @param {Record<string, string>} choices
 */
export function remember(choices) {
  const search = new URLSearchParams(Object.entries(choices).filter(([, value]) => value)).toString();
  history.replaceState(null, "", `${location.hash.split("?")[0] || "#/"}${search && `?${search}`}`);
}
