// Why a job has ended, and how it can go on: with a higher limit, a resume or a message.

import { post } from "./api.js";
import { button, fill, h, report, toast } from "./dom.js";
import { count, money, parseSpan, sentence, span, tokens } from "./words.js";

/** @typedef {import("./api.js").Job} Job */

export const FINISHED = new Set(["completed", "failed", "stopped"]);

/**
 * Each limit's label, and what a job has used of it. Those that are `shown` have a bar. A raise is suggested by at least `step`,
 * since less may not fit one more request.
 * @type {Record<string, {label: string, used: (spent: import("./api.js").Spent) => number, say: (amount: number) => string, shown?: boolean, step?: number}>}
 */
const LIMITS = {
  max_cost_usd: { label: "Cost", used: (it) => it.cost_usd ?? 0, say: money, shown: true, step: 0.5 },
  max_tokens: { label: "Tokens", used: tokens, say: count, shown: true, step: 50_000 },
  max_total_tool_calls: { label: "Tool calls", used: (it) => it.tool_calls, say: count, shown: true, step: 20 },
  max_turns: { label: "Turns", used: (it) => it.turns, say: count, shown: true },
  max_duration: { label: "Running time", used: (it) => it.running_ms, say: span, shown: true },
  max_tool_calls_per_turn: { label: "Tool calls in a turn", used: () => 0, say: count },
  idle_timeout: { label: "Time without progress", used: () => 0, say: span },
  "scope_budget.max_cost_usd": { label: "The scope's cost", used: () => 0, say: money, step: 0.5 },
  "scope_budget.max_tokens": { label: "The scope's tokens", used: () => 0, say: count, step: 50_000 },
};

/** @param {string | number | undefined} limit */
const amount = (limit) => (typeof limit === "string" ? parseSpan(limit) : (limit ?? 0));

/**
 * @param {import("./api.js").Spent} spent
 * @param {Record<string, any>} budget
 */
export function budgetBars(spent, budget) {
  return Object.entries(LIMITS).filter(([, it]) => it.shown).map(([key, { label, used: of, say }]) => {
    const used = of(spent);
    // A default limit starts anew with each message, so the whole can be far above it.
    const most = used > 1.05 * amount(budget[key]) && key !== "max_duration" ? 0 : amount(budget[key]);
    const share = most ? Math.min(1, used / most) : 0;
    const bar = h("div", share >= 0.9 ? "used bad" : share >= 0.7 ? "used warn" : "used");
    bar.style.width = `${100 * share}%`;
    const meter = most ? { role: "meter", "aria-label": label, "aria-valuenow": Math.round(100 * share) } : {};
    return h("div", "card meter",
      h("div", "label", label),
      h("div", {}, h("strong", {}, say(used)), h("span", "muted", most ? ` of ${say(most)}` : amount(budget[key]) ? " in all" : " no limit")),
      h("div", { class: "bar", ...meter }, bar));
  });
}

/** @param {Job} job */
const limitOf = ({ status, reason }) => (status === "stopped" ? LIMITS[reason] : undefined);

/**
 * Whether a resume is what the job needs. The service carries its own jobs on by itself.
 * @param {Job} job
 * @param {boolean} isAsking Whether a call waits for an answer or a reply.
 */
function needsResume({ status, reason, origin }, isAsking) {
  if (status === "failed") return true;
  if (status === "stopped") return !["cancelled", "blocked"].includes(reason);
  return !origin && (status === "interrupted" || (status === "parked" && !isAsking));
}

/**
 * @param {Job} job
 * @param {any} settings
 * @param {boolean} isAsking
 * @param {() => Promise<unknown>} refresh
 */
export function ending(job, settings, isAsking, refresh) {
  const resume = (/** @type {string[]} */ set) => post(["jobs", job.id, "resume"], { set }).then(refresh);
  const isGateway = settings.exec?.command.length === 0;
  const offer = () => {
    if (job.undone) return h("p", "muted", "Its changes are undone, so it can go on only after a redo.");
    if (isGateway || !needsResume(job, isAsking)) return false;
    const [table = "", key = ""] = job.reason.includes(".") ? job.reason.split(".") : ["budget", job.reason];
    // A scope's budget also frees up as its period passes.
    const asItIs = table === "scope_budget" && button("Resume", "", () => resume([]));
    if (limitOf(job)) return h("div", "actions", raising(job, settings[table][key], (to) => resume([`${table}.${key}=${to}`])), asItIs);
    return h("div", "actions", button("Resume", "primary", () => resume([])), settings.exec && h("span", "muted", "This starts the agent anew."));
  };
  const said = job.status === "parked" && ["approval", "reply"].includes(job.reason) && !isAsking ? "Its requests are answered." : job.explanation;
  return h("section", "card answer stack ending", job.status === "failed" ? sentence(`The job failed: ${job.reason}`) : said && sentence(said), offer());
}

/**
 * @param {Job} job
 * @param {string | number} limit
 * @param {(limit: string) => Promise<unknown>} resume
 */
function raising(job, limit, resume) {
  const [old, isTime] = [amount(limit), typeof limit === "string"];
  const reached = Math.max(old, limitOf(job)?.used(job.spent) ?? 0);
  const more = reached + Math.max(reached, limitOf(job)?.step ?? 0);
  const value = h("input", { type: "text", inputmode: isTime ? "text" : "decimal", value: isTime ? span(more) : Number(more.toPrecision(12)) });
  const raise = button("Raise and resume", "primary", async () => {
    const wanted = value.value.trim();
    if (!((isTime ? parseSpan(wanted) : Number(wanted)) > old)) throw new Error(`Give more than ${limit}, written like that.`);
    await resume(wanted);
  });
  value.addEventListener("keydown", (event) => event.key === "Enter" && raise.click());
  return [h("label", "check", `${limitOf(job)?.label}: from ${limitOf(job)?.say(old)} to`, value), raise];
}

/**
 * The form that sends a job a message. It says what a message would do.
 * @param {string} id
 * @param {string[]} sent It gets each message that is posted.
 * @param {() => Promise<unknown>} refresh
 */
export function composer(id, sent, refresh) {
  const words = h("input", { type: "text", required: true, placeholder: "Send the job a message", "aria-label": "Message" });
  const [send, effect] = [h("button", "button", "Send"), h("p", "sub")];
  let [hold, starts, isCancelled] = [false, false, false];
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    if (isCancelled && !confirm("This job was cancelled. Start it again with this message, and any that are still queued?")) return;
    const text = words.value;
    words.value = "";
    if (!starts) sent.push(text);
    post(["jobs", id, "messages"], { text, hold }).then(
      () => (toast(effect.dataset.done ?? ""), refresh()),
      (error) => ((words.value = text), sent.pop(), report(error)));
  }
  const element = h("form", { hidden: true, onsubmit }, h("div", "composer", words, send), effect);
  /**
   * @param {Job} job
   * @param {any} settings
   */
  function show(job, settings) {
    [hold, isCancelled] = [Boolean(limitOf(job)), job.reason === "cancelled"];
    starts = FINISHED.has(job.status) && !hold;
    const when = job.status === "running" ? "with its next request" : "when the job goes on";
    fill(effect, starts ? "A message starts the job again." : `The model gets a message ${when}.`);
    effect.dataset.done = starts ? "The job has started again." : `The message is queued. The model gets it ${when}.`;
    element.hidden = Boolean(settings.exec || job.undone);
  }
  return { element, show };
}
