// A call in full: its arguments, its diff, and the cards that ask for its approval or its result.

import { post } from "./api.js";
import { button, h, toast } from "./dom.js";
import { badge, jobLink, when } from "./words.js";

/** Beyond this many lines, a diff is shown without colours. */
const MOST_COLOURED = 5000;
const FIRST = ["command", "url", "path", "old"];

/**
 * @param {string} label
 * @param {Node | string} content
 */
export function field(label, content) {
  const body = typeof content === "string" ? h("pre", { tabindex: 0 }, content) : content;
  return h("div", "field", h("div", "label", label), body);
}

/** @param {unknown} args */
export function fields(args) {
  const named = args && typeof args === "object" ? Object.entries(args) : [["arguments", args]];
  // The service sorts them by name, and what a call is aimed at reads best first.
  const rank = (/** @type {unknown} */ name) => FIRST.indexOf(String(name)) + 1 || FIRST.length + 1;
  return named.toSorted(([a], [b]) => rank(a) - rank(b)).map(([name, value]) => field(String(name), typeof value === "string" ? value : JSON.stringify(value, null, 2)));
}

/** @param {string} text */
export function diff(text) {
  const lines = text.replace(/\n$/, "").split("\n");
  if (lines.length > MOST_COLOURED) return h("pre", { tabindex: 0 }, text);
  const firstHunk = lines.findIndex((line) => line.startsWith("@@"));
  /** @type {Record<string, string>} */
  const kinds = { "+": "added", "-": "removed", "@": "hunk" };
  const shown = lines.map((line, at) => h("span", at < firstHunk ? "hunk" : (kinds[line.charAt(0)] ?? ""), `${line}\n`));
  return h("pre", { class: "diff", tabindex: 0 }, shown);
}

/**
 * @param {import("./api.js").Approval} request
 * @param {import("./api.js").Visit} visit
 * @param {() => Promise<unknown>} answered
 */
export function approvalCard(request, visit, answered) {
  const reason = h("input", { type: "text", placeholder: "Reason for a denial (optional)", "aria-label": "Reason for a denial" });
  const always = h("input", { type: "checkbox" });
  const [own, edited] = [JSON.stringify(request.arguments, null, 2), h("textarea", { class: "mono", rows: 6, "aria-label": "Arguments as JSON" })];
  edited.value = own;
  const answer = (/** @type {string} */ decision) => async () => {
    const changes = decision === "grant" && edited.value !== own ? { arguments: JSON.parse(edited.value) } : {};
    await post(["approvals", request.id], { decision, reason: reason.value, always: always.checked, ...changes });
    toast(`${decision === "grant" ? "Approved" : "Denied"}: ${request.tool}`);
    // Never onto the next card's button, where a second key press would approve what nobody has read.
    document.querySelector("h1")?.focus({ preventScroll: true });
    await answered();
  };
  return h("article", { class: "card approval", "aria-label": `Request for ${request.tool}` },
    h("header", {},
      h("h2", "mono", request.tool), badge(request.side_effect),
      h("span", "muted", "job ", jobLink(request.job), ` · call ${request.call} by ${request.caller} · `, when(request.opened))),
    h("p", "muted", "Asked by the rule ", h("code", {}, request.reason), " in ", h("code", {}, request.workspace)),
    h("div", "sides", h("div", {}, fields(request.arguments)), request.preview && field("What it would do", diff(request.preview))),
    h("details", {}, h("summary", {}, "Change the arguments"), edited),
    h("footer", {},
      button("Approve", "primary", answer("grant")), button("Deny", "danger", answer("deny")), reason,
      !visit.status.ceiling && h("label", "check", always, "Remember for these arguments")));
}

/**
 * @param {import("./api.js").WaitingCall} call
 * @param {() => Promise<unknown>} answered
 */
export function waitingCard(call, answered) {
  const text = h("textarea", { rows: 3, "aria-label": "Result" });
  const reply = (/** @type {boolean} */ error) => async () => {
    await post(["calls", call.id], { text: text.value, error });
    toast(`Replied: ${call.tool}`);
    document.querySelector("h1")?.focus({ preventScroll: true });
    await answered();
  };
  return h("article", { class: "card approval", "aria-label": `Call of ${call.tool}` },
    h("header", {},
      h("h2", "mono", call.tool), badge("waiting", "waits for a reply"),
      h("span", "muted", "job ", jobLink(call.job), ` · call ${call.call} · `, when(call.opened))),
    h("div", {}, fields(call.arguments), call.output_schema !== undefined && field("The result must fit", JSON.stringify(call.output_schema, null, 2))),
    text,
    h("footer", {}, button("Reply", "primary", reply(false)), button("Reply with an error", "danger", reply(true))));
}
