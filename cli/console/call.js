// A call in full: its arguments and its diff.

import { h } from "./dom.js";

/** Beyond this many lines, a diff is shown without colours. */
const MOST_COLOURED = 5000;
const FIRST = ["command", "url", "path", "old"];

/**
 * @param {string} label
 * @param {Node | string} content
 */
export function field(label, content) {
  const body = typeof content === "string" ? h("pre", { tabindex: 0 }, content) : content;
  return h("div", "field", h("div", "label", label), body);
}

/** @param {unknown} args */
export function fields(args) {
  const named = args && typeof args === "object" ? Object.entries(args) : [["arguments", args]];
  // The service sorts them by name, and what a call is aimed at reads best first.
  const rank = (/** @type {unknown} */ name) => FIRST.indexOf(String(name)) + 1 || FIRST.length + 1;
  return named.toSorted(([a], [b]) => rank(a) - rank(b)).map(([name, value]) => field(String(name), typeof value === "string" ? value : JSON.stringify(value, null, 2)));
}

/** @param {string} text */
export function diff(text) {
  const lines = text.replace(/\n$/, "").split("\n");
  if (lines.length > MOST_COLOURED) return h("pre", { tabindex: 0 }, text);
  const firstHunk = lines.findIndex((line) => line.startsWith("@@"));
  /** @type {Record<string, string>} */
  const kinds = { "+": "added", "-": "removed", "@": "hunk" };
  const shown = lines.map((line, at) => h("span", at < firstHunk ? "hunk" : (kinds[line.charAt(0)] ?? ""), `${line}\n`));
  return h("pre", { class: "diff", tabindex: 0 }, shown);
}
