// The cards that ask for a call's approval or its result, and the list that holds them.

import { get, post } from "./api.js";
import { diff, field, fields } from "./call.js";
import { button, fill, h } from "./dom.js";
import { badge, jobLink, when } from "./words.js";

/**
 * @typedef {import("./api.js").Approval} Approval
 * @typedef {import("./api.js").WaitingCall} WaitingCall
 * @typedef {(outcome: string) => Promise<unknown>} Answered
 */

/** How long a card that has ended stays, once no open one follows it. */
const LINGER_MS = 4000;
/** The arguments of the file tools that a whole diff shows. */
const IN_DIFF = new Set(["content", "old", "new", "edits"]);
const TAINT = "The job has taken in both untrusted text and private data, and this call could carry data out.";

/**
 * A card that ends keeps its place and its size, so that the next one does not slide under the pointer.
 * @param {import("./api.js").Visit} visit
 * @param {() => Promise<unknown>} refresh
 */
export function requestList(visit, refresh) {
  const element = h("div", "stack");
  /** @type {Map<string, {card: HTMLElement, ended?: number}>} */
  const shown = new Map();
  /** @type {Map<string, Promise<string>>} */
  const names = new Map();

  /**
   * @param {string} id
   * @param {string} outcome
   */
  function end(id, outcome) {
    const it = shown.get(id);
    const footer = it?.card.querySelector("footer");
    if (!it || !footer) return;
    it.card.style.minHeight ||= `${it.card.offsetHeight}px`;
    it.card.classList.add("ended");
    it.ended ??= Date.now();
    // Never onto the next card's button, where a second key press would approve what nobody has read.
    if (it.card.contains(document.activeElement)) it.card.focus({ preventScroll: true });
    fill(footer, h("strong", { role: "status" }, outcome));
    setTimeout(sweep, LINGER_MS);
  }

  function sweep() {
    for (const [id, { card, ended }] of Array.from(shown).toReversed()) {
      if (ended === undefined || Date.now() - ended < LINGER_MS - 100) return;
      card.remove();
      shown.delete(id);
    }
  }

  /** @param {string} job */
  function nameOf(job) {
    if (!names.has(job)) names.set(job, get(["jobs", job], {}, visit.signal).then((it) => it.name, () => job));
    return names.get(job);
  }

  /**
   * @param {Approval[]} approvals
   * @param {WaitingCall[]} calls
   */
  async function show(approvals, calls) {
    const open = [...approvals, ...calls];
    const jobs = await Promise.all(open.map((it) => nameOf(it.job)));
    for (const [id, { ended }] of shown) {
      if (ended === undefined && !open.some((it) => it.id === id)) end(id, "No longer open");
    }
    for (const [at, it] of open.entries()) {
      if (shown.has(it.id)) continue;
      const [job, answered] = [jobs[at] ?? it.job, (/** @type {string} */ outcome) => (end(it.id, outcome), refresh())];
      const card = "side_effect" in it ? approvalCard(it, job, visit.status.ceiling, answered) : waitingCard(it, job, answered);
      shown.set(it.id, { card: element.appendChild(card) });
    }
  }
  return { element, show };
}

/**
 * @param {Approval | WaitingCall} call
 * @param {string} job
 * @param {Element} kind
 */
function header(call, job, kind) {
  return h("header", {},
    h("h2", "mono", call.tool), kind, h("span", "name", jobLink(call.job, job)),
    h("span", "muted", h("span", "mono", call.job), ` · call ${call.call} · `, when(call.opened)));
}

/**
 * @param {Approval} request
 * @param {string} job
 * @param {boolean} hasCeiling
 * @param {Answered} answered
 */
function approvalCard(request, job, hasCeiling, answered) {
  const reason = h("input", { type: "text", placeholder: "Reason for a denial (optional)", "aria-label": "Reason for a denial" });
  const always = h("input", { type: "checkbox" });
  const [own, edited] = [JSON.stringify(request.arguments, null, 2), h("textarea", { class: "mono", rows: 6, "aria-label": "Arguments as JSON" })];
  // Built only when it is asked for, since it repeats what the card shows.
  const editor = h("details", {}, h("summary", {}, "Change the arguments"));
  editor.addEventListener("toggle", () => (editor.appendChild(edited).value = own), { once: true });
  const answer = (/** @type {string} */ decision) => async () => {
    const changes = decision === "grant" && edited.isConnected && edited.value !== own ? { arguments: parsed(edited.value) } : {};
    if (changes.arguments && always.checked) throw new Error("A call with changed arguments cannot be remembered.");
    await post(["approvals", request.id], { decision, reason: reason.value, always: always.checked, ...changes });
    if (changes.arguments) fill(shown, fields(changes.arguments));
    await answered(decision === "deny" ? "Denied" : changes.arguments ? "Approved with your changes" : "Approved");
  };
  const { preview } = request;
  const isWhole = ["write_file", "edit_file"].includes(request.tool) && /^@@/m.test(preview ?? "") && !/^\[The diff is cut/m.test(preview ?? "");
  const rest = isWhole ? Object.fromEntries(Object.entries(request.arguments ?? {}).filter(([name]) => !IN_DIFF.has(name))) : request.arguments;
  const shown = h("div", "stack", fields(rest));
  return h("article", { class: "card approval", tabindex: -1, "aria-label": `Request for ${request.tool}` },
    header(request, job, badge(request.side_effect)),
    h("p", "muted", `Called by ${request.caller} in `, h("code", {}, request.workspace), ". Asked by the rule ", h("code", {}, request.reason), "."),
    request.reason === "on_taint" && h("p", "caution", TAINT),
    shown,
    // The buttons stay in view along a diff, but never before the call's own arguments have come into view.
    h("div", preview ? "rest sticky" : "rest",
      preview && field("What it would do", diff(preview)), editor,
      h("div", "options", reason, !hasCeiling && h("label", "check", always, "Remember for these arguments")),
      h("footer", {}, button("Approve", "primary", answer("grant")), button("Deny", "danger", answer("deny")))));
}

/** @param {string} json */
function parsed(json) {
  try {
    return JSON.parse(json);
  } catch (error) {
    throw new Error(`The arguments are not JSON: ${error instanceof Error ? error.message : ""}`, { cause: error });
  }
}

/**
 * @param {WaitingCall} call
 * @param {string} job
 * @param {Answered} answered
 */
function waitingCard(call, job, answered) {
  const text = h("textarea", { rows: 3, "aria-label": "Result" });
  const reply = (/** @type {boolean} */ error) => async () => {
    if (!text.value.trim()) throw new Error("Write the reply first.");
    await post(["calls", call.id], { text: text.value, error });
    await answered("Replied");
  };
  return h("article", { class: "card approval", tabindex: -1, "aria-label": `Call of ${call.tool}` },
    header(call, job, badge("waiting", "waits for a reply")),
    fields(call.arguments), call.output_schema !== undefined && field("The result must fit", JSON.stringify(call.output_schema, null, 2)),
    text,
    h("footer", {}, button("Reply", "primary", reply(false)), button("Reply with an error", "danger", reply(true))));
}
