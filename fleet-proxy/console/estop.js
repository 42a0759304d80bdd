// The stop buttons, and what came of them. A robot counts as at rest only when something has confirmed it.

import { call, complaint } from "./api.js";
import { order } from "./calls.js";
import { ask, closePanel, withdrawQuestion } from "./dialogs.js";
import { button, el, fill, find, note, pill } from "./dom.js";
import { sendIfLive } from "./link.js";
import { plain, shortened } from "./text.js";

/** @import { Answer, Robot } from "./types.js" */

const section = find("#estop", HTMLElement);
const banner = find("#held", HTMLElement);
const alarm = find("#alarm", HTMLElement);
/** A stop that the open connection has not brought about by now is also sent over HTTP. */
const SECOND_WAY_MS = 700;
const PATIENCE_MS = 2000;
const NAMES_SHOWN = 12;
/** One robot's long message must not push another out of sight. */
const MAX_DETAIL = 140;

/**
 * Each robot's count of e-stops, as last heard.
 * @type {Map<string, number>}
 */
let counts = new Map();
/**
 * Presses that the fleet has not been seen to take. `null` stands for all robots.
 * @type {Map<string | null, {before: Map<string, number>, request: AbortController, news: string}>}
 */
const untaken = new Map();

/** @param {string | null} robot */
export function stop(robot) {
  const press = { before: counts, request: new AbortController(), news: untaken.get(robot)?.news ?? "" };
  untaken.set(robot, press);
  withdrawQuestion();
  const isOpen = () => untaken.get(robot) === press;
  const report = (/** @type {string} */ news) => {
    press.news = `E-stop ${robot ?? "all"}: ${news}`;
    showAlarm();
  };
  const overHttp = async () => {
    if (isOpen())
      report(describe(await call("fleet", "fleet_estop", JSON.stringify({ robot }), { signal: press.request.signal })));
  };
  if (sendIfLive({ estop: { robot } })) setTimeout(overHttp, SECOND_WAY_MS);
  else overHttp();
  setTimeout(() => press.news || report(`${UNCONFIRMED} The fleet has not answered.`), PATIENCE_MS);
}

const UNCONFIRMED = "NOT confirmed. Stop the robots another way.";

/** @param {Answer} answer */
function describe(answer) {
  const text = answer.content[0]?.text ?? "";
  // An e-stop that left a robot unconfirmed has an unknown outcome, and still has its report.
  if (!text.startsWith('{"all_stopped"')) return `${UNCONFIRMED} ${shortened(complaint(answer), MAX_DETAIL)}`;
  /** @type {{robots: {name: string, result: string}[], warnings: string[]}} */
  const { robots, warnings } = JSON.parse(text);
  const worstFirst = robots.toSorted((a, b) => Number(a.result === "stopped") - Number(b.result === "stopped"));
  return [...worstFirst.map(({ name, result }) => `${name} ${result.replaceAll("_", " ")}`), ...warnings].join("; ");
}

function showAlarm() {
  const news = [...untaken.values()].map((press) => press.news).filter(Boolean);
  const dismiss = () => {
    untaken.clear();
    showAlarm();
  };
  const lines = el("span", {}, ...news.map((line) => el("span", { className: "line" }, plain(line))));
  fill(alarm, lines, button("Dismiss", dismiss, "quiet")).hidden = news.length === 0;
}

/** @param {Robot[]} robots */
function noteCounts(robots) {
  const hasRisen = (/** @type {Map<string, number>} */ before) => (/** @type {Robot} */ robot) =>
    robot.estop && robot.estop_count > (before.get(robot.name) ?? 0);
  // A question that is open was not asked about this stop.
  if (robots.some(hasRisen(counts))) withdrawQuestion();
  for (const [robot, { before, request }] of untaken) {
    const meant = robots.filter(({ name, moves }) => moves && (robot === null || name === robot));
    if (meant.length === 0 || !meant.every(hasRisen(before))) continue;
    untaken.delete(robot);
    request.abort();
    showAlarm();
  }
  counts = new Map(robots.map((robot) => [robot.name, robot.estop_count]));
}

/** @param {string | null} robot */
export async function resume(robot) {
  const text = `Let ${robot ?? "all robots"} act again? Check first that it is safe for ${robot ? "it" : "them"} to move.`;
  if (await ask(text, "Resume")) await order("fleet_resume", { robot });
}

/** @param {Robot} robot */
export function reportPill({ estop_report: report }) {
  if (!report) return pill("stopping…", "warn");
  if (report.confirmed_by) return pill("at rest", "good");
  return report.result === "stopped" ? pill("told to stop", "warn") : pill(report.result.replaceAll("_", " "), "bad");
}

banner.onclick = () => {
  closePanel();
  section.scrollIntoView();
};

let shown = "";

/**
 * @param {Robot[]} robots
 * @param {boolean} mayResume
 */
export function showStops(robots, mayResume) {
  noteCounts(robots);
  const held = robots.filter((robot) => robot.estop);
  const [before, atRest] = [shown, held.filter((robot) => robot.estop_report?.confirmed_by)];
  shown = JSON.stringify([mayResume, held.map((robot) => [robot.name, robot.estop_report])]);
  if (shown === before) return;

  const names = atRest.length > NAMES_SHOWN ? `${atRest.length} robots` : atRest.map(({ name }) => name).join(", ");
  /** @type {(robot: Robot, names: string, detail?: string) => HTMLElement} */
  const row = (robot, names, detail = "") =>
    el(
      "li",
      { title: detail },
      reportPill(robot),
      el("strong", {}, names),
      el("span", { className: "faint" }, plain(shortened(detail, MAX_DETAIL))),
    );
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
    others.length > 1 && note(`Not confirmed at rest: ${others.map(({ name }) => name).join(", ")}`, "problem"),
    el(
      "ul",
      {},
      ...others.map((robot) => row(robot, robot.name, robot.estop_report?.detail)),
      atRest[0] && row(atRest[0], names),
    ),
  );
}
