// The frame around the pages: signing in, the way between them, and the watch for changes.

import { Refusal, forgetToken, get, token } from "./api.js";
import { fill, h, icon, toasts } from "./dom.js";
import { approvalsPage } from "./pages/approvals.js";
import { auditPage } from "./pages/audit.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { schedulesPage } from "./pages/schedules.js";
import { signInPage } from "./pages/sign-in.js";
import { spendingPage } from "./pages/spending.js";
import { startPage } from "./pages/start.js";
import { guardButtons } from "./pointer.js";
import { count } from "./words.js";

const LOOK_EVERY_MS = 1000;
const PATIENCE_MS = 10_000;

const PAGES = /** @type {const} */ ([
  ["jobs", "Jobs", jobsPage],
  ["approvals", "Approvals", approvalsPage],
  ["schedules", "Schedules", schedulesPage],
  ["audit", "Audit", auditPage],
  ["spending", "Spending", spendingPage],
]);

/** @param {import("./api.js").Status} status */
async function show(status) {
  const [main, waiting, load] = [h("main"), h("span", "count"), h("p")];
  const banner = h("p", { class: "banner", role: "alert", hidden: true });
  const links = PAGES.map(([name, title]) =>
    h("a", { href: `#/${name}` }, icon(name), h("span", {}, title), name === "approvals" && waiting));
  const signOut = h("button", { type: "button", class: "link", onclick: leave }, "Sign out");
  const side = h("div", "side",
    h("div", "brand", h("img", { src: "icon.svg", alt: "" }), "Flyball"),
    h("nav", { "aria-label": "Pages" }, links),
    h("div", "foot", load, h("p", {}, `Version ${status.version}`), signOut));
  fill(document.body, side, h("div", "content", banner, main), toasts);

  let visit = new AbortController();
  /** @type {(() => unknown)[]} */
  let watchers = [];

  function route() {
    visit.abort();
    [visit, watchers] = [new AbortController(), []];
    const address = new URL(location.hash.slice(1) || "/", location.origin);
    const [, name, id = ""] = address.pathname.split("/");
    const page = PAGES.find(([it]) => it === name) ?? PAGES[0];
    links.forEach((link, at) => (link.ariaCurrent = PAGES[at] === page ? "page" : null));
    const onChange = (/** @type {() => unknown} */ refresh) => {
      watchers.push(refresh);
      refresh();
    };
    const given = { signal: visit.signal, status, id: id.replaceAll("%3A", ":").replaceAll("%40", "@"), query: address.searchParams, onChange };
    fill(main, (name === "start" ? startPage : name === "jobs" && id ? jobPage : page[2])(given));
    scrollTo(0, 0);
    main.querySelector("h1")?.focus({ preventScroll: true });
  }

  addEventListener("hashchange", route);
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement) return;
    event.preventDefault();
    /** @type {HTMLElement | null} */ (main.querySelector("[type=search]"))?.focus();
  });
  route();

  for (let seen = status.last_entry; ; ) {
    const open = status.open_approvals + status.waiting_calls;
    fill(waiting, open > 0 && count(open));
    fill(load, `${count(status.running)} of ${count(status.max_running)} running`, status.queued > 0 && `, ${count(status.queued)} queued`);
    await new Promise((resolve) => setTimeout(resolve, LOOK_EVERY_MS));
    if (document.hidden) continue;
    let trouble = "";
    try {
      Object.assign(status, await get(["status"], {}, AbortSignal.timeout(PATIENCE_MS)));
      if (status.draining) trouble = "The service is stopping, and starts no further job.";
      if (status.last_entry !== seen) for (const refresh of watchers) refresh();
      seen = status.last_entry;
    } catch (error) {
      if (error instanceof Refusal && error.status === 401) return leave();
      seen = -1;
      trouble = error instanceof Refusal ? error.message : "The service cannot be reached. Trying again…";
    }
    if (banner.textContent !== trouble) fill(banner, trouble).hidden = !trouble;
  }
}

function leave() {
  forgetToken();
  location.reload();
}

guardButtons();
const known = token() && (await get(["status"]).catch(() => undefined));
if (known) await show(known);
else fill(document.body, signInPage(show)).querySelector("input")?.focus();
