// How things are put for people.

import { h } from "./dom.js";

const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const dated = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const clocked = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });

/** @param {number} number */
export const count = (number) => (number < 10_000 ? number.toLocaleString("en") : short.format(number));

/** @param {number} number */
export const exact = (number) => number.toLocaleString("en");

/** @param {number} dollars */
export function money(dollars) {
  const digits = dollars > 0 && dollars < 0.1 ? 4 : 2;
  return dollars.toLocaleString("en", { style: "currency", currency: "USD", maximumFractionDigits: digits });
}

/** @param {import("./api.js").Spent} spent */
export const cost = (spent) => (spent.cost_usd ? (spent.estimated ? "≈ " : "") + money(spent.cost_usd) : "–");

/** @param {import("./api.js").Spent} spent */
export const tokens = (spent) => spent.input_tokens + spent.output_tokens;

/** @param {number} ms */
export function span(ms) {
  const seconds = Math.round(ms / 1000);
  if (seconds < 60) return `${seconds}s`;
  const [large, small, units] = seconds < 3600 ? [seconds / 60, seconds % 60, "ms"] : [seconds / 3600, (seconds % 3600) / 60, "hm"];
  return `${Math.floor(large)}${units[0]}${small >= 1 ? ` ${Math.floor(small)}${units[1]}` : ""}`;
}

/** @type {Record<string, number>} */
const UNIT_MS = { ms: 1, s: 1e3, m: 6e4, h: 36e5, day: 864e5, month: 2_630_016e3, year: 31_557_600e3 };

/**
 * The milliseconds in a time as settings have it, such as `1h 30m`.
 * @param {string} text
 */
export function parseSpan(text) {
  const parts = Array.from(text.matchAll(/(\d+)(ms|month|year|day|[hms])/g));
  return parts.reduce((sum, [, number, unit]) => sum + Number(number) * (UNIT_MS[unit ?? ""] ?? 0), 0);
}

/** @param {string} iso */
export const clock = (iso) => clocked.format(new Date(iso));

/** @param {string} iso */
export const when = (iso) => h("time", { datetime: iso, title: new Date(iso).toLocaleString() }, dated.format(new Date(iso)));

/** @param {string} name */
export const spaced = (name) => name.replaceAll("_", " ");

const TONES = {
  good: ["completed", "ok", "allow", "granted", "added", "sent"],
  busy: ["running", "started", "modified"],
  warn: ["parked", "ask", "stopped", "warning", "unknown", "pending", "interrupted", "skipped", "write", "waiting", "paused", "undone"],
  bad: ["failed", "deny", "denied", "invalid", "error", "critical", "broken", "deleted", "destructive", "blocked"],
};

/**
 * @param {string} word It decides the colour.
 * @param {string} text
 */
export function badge(word, text = spaced(word)) {
  const tone = Object.entries(TONES).find(([, words]) => words.includes(word))?.[0] ?? "";
  return h("span", `badge ${tone}`, text);
}

/**
 * An error without the provider's address at its start, which would fill the room for the cause.
 * @param {string} error
 */
export const cause = (error) => error.replace(/https?:\/\/\S+: /g, "");

/**
 * A sentence of the service, with its quoted keys set as code.
 * @param {string} text
 */
export const sentence = (text) => h("p", {}, text.split("`").map((it, at) => (at % 2 ? h("code", {}, it) : it)));

/** @param {import("./api.js").Job} job */
export function standing({ status, reason, resume_at, asking, waiting, origin }) {
  if (reason === "queued") return [badge("queued")];
  if (asking) return [badge("ask", "needs approval")];
  if (reason === "cancelled") return [badge(reason)];
  if (waiting) return [badge("ask", "needs a reply")];
  // The service carries its own jobs on by itself.
  if (status === "parked" && !origin && ["approval", "reply"].includes(reason)) return [badge("ask", "needs a resume")];
  const why = reason === status ? "" : cause(reason);
  return [badge(status), why && h("span", { class: "why", title: reason }, why, resume_at && [" until ", when(resume_at)])];
}

/**
 * @param {string} id
 * @param {string} text
 */
export const jobLink = (id, text = id) => h("a", { href: `#/jobs/${encodeURIComponent(id)}` }, text);

/**
 * What a call is aimed at.
 * @param {any} args
 */
export function aim(args) {
  const named = ["command", "pattern", "url", "query", "path", "task", "question", "agent"].map((name) => args?.[name]);
  return String(named.find((it) => typeof it === "string") ?? JSON.stringify(args));
}
