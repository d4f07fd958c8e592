// The service's API, and the shapes of its answers.

/**
 * @typedef {{turns: number, steps: number, tool_calls: number, input_tokens: number, output_tokens: number,
 *   cost_usd?: number, estimated?: boolean, running_ms: number}} Spent
 * @typedef {{id: string, name: string, workspace: string, status: string, reason: string, started: string,
 *   updated: string, resume_at?: string, asking: boolean, waiting: boolean, spent: Spent,
 *   explanation: string, output?: string, undone?: boolean, origin: {kind: string, name?: string} | null}} Job
 * @typedef {{id: string, job: string, call: string, tool: string, arguments: unknown, side_effect: string,
 *   reason: string, caller: string, preview: string | null, workspace: string, opened: string}} Approval
 * @typedef {{id: string, job: string, call: string, tool: string, arguments: unknown, output_schema?: unknown,
 *   opened: string}} WaitingCall
 * @typedef {{version: string, running: number, max_running: number, queued: number, open_approvals: number,
 *   waiting_calls: number, draining: boolean, ceiling: boolean, last_entry: number}} Status
 * @typedef {{type: string, time: string, seq?: number, cut?: boolean} & Record<string, any>} JobEvent
 * @typedef {Record<string, string | number | undefined>} Query
 */

/**
 * What a page is given. Its `signal` aborts when the page is left.
 * @typedef {{signal: AbortSignal, status: Status, id: string, query: URLSearchParams,
 *   onChange: (refresh: () => unknown) => void}} Visit
 */

const KEY = "flyball-token";
const RECONNECT_MS = 1000;
/** The code with which the service closes the socket of a job that has finished. */
const FINISHED = 1000;

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export class Unreachable extends Error {
  constructor() {
    super("The service cannot be reached.");
  }
}

export function token() {
  return sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
}

/**
 * @param {string} value
 * @param {boolean} lasting Whether it outlasts the tab.
 */
export function saveToken(value, lasting) {
  (lasting ? localStorage : sessionStorage).setItem(KEY, value);
}

export function forgetToken() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}

/** @param {string[]} path */
const address = (path) => `api/v1/${path.map(encodeURIComponent).join("/")}`;

/**
 * @param {string[]} path
 * @param {Query} query
 * @param {RequestInit} init
 */
async function request(path, query, init) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  const headers = { authorization: `Bearer ${token()}`, "content-type": "application/json" };
  const response = await fetch(`${address(path)}?${search}`, { ...init, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Unreachable();
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Refusal(response.status, problem.message ?? `The service answered ${response.status}.`);
}

/**
 * @param {string[]} path
 * @param {Query} query
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function get(path, query = {}, signal) {
  return (await request(path, query, { signal })).json();
}

/**
 * The first `pages` pages of a list, as one.
 * @param {string[]} path
 * @param {Query} query
 * @param {number} pages
 * @param {AbortSignal} signal
 * @param {string | number} [cursor]
 * @returns {Promise<any>}
 */
export async function getPages(path, query, pages, signal, cursor) {
  const page = await get(path, { ...query, cursor }, signal);
  if (pages === 1 || page.next === null) return page;
  const rest = await getPages(path, query, pages - 1, signal, page.next);
  return { ...rest, items: [...page.items, ...rest.items] };
}

/**
 * @param {string[]} path
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function post(path, body) {
  return (await request(path, {}, { method: "POST", body: JSON.stringify(body) })).json();
}

/**
 * @param {string[]} path
 * @param {Query} query
 */
export async function getFile(path, query) {
  return (await request(path, query, {})).blob();
}

/** @param {string[]} path */
export async function remove(path) {
  await request(path, {}, { method: "DELETE" });
}

/**
 * Gives a job's events to `take` until the job has finished, and connects again when that breaks.
 * It uses a WebSocket, since a browser has only six plain connections to a host, for all its tabs together.
 * @param {string} job
 * @param {{after: number}} place It is moved on with each event.
 * @param {AbortSignal} signal
 * @param {(event: JobEvent) => void} take
 */
export async function follow(job, place, signal, take) {
  const secret = Array.from(new TextEncoder().encode(token() ?? ""), (it) => it.toString(16).padStart(2, "0")).join("");
  while (!signal.aborted) {
    const url = new URL(`${address(["jobs", job, "ws"])}?after=${place.after}&max_text=400`, location.href);
    url.protocol = url.protocol.replace("http", "ws");
    const socket = new WebSocket(url, ["flyball", `token.${secret}`]);
    const leave = () => socket.close();
    signal.addEventListener("abort", leave);
    socket.addEventListener("message", ({ data }) => {
      /** @type {JobEvent} */
      const event = JSON.parse(data);
      place.after = event.seq ?? place.after;
      take(event);
    });
    const code = await new Promise((resolve) => socket.addEventListener("close", (it) => resolve(it.code)));
    signal.removeEventListener("abort", leave);
    if (code === FINISHED) return;
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
  }
}
