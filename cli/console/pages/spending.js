import { get, getFile } from "../api.js";
import { chart, emptyBuckets } from "../chart.js";
import { button, choice, fill, h, heading, inTurn, keep, remember, table } from "../dom.js";
import { exact, jobLink, money, when } from "../words.js";

/** @typedef {import("../chart.js").Measure} Measure */
/** @typedef {{key?: string, name?: string, start: string, requests: number, input_tokens: number, output_tokens: number, cost_usd: number}} Sum */

const HOUR_MS = 3_600_000;
const MOST_DAYS = 731;
const MOST_ROWS = 200;
/** @type {Measure[]} */
const MEASURES = ["cost", "tokens", "requests"];
/** @type {[string, string][]} */
const GROUPS = [["name", "Job name"], ["model", "Model"], ["scope", "Scope"], ["job", "Job"]];

/** @param {number} dollars */
const exactMoney = (dollars) => dollars.toLocaleString("en", { style: "currency", currency: "USD", maximumFractionDigits: 6 });

/** @param {Sum} it */
const measured = (it) => ({ cost: it.cost_usd, tokens: it.input_tokens + it.output_tokens, requests: it.requests });

/** @param {Date} date */
const dayOf = (date) => new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);

/**
 * The period that the choices name: two dates, or the last so many days.
 * @param {Record<string, string>} choices
 */
function period({ from, to, days = "1" }) {
  const [start, end] = [new Date(from ? `${from}T00:00` : Date.now()), new Date(to ? `${to}T00:00` : Date.now())];
  if (!from && days === "1") {
    end.setTime(end.setMinutes(0, 0, 0) + HOUR_MS);
    return { start: new Date(end.getTime() - 24 * HOUR_MS), end };
  }
  if (!from) start.setDate(start.getDate() + 1 - Number(days));
  end.setDate(end.getDate() + 1);
  for (const it of [start, end]) it.setHours(0, 0, 0, 0);
  return { start, end };
}

