// @ts-check
const user = "/users/demo";
const chat = `${user}/chats/1`;
const log = /** @type {HTMLElement} */ (document.querySelector("main"));
const form = /** @type {HTMLFormElement} */ (document.querySelector("form"));

/** @type {(path: string, body?: BodyInit | null, headers?: HeadersInit) => Promise<Response>} */
const post = (path, body = null, headers = {}) => fetch(path, { method: "POST", body, headers });
/** @type {(textContent: string, onclick: () => unknown) => HTMLElement} */
const button = (textContent, onclick) => Object.assign(document.createElement("button"), { textContent, onclick });

/** `append` takes a string as text, never as markup. @param {Record<string, any>} event */
function show({ type, text, request, waiting, agent, status, reason }) {
  const field = document.createElement("input");
  if (type === "text_delta") log.append(text);
  if (type === "agent_chosen") log.append(`\n[${agent ?? "main"}]\n`);
  if (type === "job_ended") log.append(status === "completed" || reason === "reply" ? "\n" : `\n[${status}: ${reason}]\n`);
  if (type === "reply_awaited") {
    log.append(`\n${waiting.arguments.question} `, field, button("Reply", () => follow(post(`${user}/replies/${waiting.id}`, field.value))));
  }
  if (type !== "approval_requested") return;
  const answer = (/** @type {string} */ json) => post(`${user}/approvals/${request.id}`, json, { "content-type": "application/json" });
  field.value = JSON.stringify(request.arguments);
  log.append(`\n${request.tool} `, field, button("Allow", () => answer(field.value)), button("Deny", () => answer("null")));
}

/** Shows the events of a run. @param {Promise<Response>} sent */
async function follow(sent) {
  const response = await sent;
  if (!response.ok || !response.body) return log.append(await response.text());
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) show(JSON.parse(line));
  }
}

document.querySelector("#stop")?.addEventListener("click", () => post(`${chat}/stop`));

form.addEventListener("submit", async (submit) => {
  submit.preventDefault();
  const fields = new FormData(form);
  const text = String(fields.get("text"));
  log.append(`\n> ${text}\n`);
  form.reset();
  await follow(post(`${chat}?${new URLSearchParams({ text })}`, fields.get("picture")));
});
