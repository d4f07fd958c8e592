import { get, getPages, remove } from "../api.js";
import { approvalCard, waitingCard } from "../call.js";
import { button, fill, h, heading, inTurn, keep, nothing, table } from "../dom.js";
import { badge, count, when } from "../words.js";

/** @param {import("../api.js").Visit} visit */
export function approvalsPage(visit) {
  let pages = 1;
  const [cards, replies, total] = [h("div", "stack"), h("div", "stack"), h("span", "muted")];
  const none = nothing("Nothing waits for you", "A call that needs your approval or your reply appears here, with all that it would do.");
  const grants = table(["Tool", "Answer", "Workspace", "Since", "Action#"]);
  const remembered = h("section", { class: "stack", hidden: true }, h("h2", {}, "Remembered answers"), grants.element);

  /** @param {any} grant */
  const row = (grant) => grants.row(
    [h("div", "name mono", grant.tool), h("div", "sub mono", grant.arguments === null ? "any arguments" : JSON.stringify(grant.arguments).slice(0, 200))],
    badge(grant.decision), h("span", "mono", grant.workspace), when(grant.since),
    button("Revoke", "", () => remove(["grants", grant.id]).then(refresh)));

  const refresh = inTurn(async () => {
    const paged = (/** @type {string} */ list) => getPages([list], { limit: 20 }, pages, visit.signal);
    const [open, waiting, known] = await Promise.all([paged("approvals"), paged("calls"), get(["grants"], {}, visit.signal)]);
    const all = open.total + waiting.total;
    keep(replies, waiting.items, (it) => waitingCard(it, refresh));
    keep(cards, open.items, (it) => approvalCard(it, visit, refresh));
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
  return [heading("Approvals", total), cards, replies, none, more, remembered];
}
