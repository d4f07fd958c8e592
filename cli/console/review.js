// Looking back on a job: what it changed, the way back, and the policy that it would have needed.

import { get, post } from "./api.js";
import { diff, field } from "./call.js";
import { button, fill, h } from "./dom.js";
import { aim, badge, count } from "./words.js";

/** @param {import("./api.js").Visit} visit */
export async function changes({ id, signal }) {
  /** @type {{files: any[], total: number, uncaptured_calls: string[]}} */
  const { files, total, uncaptured_calls: uncaptured } = await get(["jobs", id, "diff"], {}, signal);
  const shown = files.filter((it) => it.kind !== "folder");
  const file = (/** @type {any} */ it) =>
    h("details", { class: "card file", open: shown.length <= 10 },
      h("summary", {}, badge(it.status), h("span", "mono", it.path), it.patch && h("span", "muted", `+${it.added} −${it.removed}`)),
      it.patch ? diff(it.patch) : h("p", "muted", it.binary ? "This file is not text." : "Its content is not shown here. Try flyball diff."));
  return [
    shown.length === 0 ? h("div", "card empty", h("strong", {}, "No file has changed")) : wayBack(id),
    uncaptured.length > 0 && h("p", "muted", `Changes by these calls were not captured: ${uncaptured.join(", ")}.`),
    total > files.length && h("p", "muted", `These are the first ${count(files.length)} of ${count(total)} paths.`),
    ...shown.map(file),
  ];
}

/**
 * An undo from here is never forced, and can itself be taken back, so it asks no question.
 * @param {string} id
 */
function wayBack(id) {
  const [said, action] = [h("div", { class: "grow", role: "status" }), h("div")];
  const offer = (/** @type {boolean} */ redo) => fill(action, button(redo ? "Redo" : "Undo all", "", async () => {
    /** @type {{restored: unknown[], remains: any[]}} */
    const { restored, remains } = await post(["jobs", id, "undo"], { redo });
    const left = remains.map((it) => h("div", "sub", `Not taken back: ${it.path ?? it.host ?? it.place ?? `call ${it.call} of ${it.tool}`}`));
    fill(said, h("strong", {}, `${redo ? "Put back" : "Undone"}: ${count(restored.length)} ${restored.length === 1 ? "path" : "paths"}`), left);
    offer(!redo).querySelector("button")?.focus();
  }));
  fill(said, h("span", "muted", "An undo restores these files, unless one of them has changed since."));
  return h("div", "card chain", said, offer(false));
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
