import { get, post } from "../api.js";
import { button, h, heading, inTurn, keep, nothing, table, toast } from "../dom.js";
import { badge, jobLink, spaced, when } from "../words.js";

/** @param {import("../api.js").Visit} visit */
export function schedulesPage({ signal, onChange }) {
  const schedules = table(["Schedule", "When", "Last firing", "Next firing", "Actions#"]);
  const none = nothing("No schedules", "Give flyball serve a folder of job files. Those with a [schedule] table appear here.");

  /** @param {any} it */
  const row = ({ name, file, schedule, fault, last, last_job: job, last_status: status, next, paused }) => schedules.row(
    [h("div", "name", name), h("div", "sub mono", file)],
    schedule ? [
      h("div", {}, h("code", {}, schedule.cron), ` ${schedule.timezone}`),
      h("div", "sub", `missed: ${spaced(schedule.on_missed)} · overlap: ${schedule.on_overlap}`),
    ] : "–",
    last ? [
      h("div", {}, when(last.due), " ", badge(last.job && last.job === job && status ? status : last.outcome)),
      h("div", "sub", last.manual && "by hand · ", last.outcome === "pending" && job && "starts once its last job has finished · ", last.reason && `${last.reason} · `, last.missed > 0 && `${last.missed} missed before · `, job && jobLink(job, "last job")),
    ] : h("span", "muted", "None yet"),
    fault ? [badge("broken"), h("div", "problem", fault)] : paused ? [badge("paused"), h("div", "sub", "since ", when(paused))] : next && when(next),
    controls(name, Boolean(paused), Boolean(fault)));

  /** A row is drawn anew at each firing, and its buttons must stay the same ones. @type {Map<string, Element>} */
  const kept = new Map();
  /**
   * @param {string} name
   * @param {boolean} isPaused
   * @param {boolean} isBroken
   */
  function controls(name, isPaused, isBroken) {
    const act = (/** @type {string} */ verb, /** @type {string} */ done) => async () => {
      await post(["schedules", name, verb]);
      toast(`${name} ${done}.`);
      await refresh();
    };
    const key = JSON.stringify([name, isPaused, isBroken]);
    const made = kept.get(key) ?? h("div", "actions",
      !isBroken && button("Run now", "", act("run", "is due now")),
      isPaused ? button("Resume", "", act("resume", "is resumed")) : button("Pause", "", act("pause", "is paused")));
    kept.set(key, made);
    return made;
  }

  const refresh = inTurn(async () => {
    const { items } = await get(["schedules"], {}, signal);
    keep(schedules.body, items, row);
    [schedules.element.hidden, none.hidden] = [items.length === 0, items.length > 0];
  });
  onChange(refresh);
  return [heading("Schedules", h("span", "muted", "Times are in this browser's zone")), schedules.element, none];
}
