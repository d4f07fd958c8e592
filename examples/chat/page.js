// @ts-check
const user = "/users/demo";
const chat = `${user}/chats/1`;
const log = /** @type {HTMLElement} */ (document.querySelector("main"));
const form = /** @type {HTMLFormElement} */ (document.querySelector("form"));

/** @type {(path: string, body?: BodyInit | null) => Promise<Response>} */
const post = (path, body = null) => fetch(path, { method: "POST", body });

/** `append` takes a string as text, never as markup. @param {Record<string, any>} event */
function show({ type, text, request, status, reason }) {
  if (type === "text_delta") log.append(text);
  if (type === "job_ended") log.append(status === "completed" ? "\n" : `\n[${status}: ${reason}]\n`);
  if (type !== "approval_requested") return;
  log.append(`\n${request.tool} ${JSON.stringify(request.arguments)} `);
  for (const yes of [true, false]) {
    const onclick = () => post(`${user}/approvals/${request.id}/${yes}`);
    log.append(Object.assign(document.createElement("button"), { textContent: yes ? "Allow" : "Deny", onclick }));
  }
}

document.querySelector("#stop")?.addEventListener("click", () => post(`${chat}/stop`));

form.addEventListener("submit", async (submit) => {
  submit.preventDefault();
  const fields = new FormData(form);
  const text = String(fields.get("text"));
  log.append(`\n> ${text}\n`);
  form.reset();
  const response = await post(`${chat}?${new URLSearchParams({ text })}`, fields.get("picture"));
  if (!response.ok || !response.body) return log.append(await response.text());
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) show(JSON.parse(line));
  }
});
