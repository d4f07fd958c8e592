import { get } from "../api.js";
import { choice, fill, h, heading, inTurn, keep } from "../dom.js";
import { count, money } from "../words.js";

/** @typedef {{start: Date, cost: number, tokens: number, requests: number}} Bucket */
/** @typedef {"cost" | "tokens" | "requests"} Measure */

/** @type {Record<Measure, (amount: number) => string>} */
const SAY = { cost: money, tokens: count, requests: count };

/** @param {import("../api.js").Visit} visit */
export function spendingPage({ signal, onChange }) {
  let days = 1;
  /** @type {Measure | undefined} */
  let measure;
  const [totals, plot, measures] = [h("div", "meters"), h("div"), h("div")];

  const refresh = inTurn(async () => {
    const [buckets, hourly] = [emptyBuckets(days), days === 1];
    const { items } = await get(["spending"], { since: buckets[0]?.start.toISOString() }, signal);
    for (const it of items) {
      const bucket = buckets.findLast(({ start }) => start <= new Date(it.start));
      if (!bucket) continue;
      bucket.cost += it.cost_usd;
      bucket.tokens += it.input_tokens + it.output_tokens;
      bucket.requests += it.requests;
    }
    const sum = (/** @type {Measure} */ name) => buckets.reduce((all, it) => all + it[name], 0);
    // Only a job that knows its model's price has a cost.
    const shown = (measure ??= sum("cost") === 0 && sum("tokens") > 0 ? "tokens" : "cost");
    const names = /** @type {Measure[]} */ (Object.keys(SAY));
    keep(measures, [0], () => choice("Measure", names.map((it) => [it, it]), shown, (it) => {
      measure = names.find((name) => name === it);
      return refresh();
    }));
    fill(totals, names.map((it) => h("div", "card meter total", h("div", "label", it), h("strong", {}, SAY[it](sum(it))))));
    keep(plot, [{ buckets, shown }], () => chart(buckets, shown, hourly));
  });
  const ranges = choice("Range", [["1", "24 hours"], ["7", "7 days"], ["30", "30 days"], ["90", "90 days"]], "1", (it) => {
    days = Number(it);
    return refresh();
  });
  onChange(refresh);
  return [heading("Spending"), h("div", "tools", ranges, measures), totals, plot];
}

/**
 * The last 24 hours, or the last `days` days, by this browser's clock.
 * @param {number} days
 * @returns {Bucket[]}
 */
function emptyBuckets(days) {
  const length = days === 1 ? 24 : days;
  return Array.from({ length }, (_, at) => {
    const [start, back] = [new Date(), length - 1 - at];
    if (days === 1) {
      start.setTime(start.setMinutes(0, 0, 0) - back * 3_600_000);
    } else {
      start.setDate(start.getDate() - back);
      start.setHours(0, 0, 0, 0);
    }
    return { start, cost: 0, tokens: 0, requests: 0 };
  });
}

/**
 * @param {Bucket[]} buckets
 * @param {Measure} measure
 * @param {boolean} hourly
 */
function chart(buckets, measure, hourly) {
  const most = Math.max(measure === "cost" ? 0.0004 : 4, ...buckets.map((it) => it[measure]));
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = power * ((measure === "cost" ? [1, 2, 2.5, 5] : [1, 2, 5]).find((it) => 4 * it * power >= most) ?? 10);
  const named = new Intl.DateTimeFormat(undefined, hourly ? { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } : { month: "short", day: "numeric" });
  const caption = h("figcaption", "muted", `${measure} by ${hourly ? "hour" : "day"}`);
  const labelEvery = Math.ceil(buckets.length / 7);
  const columns = buckets.map((it, at) => {
    const text = `${named.format(it.start)}: ${money(it.cost)}, ${count(it.tokens)} tokens, ${count(it.requests)} requests`;
    const [bar, tell] = [h("div", "fill"), () => fill(caption, text)];
    bar.style.height = `${(100 * it[measure]) / (4 * step)}%`;
    const label = (buckets.length - 1 - at) % labelEvery === 0 && h("span", "tick", named.format(it.start));
    return h("div", { class: "column", role: "img", "aria-label": text, tabindex: it.requests > 0 && 0, onmouseenter: tell, onfocus: tell }, bar, label);
  });
  const scale = [4, 3, 2, 1, 0].map((it) => h("span", {}, SAY[measure](it * step)));
  return h("figure", "card chart", caption, h("div", "plot", h("div", { class: "scale", "aria-hidden": "true" }, scale), h("div", "columns", columns)));
}
