// The newest calls, newest first.

import { sentence } from "./api.js";
import { el, find, outcomePill, plain, timeOfDay } from "./dom.js";

/** @import { Call } from "./types.js" */

const list = find("#calls", HTMLElement);
const note = find("#feed-note", HTMLElement);
const pause = find("#pause", HTMLButtonElement);
const KEPT = 60;

/** @type {Map<string, Call>} */
const calls = new Map();
/** @type {WeakMap<Call, HTMLElement>} */
const rows = new WeakMap();
let usualNote = "";

pause.onclick = () => {
  pause.ariaPressed = String(pause.ariaPressed !== "true");
  show();
};

/**
 * The fleet repeats its newest lines on each connection, and what was running may have ended unseen.
 * @param {boolean} seesAll
 */
export function restartFeed(seesAll) {
  usualNote = seesAll ? "" : "only yours";
  pause.ariaPressed = "false";
  calls.clear();
  addCalls([], false);
}

/**
 * @param {Call[]} lines
 * @param {boolean} wereSomeSkipped
 */
export function addCalls(lines, wereSomeSkipped) {
  if (wereSomeSkipped) calls.clear();
  for (const line of lines) calls.set(line.id, line);
  for (const id of [...calls.keys()].slice(0, -KEPT)) calls.delete(id);
  note.textContent = wereSomeSkipped ? "too many to show them all" : usualNote;
  show();
}

function show() {
  if (pause.ariaPressed !== "true") list.replaceChildren(...[...calls.values()].reverse().map(rowOf));
}

/** @param {Call} call */
function rowOf(call) {
  const { time, caller, robot, tool, outcome, detail, duration_ms: millis } = call;
  const given = JSON.stringify(call.arguments);
  const took =
    millis === undefined
      ? null
      : millis < 1000
        ? `${millis.toFixed(millis < 10 ? 1 : 0)} ms`
        : `${(millis / 1000).toFixed(1)} s`;
  const row =
    rows.get(call) ??
    el(
      "li",
      {},
      el("div", { className: "heading" }, el("code", {}, plain(tool)), outcomePill(outcome)),
      given !== "{}" && el("p", { className: "given", title: given }, plain(given)),
      el("p", { className: "faint" }, [timeOfDay(time), `${caller} → ${robot}`, took].filter(Boolean).join(" · ")),
      detail !== undefined && el("p", { className: "faint" }, plain(sentence(detail))),
    );
  rows.set(call, row);
  return row;
}
