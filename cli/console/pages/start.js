import { get, post } from "../api.js";
import { button, fill, h, heading, inTurn, nothing, remember } from "../dom.js";

/** @typedef {{name: string, task: string, inputs: Record<string, {value?: string, untrusted: boolean}>, fault: string | null}} JobFile */

/** @param {import("../api.js").Visit} visit */
export function startPage({ signal, query, onChange }) {
  const [card, form] = [h("div", { class: "card answer stack start", hidden: true }), h("div", "stack")];
  const none = nothing("No job files", "Give flyball serve a folder of job files. You can start a job from each of them here.");
  let isLoaded = false;
  onChange(inTurn(async () => {
    if (isLoaded) return;
    /** @type {{items: JobFile[]}} */
    const { items } = await get(["files"], {}, signal);
    const options = items.map(({ name }) => h("option", { value: name, selected: name === query.get("file") }, name));
    const choose = () => {
      remember({ file: files.value });
      fill(form, items.filter((it) => it.name === files.value).flatMap(fieldsOf));
    };
    const files = h("select", { onchange: choose }, options);
    fill(card, labelled("Job file", files), form);
    choose();
    [card.hidden, none.hidden, isLoaded] = [items.length === 0, items.length > 0, true];
  }));
  return [heading("Start a job"), card, none];
}

/**
 * @param {string} label
 * @param {Element} control
 */
const labelled = (label, control) => h("label", "field", h("span", "label", label), control);

/** @param {JobFile} file */
function fieldsOf({ name, task: own, inputs, fault }) {
  if (fault) return [h("p", "problem", fault)];
  const area = (/** @type {string} */ value, /** @type {number} */ rows) => Object.assign(h("textarea", { rows }), { value });
  const task = area(own, 6);
  const first = task.value;
  const values = Object.entries(inputs).map(([key, it]) => ({ key, ...it, control: area(it.value ?? "", 2) }));
  const start = button("Start", "primary", async () => {
    const missing = values.find((it) => typeof it.value !== "string" && !it.control.value);
    if (missing) throw new Error(`Fill in ${missing.key}: it has no default.`);
    const given = values.filter((it) => it.control.value !== (it.value ?? "")).map((it) => [it.key, it.control.value]);
    const job = await post(["files", name, "run"], { task: task.value === first ? undefined : task.value, inputs: Object.fromEntries(given) });
    location.hash = `#/jobs/${encodeURIComponent(job.id)}`;
  });
  return [labelled("Task", task), ...values.map((it) => labelled(it.untrusted ? `${it.key} (untrusted)` : it.key, it.control)), h("div", "actions", start)];
}
