import { get, post } from "../api.js";
import { field } from "../call.js";
import { button, fill, h, heading, inTurn, keep, nothing, report } from "../dom.js";
import { aim, badge, clock, count, jobLink } from "../words.js";

/**
 * The last check of the chains. It reads every entry, so it is not made again at each visit.
 * @type {{chain: any, time: string} | undefined}
 */
let checked;

/** @param {import("../api.js").Visit} visit */
export function auditPage({ signal, query }) {
  /** @type {any[]} */
  let entries = [];
  /** @type {number | undefined} */
  let cursor;
  let asked = "";
  const [list, state] = [h("div", "card entries"), h("div", { class: "grow", role: "status" })];
  const none = nothing("No entry matches", "Try other words, or a lower level.");

  async function verify() {
    fill(state, h("strong", {}, "Checking the hash chains…"));
    checked = { chain: await post(["audit", "verify"]), time: new Date().toISOString() };
    fill(state, chainState(checked));
  }

  const load = inTurn(async () => {
    const wanted = { q: search.value, job: job.value.trim(), level: level.value };
    if (asked !== JSON.stringify(wanted)) [asked, entries, cursor] = [JSON.stringify(wanted), [], undefined];
    else if (cursor === undefined) return;
    const page = await get(["audit"], { ...wanted, cursor }, signal);
    [entries, cursor] = [[...entries, ...page.items], page.next ?? undefined];
    keep(list, entries, row);
    [list.hidden, none.hidden, more.hidden] = [!entries.length, entries.length > 0 || Boolean(cursor), !cursor];
  });
  const search = h("input", { type: "search", placeholder: "Search the entries", "aria-label": "Search the entries", oninput: load });
  const job = h("input", { type: "text", placeholder: "Job id", "aria-label": "Job id", value: query.get("job") ?? "", oninput: load });
  const levels = ["debug", "info", "warning", "error"].map((it) => h("option", { value: it, selected: it === "info" }, `${it} and above`));
  const level = h("select", { "aria-label": "Level", onchange: load }, levels);
  const more = button("Look further back", "more", load);
  [list.hidden, more.hidden] = [true, true];
  load();
  if (checked) fill(state, chainState(checked));
  else verify().catch(report);
  return [heading("Audit"), h("div", "card chain", state, button("Check again", "", verify)), h("div", "tools", search, job, level), list, none, more];
}

/** @param {{chain: any, time: string}} check */
function chainState({ chain: { verified, broken }, time }) {
  if (broken) return [h("div", {}, badge("broken"), " ", h("strong", {}, "The trail fails its check")), h("div", "problem", broken.detail)];
  return [
    h("div", {}, badge("ok", "intact"), " ", h("strong", {}, `${count(verified.entries)} entries of ${count(verified.jobs)} jobs`), h("span", "muted", ` · checked at ${clock(time)}`)),
    verified.head && h("div", "sub mono", `head ${verified.head}`),
  ];
}

/** @param {any} entry */
function row(entry) {
  const { data } = entry;
  const words = [data?.name, data?.tool, data?.arguments && aim(data.arguments), data?.decision, data?.rule, data?.status, data?.outcome, data?.reason, data?.fault, data?.model, data?.output];
  const summary = h("summary", {},
    h("time", { class: "at", datetime: entry.time }, `${new Date(entry.time).toLocaleDateString(undefined, { month: "short", day: "numeric" })} ${clock(entry.time)}`),
    h("span", "level", badge(entry.level)), h("span", "title mono", entry.type),
    h("span", "text", words.filter((it) => it && typeof it === "string").join(" · ").slice(0, 300)), h("span", "rule", entry.job));
  const details = h("details", {}, summary);
  const whole = () => h("div", "inside", field(`Entry ${entry.id}`, JSON.stringify(entry, null, 2)), entry.job && jobLink(entry.job, "Open the job"));
  details.addEventListener("toggle", () => details.append(whole()), { once: true });
  return details;
}