/** @param {import("../api.js").Visit} visit */
export function spendingPage({ signal, query, onChange }) {
  /** `only` and `key` narrow the list to one group, and `since` and `until` to one bar. @type {Record<string, string>} */
  const choices = { by: "name", ...Object.fromEntries(query) };
  const [totals, plot, ranges, measures, groups, narrowed] = [h("div", "meters"), h("div"), h("div"), h("div"), h("div"), h("div", "actions")];
  const [sums, note] = [table(["Spent by", "Requests#", "Input tokens#", "Output tokens#", "Cost#"]), h("p", "muted")];
  const whole = { only: "", key: "", since: "", until: "" };

  /** @param {Record<string, string>} changes */
  function change(changes) {
    remember(Object.assign(choices, changes));
    return refresh();
  }

  function listed() {
    const { start, end } = period(choices);
    const only = choices.only ? { [choices.only]: choices.key ?? "" } : {};
    return { by: choices.by, since: choices.since || start.toISOString(), until: choices.until || end.toISOString(), ...only };
  }

  const refresh = inTurn(async () => {
    const [{ start, end }, asked] = [period(choices), JSON.stringify(choices)];
    const days = (end.getTime() - start.getTime()) / (24 * HOUR_MS);
    if (!(days > 0 && days <= MOST_DAYS)) return void fill(note, "Choose a start before the end, and at most two years.");
    /** @type {{items: Sum[]}[]} */
    const [overTime, grouped] = await Promise.all([
      get(["spending"], { since: start.toISOString(), until: end.toISOString() }, signal), get(["spending"], listed(), signal)]);
    // A later choice has asked for another refresh.
    if (asked !== JSON.stringify(choices)) return;
    const [hourly, all] = [days < 2.5, { cost: 0, tokens: 0, requests: 0 }];
    const buckets = emptyBuckets(start, end, hourly);
    for (const it of overTime?.items ?? []) {
      const bucket = buckets.findLast((one) => one.start <= new Date(it.start));
      for (const sum of bucket ? [bucket, all] : []) for (const name of MEASURES) sum[name] += measured(it)[name];
    }
    // Only a job that knows its model's price has a cost.
    const shown = MEASURES.find((it) => it === choices.measure) ?? (all.cost === 0 && all.tokens > 0 ? "tokens" : "cost");
    const range = choices.from ? "" : choices.days || "1";
    keep(ranges, [range], () => choice("Range", [["1", "24 hours"], ["7", "7 days"], ["30", "30 days"], ["90", "90 days"]], range, (it) => change({ days: it, from: "", to: "", ...whole })));
    keep(measures, [shown], () => choice("Measure", MEASURES.map((it) => [it, it]), shown, (measure) => change({ measure })));
    keep(groups, [choices.by], () => choice("Sum by", GROUPS, choices.by ?? "", (by) => change({ by, only: "", key: "" })));
    if (!dates.contains(document.activeElement)) [from.value, to.value] = [dayOf(start), dayOf(new Date(end.getTime() - 1))];
    fill(totals, MEASURES.map((it) => h("div", "card meter total", h("div", "label", it), h("strong", {}, it === "cost" ? money(all.cost) : exact(all[it])))));
    keep(plot, [{ buckets, shown }], () => chart(buckets, shown, hourly, (it) => change({ by: "job", since: it.start.toISOString(), until: it.end.toISOString() })));
    list(grouped?.items ?? [], shown);
  });

  /**
   * @param {Sum[]} items
   * @param {Measure} measure
   */
  function list(items, measure) {
    const { by = "", only, key, since, until } = choices;
    const sorted = items.toSorted((a, b) => measured(b)[measure] - measured(a)[measure]);
    const most = Math.max(...sorted.slice(0, 1).map((it) => measured(it)[measure]), Number.MIN_VALUE);
    keep(sums.body, sorted.slice(0, MOST_ROWS).map((it) => ({ ...it, by, share: measured(it)[measure] / most })), (it) => {
      const bar = h("div", "used");
      bar.style.width = `${100 * it.share}%`;
      return sums.row([labelOf(it, by), h("div", { class: "bar", role: "none" }, bar)], exact(it.requests), exact(it.input_tokens), exact(it.output_tokens), exactMoney(it.cost_usd));
    });
    sums.element.hidden = items.length === 0;
    fill(note, items.length === 0 ? "Nothing was spent in this time." : items.length > MOST_ROWS && `These are the first ${MOST_ROWS} of ${exact(items.length)}. The CSV has all.`);
    keep(narrowed, only || since ? [[only, key, since]] : [], () => h("span", {},
      "Only ", only && `${only} `, only && h("code", {}, key || "none"), since && until && [" from ", when(since), " to ", when(until)], " · ",
      h("button", { type: "button", class: "link", onclick: () => change(whole) }, "Show all")));
  }

  /**
   * @param {Sum} sum
   * @param {string} by
   */
  function labelOf({ key, name }, by) {
    if (key === undefined) return h("div", "muted", "Jobs that are no longer stored");
    if (by === "job") return h("div", {}, h("span", "name", jobLink(key, name)), " ", h("span", "sub mono", key));
    return h("button", { type: "button", class: "link name", title: "See its jobs", onclick: () => change({ by: "job", only: by, key }) }, key || `No ${by}`);
  }

  const onchange = () => from.value && to.value && change({ from: from.value, to: to.value, ...whole });
  const [from, to] = [h("input", { type: "date", "aria-label": "First day", onchange }), h("input", { type: "date", "aria-label": "Last day", onchange })];
  const dates = h("div", "actions dates", from, h("span", "muted", "to"), to);
  const download = button("Download CSV", "", async () => {
    const href = URL.createObjectURL(await getFile(["spending"], { ...listed(), format: "csv" }));
    h("a", { href, download: `spending-by-${choices.by}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
  onChange(refresh);
  return [heading("Spending"), h("div", "tools", ranges, dates, measures), totals, plot, h("div", "tools", groups, narrowed, download), sums.element, note];
}
