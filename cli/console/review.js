// Looking back on a job: what it changed, the way back, and the policy that it would have needed.

import { get, post } from "./api.js";
import { diff, field } from "./call.js";
import { button, fill, h, toast } from "./dom.js";
import { aim, badge, count } from "./words.js";

/** @type {Record<string, string>} */
const CAUSES = {
  changed_since: "has changed since",
  changed_meanwhile: "was changed by something else too while the job ran",
  uncertain: "may hold someone else's change, since a call was cut short",
  in_the_way: "stands in the way of a file that is to be restored",
};

/**
 * @param {import("./api.js").Visit} visit
 * @param {import("./api.js").Job} job
 * @param {{remains: any[], refresh: () => Promise<unknown>}} page `remains` is what the last undo has left.
 */
export async function changes({ id, signal }, job, page) {
  /** @type {{files: any[], total: number, uncaptured_calls: string[]}} */
  const { files, total, uncaptured_calls: uncaptured } = await get(["jobs", id, "diff"], {}, signal);
  const shown = files.filter((it) => it.kind !== "folder" || !files.some((other) => other.path.startsWith(`${it.path}/`)));
  const file = (/** @type {any} */ it) =>
    h("details", { class: "card file", open: shown.length <= 10 },
      h("summary", {}, badge(it.status), h("span", "mono", it.path), it.patch && h("span", "muted", `+${it.added} −${it.removed}`)),
      it.patch ? diff(it.patch) : h("p", "muted", it.binary ? "This file is not text." : "Its content is not shown here. Try flyball diff."));
  return [
    shown.length === 0 ? h("div", "card empty", h("strong", {}, "No file has changed")) : wayBack(job, page),
    uncaptured.length > 0 && h("p", "muted", `Changes by these calls were not captured: ${uncaptured.join(", ")}.`),
    total > files.length && h("p", "muted", `These are the first ${count(files.length)} of ${count(total)} paths.`),
    ...shown.map(file),
  ];
}

/**
 * An undo can itself be taken back, so it asks only before it replaces someone else's work.
 * @param {import("./api.js").Job} job
 * @param {{remains: any[], refresh: () => Promise<unknown>}} page
 */
function wayBack({ id, status, updated, undone: redo = false }, page) {
  if (status === "running") return h("div", "card chain muted", "The job is running, so this list can grow. It can be undone once its run has ended.");
  const conflicts = h("div", "stack");
  const act = (/** @type {boolean} */ force) => async () => {
    /** @type {[any, import("./api.js").Job]} */
    const [tried, now] = await Promise.all([post(["jobs", id, "undo"], { redo, dry_run: true }), get(["jobs", id])]);
    if (now.updated !== updated) {
      toast("The job has run again, so look at its changes once more.", "bad");
      return page.refresh();
    }
    const listed = JSON.stringify(tried.conflicts);
    if (tried.conflicts.length > 0 && (!force || listed !== conflicts.dataset.listed)) {
      conflicts.dataset.listed = listed;
      return fill(conflicts, h("div", { class: "card answer stack conflicts", role: "alert" },
        h("strong", {}, "Nothing was changed, since these hold other work"),
        h("ul", {}, tried.conflicts.map((/** @type {any} */ it) => h("li", {}, h("code", {}, it.path), ` ${CAUSES[it.cause] ?? it.cause}`))),
        h("div", "actions", button(`Force the ${redo ? "redo" : "undo"}`, "danger", act(true)), !redo && h("span", "muted", "Redo brings back what this replaces."))));
    }
    page.remains = (await post(["jobs", id, "undo"], { redo, force })).remains;
    return page.refresh();
  };
  const left = page.remains.map((it) => h("div", "sub", `Not taken back: ${it.path ?? it.host ?? it.place ?? `call ${it.call} of ${it.tool}`}`));
  // Redo is not where Undo was.
  const parts = redo
    ? [button("Redo", "", act(false)), h("div", { class: "grow", role: "status" }, h("strong", {}, "Undone: these changes are taken back"), left)]
    : [h("div", "grow muted", "An undo restores these files, unless one of them has changed since."), button("Undo all", "", act(false))];
  return h("div", "stack", h("div", "card chain way-back", parts), conflicts);
}

/** @param {import("./api.js").Visit} visit */
export async function suggestion({ id, signal }) {
  /** @type {{toml: string, notes: string[], uncovered: any[]}} */
  const { toml, notes, uncovered } = await get(["suggestion"], { jobs: id }, signal);
  return h("div", "card answer stack",
    field("The narrowest policy under which the calls that were allowed would need no question", toml),
    notes.map((it) => h("p", "muted", it)),
    uncovered.map((it) => h("p", "muted", `Not covered: call ${it.call}, `, h("code", {}, `${it.tool} ${aim(it.arguments).slice(0, 200)}`), `: ${it.reason}`)));
}
