// The calls that are open, and then the newest that have ended.

import { sentence } from "./api.js";
import { el, find, note, outcomePill } from "./dom.js";
import { plain, took, visible, when } from "./text.js";

/** @import { Call } from "./types.js" */

const list = find("#calls", HTMLElement);
const remark = find("#feed-note", HTMLElement);
const pause = find("#pause", HTMLButtonElement);
/** How many reads are kept, and how many other calls that have ended. */
const KEPT = 60;

/** @type {Map<string, Call>} */
const calls = new Map();
/** @type {WeakMap<Call, HTMLElement>} */
const rows = new WeakMap();
/**
 * Who wants the lines of one of this page's calls, by its progress token.
 * @type {Map<string, (line: Call) => void>}
 */
export const followers = new Map();
let usualRemark = "";

export const isOpen = (/** @type {Call} */ { outcome }) => outcome === "waiting" || outcome === "begun";

pause.onclick = () => {
  pause.ariaPressed = String(pause.ariaPressed !== "true");
  show();
};

/** @param {boolean} seesAll */
export function restartFeed(seesAll) {
  usualRemark = seesAll ? "" : "yours, and the fleet's stops";
  pause.ariaPressed = "false";
  calls.clear();
  followers.clear();
  addCalls([], false);
}

/** For a new connection. The fleet then repeats the calls that are still open, and the endings that it has on record. */
export function doubtOpenCalls() {
  const doubt = { outcome: "unknown", detail: "It was open when the connection was lost.", isGuess: true };
  addCalls([...calls.values()].filter(isOpen).map((call) => ({ ...call, ...doubt })));
}

/**
 * @param {Call[]} lines
 * @param {boolean} [wereSomeSkipped]
 */
export function addCalls(lines, wereSomeSkipped) {
  for (const line of lines) {
    const known = calls.get(line.id);
    if (known && !isOpen(known) && !known.isGuess) continue;
    const call = { progress_token: known?.progress_token, ...line };
    calls.set(line.id, call);
    followers.get(call.progress_token ?? "")?.(call);
  }
  const ended = newestFirst().filter((call) => !isOpen(call));
  for (const isRead of [true, false]) {
    for (const { id } of ended.filter((call) => (call.class === "read") === isRead).slice(KEPT)) calls.delete(id);
  }
  if (wereSomeSkipped !== undefined) remark.textContent = wereSomeSkipped ? "too many to show them all" : usualRemark;
  show();
}

const newestFirst = () =>
  [...calls.values()].sort((a, b) => Number(isOpen(b)) - Number(isOpen(a)) || (a.time < b.time ? 1 : -1));

function show() {
  if (pause.ariaPressed !== "true") list.replaceChildren(...newestFirst().map(rowOf));
}

/** @param {Call} call */
function rowOf(call) {
  const { time, caller, robot, tool, outcome, detail, approver, duration_ms: millis } = call;
  const given = JSON.stringify(call.arguments);
  const facts = [
    when(time),
    `${caller} → ${robot}`,
    approver && `approved by ${approver}`,
    millis !== undefined && took(millis),
  ];
  const name = call.class === "admin" && caller === "cli" ? `fleet ${tool}` : tool;
  const row =
    rows.get(call) ??
    el(
      "li",
      {},
      el("div", { className: "heading" }, el("code", {}, plain(name)), outcomePill(outcome)),
      given !== "{}" && el("p", { className: "given", title: given }, visible(given)),
      note(facts.filter(Boolean).join(" · ")),
      detail && note(sentence(detail)),
    );
  rows.set(call, row);
  return row;
}
