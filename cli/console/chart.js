// Spending over time, as bars.

import { fill, h } from "./dom.js";
import { count, exact, money } from "./words.js";

/** @typedef {{start: Date, end: Date, cost: number, tokens: number, requests: number}} Bucket */
/** @typedef {"cost" | "tokens" | "requests"} Measure */

/** @type {Record<Measure, (amount: number) => string>} */
const SAY = { cost: money, tokens: count, requests: count };

/**
 * The hours or days from `start` to `end`, by this browser's clock.
 * @param {Date} start
 * @param {Date} end
 * @param {boolean} hourly
 */
export function emptyBuckets(start, end, hourly) {
  /** @type {Bucket[]} */
  const buckets = [];
  for (let at = start; at < end; ) {
    const next = hourly ? new Date(at.getTime() + 3_600_000) : new Date(at.getFullYear(), at.getMonth(), at.getDate() + 1);
    buckets.push({ start: at, end: next, cost: 0, tokens: 0, requests: 0 });
    at = next;
  }
  return buckets;
}

/**
 * @param {Bucket[]} buckets
 * @param {Measure} measure
 * @param {boolean} hourly
 * @param {(bucket: Bucket) => unknown} chosen
 */
export function chart(buckets, measure, hourly, chosen) {
  const most = Math.max(measure === "cost" ? 0.0004 : 4, ...buckets.map((it) => it[measure]));
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = power * ((measure === "cost" ? [1, 2, 2.5, 5] : [1, 2, 5]).find((it) => 4 * it * power >= most) ?? 10);
  const named = new Intl.DateTimeFormat(undefined, hourly ? { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } : { month: "short", day: "numeric" });
  const caption = h("figcaption", "muted", `${measure} by ${hourly ? "hour" : "day"}. Choose a bar to see its jobs.`);
  const labelEvery = Math.ceil(buckets.length / 7);
  const columns = buckets.map((it, at) => {
    const text = `${named.format(it.start)}: ${money(it.cost)}, ${exact(it.tokens)} tokens, ${exact(it.requests)} requests`;
    const [bar, tell] = [h("div", "fill"), () => fill(caption, text)];
    bar.style.height = `${(100 * it[measure]) / (4 * step)}%`;
    const label = (buckets.length - 1 - at) % labelEvery === 0 && h("span", "tick", named.format(it.start));
    return h("button", { type: "button", class: "column", "aria-label": text, disabled: it.requests === 0, onmouseenter: tell, onfocus: tell, onclick: () => chosen(it) }, bar, label);
  });
  const scale = [4, 3, 2, 1, 0].map((it) => h("span", {}, SAY[measure](it * step)));
  return h("figure", "card chart", caption, h("div", "plot", h("div", { class: "scale", "aria-hidden": "true" }, scale), h("div", "columns", columns)));
}
