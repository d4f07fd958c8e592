import { follow, get, post } from "../api.js";
import { approvalCard, field } from "../call.js";
import { button, choice, fill, h, heading, inTurn, keep, report, table, toast } from "../dom.js";
import { changes, suggestion } from "../review.js";
import { timeline } from "../timeline.js";
import { badge, count, money, parseSpan, span, standing, tokens, when } from "../words.js";

/** @typedef {import("../api.js").Job} Job */

const FINISHED = new Set(["completed", "failed", "stopped"]);

/** @param {import("../api.js").Visit} visit */
export function jobPage(visit) {
  const { id, signal } = visit;
  const [state, actions, about] = [h("div", "state"), h("div", "actions"), h("p", "muted about")];
  const [meters, requests, answer, panel] = [h("div", "meters"), h("div", "stack"), h("div", "stack"), h("div", "stack")];
  const plan = h("div", "stack");
  const head = heading(id, state, actions);
  const events = timeline(visit);
  const place = { after: 0 };
  /** @type {any} */
  let settings;
  let following = false;

  const refresh = inTurn(async () => {
    /** @type {[Job, any]} */
    const [job, open] = await Promise.all([get(["jobs", id], {}, signal), get(["approvals"], { job: id }, signal)]);
    if (!following && (!settings || !FINISHED.has(job.status) || state.dataset.updated !== job.updated)) listen().catch(report);
    state.dataset.updated = job.updated;
    head.querySelector("h1")?.replaceChildren(h("span", {}, job.name));
    document.title = `${job.name} · Flyball`;
    fill(state, standing(job));
    keep(actions, [job.status], () => h("div", "actions", controls(job)));
    keep(requests, open.items, (it) => approvalCard(it, visit, refresh));
    keep(answer, job.status === "completed" && job.output ? [job.output] : [], (it) => h("div", "card answer", field("Answer", it)));
    settings ??= await get(["jobs", id, "settings"], {}, signal);
    const facts = [settings.model?.name || settings.model?.provider, settings.policy?.tier].filter(Boolean).join(" · ");
    keep(about, [facts], () => h("span", {}, h("span", "mono", id), " · ", when(job.started), ` · ${facts} · `, h("span", "mono", job.workspace)));
    fill(meters, budgetBars(job.spent, settings.budget ?? {}));
  });

  async function listen() {
    following = true;
    await follow(id, place, signal, (batch) => {
      if (batch.some((it) => it.type === "job_resumed" && it.changes.length > 0)) settings = undefined;
      events.add(batch);
      // The id of a delegate's call has more parts.
      const update = batch.findLast((it) => it.type === "call_finished" && it.tool === "update_plan" && it.status === "ok" && it.call.split(".").length === 2);
      if (update) fill(plan, h("div", "card answer", field("Plan", update.text)));
    });
    following = false;
  }

  /** @param {Job} job */
  function controls({ status, reason }) {
    const act = (/** @type {string} */ verb) => post(["jobs", id, verb]).then(refresh);
    const cancel = async () => confirm("Cancel this job? What is in flight is cut short.") && act("cancel");
    return [
      !["running", "completed"].includes(status) && reason !== "cancelled" && button("Resume", "", () => act("resume")),
      !FINISHED.has(status) && button("Cancel job", "danger", cancel),
    ];
  }

  const words = h("input", { type: "text", required: true, placeholder: "Send the job a message", "aria-label": "Message" });
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    const text = words.value;
    words.value = "";
    post(["jobs", id, "messages"], { text }).then(
      () => (toast("The message is sent."), refresh()),
      (error) => ((words.value = text), report(error)));
  }
  const composer = h("form", { class: "composer", onsubmit }, words, h("button", "button", "Send"));
  const live = h("div", "stack", events.element, composer);

  let tab = "timeline";
  /** @type {Record<string, () => Promise<import("../dom.js").Child | import("../dom.js").Child[]>>} */
  const panels = {
    changes: () => changes(visit),
    sent: async () => transmissions(await get(["transmissions"], { job: id }, signal)),
    policy: () => suggestion(visit),
    settings: async () => h("div", "card answer", field("Settings of the last run", JSON.stringify(settings, null, 2))),
  };
  const load = inTurn(async () => {
    [live.hidden, panel.hidden] = [tab !== "timeline", tab === "timeline"];
    fill(panel, h("p", "muted", "Loading…"));
    fill(panel, await panels[tab]?.().catch((error) => h("div", "card empty", h("strong", {}, "This cannot be shown"), h("p", {}, error.message))));
  });
  const tabs = choice("View", [["timeline", "Timeline"], ["changes", "Changes"], ["sent", "Requests"], ["policy", "Policy"], ["settings", "Settings"]], tab, (it) => {
    tab = it;
    return load();
  });
  panel.hidden = true;
  visit.onChange(refresh);
  const audit = h("a", { href: `#/audit?job=${encodeURIComponent(id)}` }, "Audit entries");
  return [head, about, requests, meters, answer, plan, h("div", "tools", tabs, audit), live, panel];
}

/**
 * @param {import("../api.js").Spent} spent
 * @param {Record<string, any>} budget
 */
function budgetBars(spent, budget) {
  /** @type {[string, number, number, (amount: number) => string][]} */
  const gauges = [
    ["Cost", spent.cost_usd ?? 0, budget.max_cost_usd, money],
    ["Tokens", tokens(spent), budget.max_tokens, count],
    ["Tool calls", spent.tool_calls, budget.max_total_tool_calls, count],
    ["Turns", spent.turns, budget.max_turns, count],
    ["Running time", spent.running_ms, parseSpan(budget.max_duration ?? ""), span],
  ];
  return gauges.map(([label, used, most, say]) => {
    const share = most ? Math.min(1, used / most) : 0;
    const bar = h("div", share >= 0.9 ? "used bad" : share >= 0.7 ? "used warn" : "used");
    bar.style.width = `${100 * share}%`;
    const meter = most ? { role: "meter", "aria-label": label, "aria-valuenow": Math.round(100 * share) } : {};
    return h("div", "card meter",
      h("div", "label", label),
      h("div", {}, h("strong", {}, say(used)), h("span", "muted", most ? ` of ${say(most)}` : " no limit")),
      h("div", { class: "bar", ...meter }, bar));
  });
}

/** @param {{items: any[], next: number | null}} log */
function transmissions({ items, next }) {
  const sent = table(["Model", "Status", "Time", "Files", "Bytes#", "Redactions#"]);
  sent.element.hidden = items.length === 0;
  fill(sent.body, items.map((it) => sent.row(
    [h("div", "name", it.model), h("div", "sub", `${it.provider} · ${it.local ? "local" : "cloud"}`)],
    [badge(it.status), it.reason && h("span", "why", it.reason)], when(it.time),
    it.source_files.map((/** @type {{path: string}} */ file) => file.path.split("/").pop()).join(", ") || "–",
    count(it.request_bytes), count(it.redactions))));
  return [
    items.length === 0 && h("div", "card empty", h("strong", {}, "Nothing has been sent to a model")),
    sent.element,
    next !== null && h("p", "muted", "These are the latest. flyball privacy log has all."),
  ];
}
