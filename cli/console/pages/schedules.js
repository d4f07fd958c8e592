import { get } from "../api.js";
import { h, heading, inTurn, keep, nothing, table } from "../dom.js";
import { badge, jobLink, spaced, when } from "../words.js";

/** @param {import("../api.js").Visit} visit */
export function schedulesPage({ signal, onChange }) {
  const schedules = table(["Schedule", "When", "Last firing", "Next firing"]);
  const none = nothing("No schedules", "Give flyball serve a folder of job files. Those with a [schedule] table appear here.");

  /** @param {any} it */
  const row = ({ name, file, schedule, fault, last, last_job: job, last_status: status, next }) => schedules.row(
    [h("div", "name", name), h("div", "sub mono", file)],
    schedule ? [
      h("div", {}, h("code", {}, schedule.cron), ` ${schedule.timezone}`),
      h("div", "sub", `missed: ${spaced(schedule.on_missed)} · overlap: ${schedule.on_overlap}`),
    ] : "–",
    last ? [
      h("div", {}, when(last.due), " ", badge(last.job && last.job === job && status ? status : last.outcome)),
      h("div", "sub", last.reason && `${last.reason} · `, last.missed > 0 && `${last.missed} missed before · `, job && jobLink(job, "last job")),
    ] : h("span", "muted", "None yet"),
    fault ? [badge("broken"), h("div", "problem", fault)] : next && when(next));

  onChange(inTurn(async () => {
    const { items } = await get(["schedules"], {}, signal);
    keep(schedules.body, items, row);
    [schedules.element.hidden, none.hidden] = [items.length === 0, items.length > 0];
  }));
  return [heading("Schedules", h("span", "muted", "Times are in this browser's zone")), schedules.element, none];
}
