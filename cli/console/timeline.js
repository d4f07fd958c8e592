// A job's timeline. Only the rows in view are in the page, so a long job costs no more than a short one.

import { get } from "./api.js";
import { field, fields } from "./call.js";
import { choice, fill, h, report } from "./dom.js";
import { Rows } from "./rows.js";
import { badge, clock, count, spaced } from "./words.js";

/** @typedef {import("./rows.js").Row} Row */

/** As `.row` in the style sheet has it. */
const ROW_PX = 38;
const BEYOND_VIEW = 8;
const TROUBLE = new Set(["failed", "denied", "invalid", "unknown", "interrupted", "stopped", "waiting"]);

/** @param {import("./api.js").Visit} visit */
export function timeline({ id, signal }) {
  const rows = new Rows();
  /** @type {Row[]} */
  let shown = [];
  /** @type {Row | undefined} */
  let chosen;
  let [only, following, drawing, detailed] = ["all", true, false, ""];

  const inView = h("div", { role: "none" });
  const whole = h("div", { class: "whole", role: "none" }, inView);
  const list = h("div", { class: "rows", role: "listbox", tabindex: 0, "aria-label": "Timeline", onscroll, onkeydown }, whole);
  const detail = h("aside", { class: "detail", "aria-label": "The chosen row" }, h("p", "muted", "Choose a row to see all of it."));
  const tally = h("span", "muted tally");
  const search = h("input", { type: "search", placeholder: "Filter rows", "aria-label": "Filter rows", oninput: redraw });
  const kinds = choice("Rows", [["all", "All"], ["calls", "Calls"], ["trouble", "Problems"]], only, (value) => {
    only = value;
    redraw();
  });
  new ResizeObserver(redraw).observe(list);

  function onscroll() {
    following = list.scrollTop + list.clientHeight >= list.scrollHeight - ROW_PX / 2;
    redraw();
  }

  /** @param {Event} event */
  function onkeydown(event) {
    const [at, page] = [chosen ? shown.indexOf(chosen) : -1, Math.floor(list.clientHeight / ROW_PX)];
    const from = at < 0 ? Math.ceil(list.scrollTop / ROW_PX) - 1 : at;
    /** @type {Record<string, number>} */
    const moves = { ArrowDown: from + 1, ArrowUp: from - 1, PageDown: from + page, PageUp: from - page, Home: 0, End: shown.length };
    const wanted = event instanceof KeyboardEvent ? moves[event.key] : undefined;
    if (wanted === undefined) return;
    event.preventDefault();
    const to = Math.max(0, Math.min(wanted, shown.length - 1));
    list.scrollTop = Math.min(Math.max(list.scrollTop, (to + 1) * ROW_PX - list.clientHeight), to * ROW_PX);
    [chosen, following] = [shown[to], to === shown.length - 1];
    redraw();
  }

  function redraw() {
    if (!drawing) requestAnimationFrame(draw);
    drawing = true;
  }

  function draw() {
    drawing = false;
    const words = search.value.toLowerCase();
    const fits = (/** @type {Row} */ row) =>
      (only === "all" || (only === "calls" ? row.kind === "call" : TROUBLE.has(row.state))) &&
      `${row.title} ${row.text} ${row.rule} ${row.state}`.toLowerCase().includes(words);
    shown = only === "all" && !words ? rows.all : rows.all.filter(fits);
    whole.style.height = `${shown.length * ROW_PX}px`;
    if (following) list.scrollTop = list.scrollHeight;
    const first = Math.max(0, Math.floor(list.scrollTop / ROW_PX) - BEYOND_VIEW);
    const part = shown.slice(first, first + Math.ceil(list.clientHeight / ROW_PX) + 2 * BEYOND_VIEW);
    inView.style.transform = `translateY(${first * ROW_PX}px)`;
    fill(inView, part.map((row, at) => line(row, first + at)));
    list.setAttribute("aria-activedescendant", chosen && part.includes(chosen) ? "chosen-row" : "");
    fill(tally, shown === rows.all ? `${count(shown.length)} rows` : `${count(shown.length)} of ${count(rows.all.length)} rows`);
    if (chosen) describe(chosen).catch(report);
  }

  /**
   * @param {Row} row
   * @param {number} at
   */
  function line(row, at) {
    // Not a click, which is lost if the row is drawn anew between the press and the release.
    const onmousedown = () => {
      [chosen, following] = [row, false];
      redraw();
    };
    const place = { "aria-posinset": at + 1, "aria-setsize": shown.length, "aria-selected": String(row === chosen) };
    const text = row.events[0]?.seq ? row.text.slice(0, 300) : row.text.slice(-120);
    return h("div", { class: `row ${row.kind}`, role: "option", id: row === chosen && "chosen-row", onmousedown, ...place },
      h("span", "at", row.events[0] && clock(row.events[0].time)), h("span", "step", row.step),
      h("span", "title", row.title), h("span", "text", text), h("span", "rule", row.rule), row.state && badge(row.state));
  }

  /** @param {Row} row */
  async function describe(row) {
    const version = `${row.events[0]?.seq} ${row.events.length} ${row.text.length}`;
    if (version === detailed) return;
    detailed = version;
    const uncut = (/** @type {import("./api.js").JobEvent} */ it) =>
      it.cut && it.seq ? get(["jobs", id, "events", String(it.seq)], {}, signal) : it;
    const events = await Promise.all(row.events.map(uncut));
    if (version !== detailed) return;
    const head = h("header", {}, h("h3", row.kind === "call" ? "mono" : "", row.title), row.state && badge(row.state), h("span", "muted", row.step));
    fill(detail, head, events.flatMap((it) => (it.seq ? parts(it) : [field("So far", row.text)])));
  }

  const element = h("section", "card timeline", h("div", "tools", kinds, search, tally), h("div", "split", list, detail));
  /** @param {import("./api.js").JobEvent} event */
  const add = (event) => {
    rows.add(event);
    redraw();
  };
  return { element, add, sent: rows.sent };
}

/** @param {import("./api.js").JobEvent} event */
function parts(event) {
  const { type, time, job: _job, seq: _seq, ...rest } = event;
  const verdict = (/** @type {string} */ word, /** @type {string} */ why) =>
    h("p", "verdict", h("span", "muted", clock(time)), badge(word), h("code", {}, why));
  switch (type) {
    case "call_requested":
      return fields(event.arguments);
    case "call_changed":
      return [verdict("edited", `by ${event.by}`), ...fields(event.arguments)];
    case "call_decided":
      return [verdict(event.decision, event.rule)];
    case "boundary_violated":
      return [verdict("deny", `${event.rule}: ${event.scope} ${event.target}`)];
    case "approval_ended":
      return [verdict(event.outcome, event.denial ?? "")];
    case "approval_requested":
    case "reply_awaited":
    case "call_started":
      return [];
    case "call_finished":
      return [field("Result", event.text)];
    default:
      return fields(Object.fromEntries(Object.entries(rest).filter(([, it]) => it !== "" && it !== null).map(([name, it]) => [spaced(name), it])));
  }
}
