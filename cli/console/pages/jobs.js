import { getPages } from "../api.js";
import { button, choice, fill, h, heading, inTurn, keep, nothing, remember, table } from "../dom.js";
import { cost, count, jobLink, standing, tokens, when } from "../words.js";

const STATUSES = ["running", "parked", "completed", "stopped", "failed", "interrupted", "cancelled"];

/** @param {import("../api.js").Visit} visit */
export function jobsPage({ signal, query, onChange }) {
  let [status, pages] = [STATUSES.find((it) => it === query.get("status")) ?? "", 1];
  const jobs = table(["Job", "Status", "Started", "Steps#", "Tokens#", "Cost#"]);
  const none = nothing("No jobs here", "Jobs appear when a schedule fires, when you start or submit one, or with flyball run.");
  const tallies = new Map(["", ...STATUSES].map((name) => [name, h("span", "tally")]));

  /** @param {import("../api.js").Job} job */
  function row(job) {
    const origin = { schedule: "scheduled", api: "over HTTP" }[job.origin?.kind ?? ""] ?? "started elsewhere";
    return jobs.row(
      [h("div", "name", jobLink(job.id, job.name)), h("div", "sub", h("span", "mono", job.id), ` · ${origin}`)],
      standing(job), when(job.started), count(job.spent.steps), count(tokens(job.spent)), cost(job.spent));
  }

  const refresh = inTurn(async () => {
    const only = status === "cancelled" ? { cancelled: "true" } : status ? { status, cancelled: "false" } : {};
    const page = await getPages(["jobs"], { ...only, q: search.value, limit: 50 }, pages, signal);
    keep(jobs.body, page.items, row);
    Object.assign(page.counts, { stopped: (page.counts.stopped ?? 0) - page.cancelled, cancelled: page.cancelled });
    const all = STATUSES.reduce((sum, name) => sum + (page.counts[name] ?? 0), 0);
    for (const [name, tally] of tallies) fill(tally, count(name ? (page.counts[name] ?? 0) : all));
    [jobs.element.hidden, none.hidden, more.hidden] = [!page.items.length, page.items.length > 0, !page.next];
  });
  const restart = () => {
    pages = 1;
    remember({ status, q: search.value });
    return refresh();
  };
  const search = h("input", { type: "search", placeholder: "Search by name or id", "aria-label": "Search jobs", value: query.get("q") ?? "", oninput: restart });
  const more = button("Show older jobs", "more", () => {
    pages += 1;
    return refresh();
  });
  const statuses = choice("Status", Array.from(tallies, ([name, tally]) => [name, [name || "all", tally]]), status, (name) => {
    status = name;
    return restart();
  });
  more.hidden = true;
  onChange(refresh);
  return [heading("Jobs", h("div", "actions", h("a", { class: "action", href: "#/start" }, "Start a job"))), h("div", "tools", statuses, search), jobs.element, none, more];
}
