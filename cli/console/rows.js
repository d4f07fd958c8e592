// Folds a job's events into the rows of its timeline. All the events of one call share a row.

import { aim, cause, clock, span, spaced } from "./words.js";

/**
 * @typedef {import("./api.js").JobEvent} JobEvent
 * @typedef {{kind: string, title: string, text: string, step: string, rule: string, state: string, events: JobEvent[]}} Row
 */

/** @type {Record<string, (event: JobEvent) => Partial<Row> | undefined>} */
const ROWS = {
  job_started: () => ({ title: "Started" }),
  job_resumed: (it) => ({ title: "Resumed", text: it.changes.join(", ") }),
  job_branched: (it) => ({ title: "Branched", text: `from ${it.from}, before its step ${it.before_step}` }),
  job_ended: (it) => ({ title: "Run ended", text: [cause(it.reason), it.explanation].filter(Boolean).join("\n"), state: it.reason === "queued" ? it.reason : it.status }),
  turn_started: (it) => ({ kind: "prompt", title: `Turn ${it.turn}`, text: it.prompt }),
  message_added: (it) => ({ kind: "prompt", title: "Message", text: it.text }),
  message_queued: (it) => ({ kind: "prompt", title: "Message", text: it.text, state: "queued" }),
  agent_chosen: (it) => ({ title: "Agent", text: `${it.agent ?? "main"} leads` }),
  hook_acted: (it) => ({ title: "Hook", text: [`${it.action} at ${it.point}`, it.reason].filter(Boolean).join(": ") }),
  model_replied: (it) => (it.text ? { kind: "model", title: it.delegate ? "Delegate" : "Model", text: it.text, step: String(it.step) } : undefined),
  request_failed: (it) => ({ title: "Request", text: cause(it.error), state: "failed" }),
  rate_waited: (it) => ({ title: "Rate limit", text: `waited ${span(it.wait_ms)} for ${it.window}` }),
  call_requested: (it) => ({ kind: "call", title: it.tool, text: aim(it.arguments), step: it.call, state: "pending" }),
};

/** @type {Record<string, (event: JobEvent) => Partial<Row>>} */
const CHANGES = {
  call_decided: (it) => ({ rule: `${it.decision} · ${it.rule}`, state: it.decision === "ask" ? "waiting" : "pending" }),
  call_changed: (it) => ({ text: `${aim(it.arguments)} (edited)` }),
  reply_awaited: () => ({ state: "waiting" }),
  call_started: () => ({ state: "running" }),
  call_finished: (it) => ({ state: it.status }),
  wait_started: (it) => ({ rule: `until ${clock(it.until)}` }),
  boundary_violated: (it) => ({ rule: `deny · ${it.rule}` }),
};

export class Rows {
  /** @type {Row[]} */
  all = [];
  /** The messages that this page has posted, whose text the service withholds while they wait. @type {string[]} */
  sent = [];
  /** Each call's row, by its id and by that of its request. @type {Map<string, Row>} */
  #calls = new Map();
  /** The reply that is coming in pieces. @type {Row | undefined} */
  #coming;

  /** @param {JobEvent} event */
  add(event) {
    if (event.type === "text_delta") {
      this.#coming ??= this.#push({ kind: "model", title: "Model", state: "running" }, event);
      this.#coming.text += event.text;
      return;
    }
    // Such as a piece of reasoning, which is not stored.
    if (!event.seq && event.type.endsWith("_delta")) return;
    if (event.type === "message_queued") event.text = (event.by === "posted" && this.sent.shift()) || event.text;
    else if (event.by) this.#taken(event.by);
    const call = this.#calls.get(event.call ?? event.request?.call ?? event.waiting?.call ?? event.id);
    if (call && event.type !== "call_requested") {
      call.events.push(event);
      Object.assign(call, CHANGES[event.type]?.(event));
      if (event.request) this.#calls.set(event.request.id, call);
      return;
    }
    if (this.#coming && event.type !== "message_queued") {
      this.all.splice(this.all.lastIndexOf(this.#coming), 1);
      this.#coming = undefined;
    }
    const other = () => ({ title: spaced(event.type), text: event.text ?? event.cause ?? event.summary ?? "" });
    const row = event.type === "text_discarded" ? undefined : (ROWS[event.type] ?? other)(event);
    const pushed = row && this.#push(row, event);
    if (pushed?.kind === "call") this.#calls.set(event.call, pushed);
  }

  /**
   * Removes the row of the oldest queued message from `by`, which the job has taken.
   * @param {string} by
   */
  #taken(by) {
    const at = this.all.findIndex((it) => it.state === "queued" && it.events[0]?.by === by);
    if (at >= 0) this.all.splice(at, 1);
  }

  /**
   * @param {Partial<Row>} part
   * @param {JobEvent} event
   */
  #push(part, event) {
    const row = { kind: "note", title: "", text: "", step: "", rule: "", state: "", events: [event], ...part };
    this.all.push(row);
    return row;
  }
}
