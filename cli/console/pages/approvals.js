import { get, getPages, remove } from "../api.js";
import { button, fill, h, heading, inTurn, keep, nothing, table } from "../dom.js";
import { requestList } from "../requests.js";
import { aim, badge, count, when } from "../words.js";

/** @param {import("../api.js").Visit} visit */
export function approvalsPage(visit) {
  let pages = 1;
  const [cards, total] = [requestList(visit, () => refresh()), h("span", "muted")];
  const none = nothing("Nothing waits for you", "A call that needs your approval or your reply appears here, with all that it would do.");
  const grants = table(["Tool", "Answer", "Workspace", "Since", "Action#"]);
  const remembered = h("section", { class: "stack", hidden: true }, h("h2", {}, "Remembered answers"), grants.element);

  /** @param {any} grant */
  const row = (grant) => grants.row(
    [h("div", "name mono", grant.tool), h("div", "sub mono", covered(grant))],
    badge(grant.decision), [h("div", "mono", grant.workspace), grant.scope && h("div", "sub", `scope ${grant.scope}`)], when(grant.since),
    button("Revoke", "", () => remove(["grants", grant.id]).then(refresh)));

  const refresh = inTurn(async () => {
    const paged = (/** @type {string} */ list) => getPages([list], { limit: 20 }, pages, visit.signal);
    const [open, waiting, known] = await Promise.all([paged("approvals"), paged("calls"), get(["grants"], {}, visit.signal)]);
    const all = open.total + waiting.total;
    await cards.show(open.items, waiting.items);
    keep(grants.body, known.items, row);
    fill(total, all > 0 && `${count(all)} open, oldest first`);
    [none.hidden, more.hidden, remembered.hidden] = [all > 0, open.next === null && waiting.next === null, known.items.length === 0];
  });
  const more = button("Show more", "more", () => {
    pages += 1;
    return refresh();
  });
  [more.hidden, grants.element.hidden] = [true, false];
  visit.onChange(refresh);
  return [heading("Approvals", total), cards.element, none, more, remembered];
}

/**
 * What a remembered answer holds for.
 * @param {{arguments: unknown, commands?: string[]}} grant
 */
function covered({ arguments: given, commands }) {
  if (commands) return commands.map((it) => `${it} …`).join(", ");
  return given === null ? "any arguments" : aim(given).slice(0, 400);
}
