import { Refusal, follow, get, post } from "../api.js";
import { field } from "../call.js";
import { button, choice, fill, h, heading, inTurn, keep, remember, report, table } from "../dom.js";
import { FINISHED, budgetBars, composer, ending } from "../going-on.js";
import { requestList } from "../requests.js";
import { changes, suggestion } from "../review.js";
import { timeline } from "../timeline.js";
import { badge, count, standing, when } from "../words.js";

/** @typedef {import("../api.js").Job} Job */

const TICK_MS = 1000;
/** @type {[string, string][]} */
const TABS = [["timeline", "Timeline"], ["changes", "Changes"], ["sent", "Requests"], ["policy", "Policy"], ["settings", "Settings"]];

/** @param {import("../api.js").Visit} visit */
export function jobPage(visit) {
  const { id, signal } = visit;
  const [state, actions, about] = [h("div", "state"), h("div", "actions"), h("p", "muted about")];
  const [meters, why, answer, plan, panel] = [h("div", "meters"), h("div", "stack"), h("div", "stack"), h("div", "stack"), h("div", "stack")];
  const [head, missing] = [heading(id, state, actions), h("div", "stack")];
  const [events, place] = [timeline(visit), { after: 0 }];
  const [requests, messages] = [requestList(visit, () => refresh()), composer(id, events.sent, () => refresh())];
  /** @type {{job: Job, settings: any, seen: number} | undefined} */
  let known;
  let [following, tab, loaded] = [false, TABS.find(([it]) => it === visit.query.get("tab"))?.[0] ?? "timeline", ""];

  const refresh = inTurn(async () => {
    /** @type {Job | undefined} */
    const job = await get(["jobs", id], {}, signal).catch((error) => {
      if (!(error instanceof Refusal && error.status === 404)) throw error;
    });
    body.hidden = !job;
    keep(missing, job ? [] : [id], () => h("div", "card empty", h("strong", {}, "There is no such job"), h("p", {}, "It may have been pruned or erased. ", h("a", { href: "#/jobs" }, "See all jobs"))));
    if (!job) return;
    const isNew = known?.job.updated !== job.updated;
    const [open, waiting, settings] = await Promise.all([
      get(["approvals"], { job: id }, signal), get(["calls"], { job: id }, signal),
      isNew ? get(["jobs", id, "settings"], {}, signal) : known?.settings]);
    known = { job, settings, seen: Date.now() };
    if (!following) listen().catch(report);
    describe(job, settings, open.total + waiting.total > 0);
    await Promise.all([requests.show(open.items, waiting.items), load()]);
  });

  /**
   * @param {Job} job
   * @param {any} settings
   * @param {boolean} isAsking
   */
  function describe(job, settings, isAsking) {
    const { status, reason, updated, undone } = job;
    fill(head.querySelector("h1") ?? h("h1"), job.name);
    document.title = `${job.name} · Flyball`;
    fill(state, standing(job)[0], " ", undone && badge("undone"));
    const cancel = async () => confirm("Cancel this job? What is in flight is cut short.") && post(["jobs", id, "cancel"]).then(refresh);
    keep(actions, FINISHED.has(status) ? [] : [id], () => button("Cancel job", "danger", cancel));
    keep(why, reason || undone ? [[updated, undone, isAsking]] : [], () => ending(job, settings, isAsking, refresh));
    keep(answer, status === "completed" && job.output ? [job.output] : [], (it) => h("div", "card answer", field("Answer", it)));
    const agent = settings.exec && (settings.exec.command.length > 0 ? `runs ${settings.exec.command.join(" ").slice(0, 80)}` : "a gateway");
    const facts = [agent, settings.model?.name || settings.model?.provider, settings.policy?.tier, settings.scope].filter(Boolean).join(" · ");
    keep(about, [facts], () => h("span", {}, h("span", "mono", id), " · ", when(job.started), ` · ${facts} · `, h("span", "mono", job.workspace)));
    fill(meters, budgetBars(job.spent, settings.budget ?? {}));
    messages.show(job, settings);
  }

  // Time passes while nothing is recorded. The service knows it exactly only for a job of its own.
  const ticking = setInterval(() => {
    if (known?.job.status !== "running" || document.hidden) return;
    const { job: { spent, origin }, settings, seen } = known;
    if (origin) refresh();
    else fill(meters, budgetBars({ ...spent, running_ms: spent.running_ms + Date.now() - seen }, settings.budget ?? {}));
  }, TICK_MS);
  signal.addEventListener("abort", () => clearInterval(ticking));

  let planned = 0;
  /** @param {import("../api.js").JobEvent} event */
  async function showPlan(event) {
    const turn = ++planned;
    const { text } = event.cut ? await get(["jobs", id, "events", String(event.seq)], {}, signal) : event;
    if (turn === planned) fill(plan, h("div", "card answer", field("Plan", text)));
  }

  async function listen() {
    following = true;
    await follow(id, place, signal, (it) => {
      events.add(it);
      // The id of a delegate's call has more parts.
      const isPlan = it.type === "call_finished" && it.tool === "update_plan" && it.status === "ok" && it.call.split(".").length === 2;
      if (isPlan && !known?.settings.exec) showPlan(it).catch(report);
    });
    following = false;
  }

  const review = { remains: [], refresh };
  /** @type {Record<string, (job: Job) => Promise<import("../dom.js").Child | import("../dom.js").Child[]>>} */
  const panels = {
    changes: (job) => changes(visit, job, review),
    sent: async () => transmissions(await get(["transmissions"], { job: id }, signal)),
    policy: () => suggestion(visit),
    settings: async () => h("div", "card answer", field("Settings of the last run", JSON.stringify(known?.settings, null, 2))),
  };
  const load = inTurn(async () => {
    [live.hidden, panel.hidden] = [tab !== "timeline", tab === "timeline"];
    if (!known) return;
    const { job } = known;
    const version = JSON.stringify([tab, job.updated, job.undone, job.spent.steps]);
    if (version === loaded) return;
    if (!loaded.startsWith(`["${tab}"`)) fill(panel, h("p", "muted", "Loading…"));
    loaded = version;
    fill(panel, await panels[tab]?.(job).catch((error) => {
      loaded = "";
      return h("div", "card empty", h("strong", {}, "This cannot be shown"), h("p", {}, error.message));
    }));
  });
  const tabs = choice("View", TABS, tab, (it) => {
    tab = it;
    remember({ tab });
    return load();
  });
  const live = h("div", "stack", events.element, messages.element);
  const audit = h("a", { href: `#/audit?job=${encodeURIComponent(id)}` }, "Audit entries");
  const body = h("div", { class: "page", hidden: true }, about, why, requests.element, meters, answer, plan, h("div", "tools", tabs, audit), live, panel);
  visit.onChange(refresh);
  return [head, missing, body];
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
