import { get, post } from "../api.js";
import { field } from "../call.js";
import { button, fill, h, heading, inTurn, keep, nothing, remember, report } from "../dom.js";
import { aim, badge, clock, count, jobLink } from "../words.js";

const PAGE = 100;
const MOST_NEW = 500;
const MOST_SHOWN = 5000;

/**
 * The last check of the chains. It reads every entry, so it is not made again at each visit.
 * @type {{chain: any, time: string} | undefined}
 */
let checked;

/** @param {import("../api.js").Visit} visit */
export function auditPage({ signal, query, onChange }) {
  /** What is known of the entries that fit the search. `cursor` leads further back, and is null at the start of the trail. */
  let found = { asked: "", entries: /** @type {any[]} */ ([]), newest: 0, cursor: /** @type {number | null | undefined} */ (undefined), wanted: 0 };
  const status = h("p", { class: "muted", role: "status" });
  const [list, state] = [h("div", "card entries"), h("div", { class: "grow", role: "status" })];
  const none = nothing("No entry matches", "Try other words, or a lower level.");

  async function verify() {
    fill(state, h("strong", {}, "Checking the hash chains…"));
    checked = { chain: await post(["audit", "verify"]), time: new Date().toISOString() };
    fill(state, chainState(checked));
  }

  const filter = () => ({ q: search.value, job: job.value.trim(), level: level.value });
  const isCurrent = () => found.asked === JSON.stringify(filter());

  async function addNew() {
    /** @type {any[]} */
    let fresh = [];
    for (let [cursor, newest] = [undefined, 0]; ; ) {
      const page = await get(["audit"], { ...filter(), after: found.newest, cursor }, signal);
      [fresh, cursor, newest] = [[...fresh, ...page.items], page.next, Math.max(newest, page.newest)];
      // If very many have come, the list starts again from them.
      if (cursor !== null && fresh.length >= MOST_NEW) return Object.assign(found, { entries: fresh, newest, cursor });
      if (cursor === null) return Object.assign(found, { entries: [...fresh, ...found.entries], newest });
    }
  }

  const load = inTurn(async () => {
    if (isCurrent() && found.cursor !== undefined && found.entries.length < MOST_SHOWN) await addNew();
    else if (!isCurrent()) found = { asked: JSON.stringify(filter()), entries: [], newest: 0, cursor: undefined, wanted: PAGE };
    while (isCurrent() && found.cursor !== null && found.entries.length < found.wanted) {
      const page = await get(["audit"], { ...filter(), cursor: found.cursor }, signal);
      Object.assign(found, { entries: [...found.entries, ...page.items], newest: Math.max(found.newest, page.newest), cursor: page.next });
      draw("Searching further back…");
    }
    draw(found.entries.length >= MOST_SHOWN ? "The list is full, so new entries no longer come in. Reload to see them." : "");
  });

  /** @param {string} doing */
  function draw(doing) {
    const { entries, cursor } = found;
    keep(list, entries, row);
    fill(status, doing);
    [list.hidden, none.hidden, more.hidden] = [!entries.length, entries.length > 0 || cursor !== null, cursor === null || doing.endsWith("…")];
  }

  function changed() {
    remember({ q: search.value, job: job.value, level: level.value });
    load();
  }
  const search = h("input", { type: "search", placeholder: "Words, such as a tool and its arguments", "aria-label": "Search the entries", value: query.get("q") ?? "", oninput: changed });
  const job = h("input", { type: "text", placeholder: "Job id", "aria-label": "Job id", value: query.get("job") ?? "", oninput: changed });
  const levels = ["debug", "info", "warning", "error"].map((it) => h("option", { value: it, selected: it === (query.get("level") ?? "info") }, `${it} and above`));
  const level = h("select", { "aria-label": "Level", onchange: changed }, levels);
  const more = button("Look further back", "more", () => {
    found.wanted = found.entries.length + PAGE;
    return load();
  });
  [list.hidden, more.hidden] = [true, true];
  onChange(load);
  if (checked) fill(state, chainState(checked));
  else verify().catch(report);
  return [heading("Audit"), h("div", "card chain", state, button("Check again", "", verify)), h("div", "tools", search, job, level), list, none, status, more];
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
