// The stop buttons, and what came of them. A robot counts as stopped only when it has said so.

import { call, complaint } from "./api.js";
import { ask, notify, order } from "./dialogs.js";
import { button, el, fill, find, pill, plain } from "./dom.js";

/** @import { Robot } from "./types.js" */

const section = find("#estop", HTMLElement);
const banner = find("#held", HTMLElement);
/** A stop that the fleet has not taken by now needs a person's attention. */
const PATIENCE_MS = 2000;
const NAMES_SHOWN = 12;

/**
 * Stops that the fleet has not yet shown to hold. `null` stands for all robots.
 * @type {Set<{robot: string | null, request: AbortController, isTaken: boolean}>}
 */
const underWay = new Set();

/** @param {string | null} robot */
export async function stop(robot) {
  // An answer waits for the landing, and would keep a connection from the next stop.
  for (const earlier of underWay) if (earlier.isTaken) earlier.request.abort();
  const mine = { robot, request: new AbortController(), isTaken: false };
  underWay.add(mine);
  notify(null);
  const doubt = () =>
    mine.isTaken || notify("The stop is NOT confirmed: the fleet has not answered. Stop the robots another way.");
  const timer = setTimeout(doubt, PATIENCE_MS);
  const answer = await call("fleet", "fleet_estop", JSON.stringify({ robot }), { signal: mine.request.signal });
  clearTimeout(timer);
  underWay.delete(mine);
  if (answer.outcome !== "ok" && !mine.request.signal.aborted) {
    notify(`The stop is NOT confirmed. Stop the robots another way. ${complaint(answer)}`);
  }
}

/** @param {string | null} robot */
export async function resume(robot) {
  const text = `Let ${robot ?? "all robots"} act again? Check first that it is safe for ${robot ? "it" : "them"} to move.`;
  if (await ask(text, "Resume")) await order("fleet_resume", { robot });
}

/** @param {Robot} robot */
export function reportPill({ estop_report: report }) {
  if (!report) return pill("stopping…", "warn");
  return report.result === "stopped" ? pill("at rest", "good") : pill(report.result.replaceAll("_", " "), "bad");
}

banner.onclick = () => {
  find("#panel", HTMLDialogElement).close();
  section.scrollIntoView();
};

let shown = "";

/**
 * @param {Robot[]} robots
 * @param {boolean} mayResume
 */
export function showStops(robots, mayResume) {
  for (const open of underWay) {
    open.isTaken =
      robots.length > 0 && robots.every(({ name, estop }) => estop || (open.robot !== null && name !== open.robot));
  }
  const held = robots.filter((robot) => robot.estop);
  const [before, atRest] = [shown, held.filter((robot) => robot.estop_report?.result === "stopped")];
  shown = JSON.stringify([mayResume, held.map((robot) => [robot.name, robot.estop_report])]);
  if (shown === before) return;

  const names = atRest.length > NAMES_SHOWN ? `${atRest.length} robots` : atRest.map(({ name }) => name).join(", ");
  /** @type {(robot: Robot, names: string, detail?: string) => HTMLElement} */
  const row = (robot, names, detail = "") =>
    el("li", {}, reportPill(robot), el("strong", {}, names), el("span", { className: "faint" }, plain(detail)));
  const others = held.filter((robot) => !atRest.includes(robot));
  section.hidden = banner.hidden = held.length === 0;
  banner.textContent = `Emergency stop: ${atRest.length} of ${held.length} confirmed at rest`;
  fill(
    section,
    el(
      "div",
      { className: "heading" },
      el("h2", {}, "Held by the stop"),
      mayResume ? button("Resume all", () => resume(null)) : el("span", { className: "faint" }, "An admin can resume"),
    ),
    el(
      "ul",
      {},
      ...others.map((robot) => row(robot, robot.name, robot.estop_report?.detail)),
      atRest[0] && row(atRest[0], names),
    ),
  );
}
