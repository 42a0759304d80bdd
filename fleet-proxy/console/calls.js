// How the page sends its calls: few at a time, none while the link is down, and a stop whatever else is open.

import { call, complaint, failure } from "./api.js";
import { notify } from "./dialogs.js";
import { currentRun, isLive, stopOverSocket } from "./link.js";

/** @import { Stop } from "./types.js" */

/** A browser has six connections to a host, and an approval must find one free. */
const MAX_SLOW_CALLS = 3;
/** The socket takes no longer message. */
const MAX_STOP = 4096;

/** @type {Set<AbortController>} */
const open = new Set();
let slowCalls = 0;

/**
 * For a call that is answered at once. On a stalled link it could arrive at any later time, so it is not sent.
 * @type {typeof call}
 */
export async function quickCall(robot, tool, given, options = {}) {
  if (!isLive()) return failure("not_sent", "Not sent: there is no connection to the fleet.");
  if (options.signal?.aborted) return failure("not_sent", "Not sent: it was cancelled.");
  const request = new AbortController();
  options.signal?.addEventListener("abort", () => request.abort());
  open.add(request);
  const answer = call(robot, tool, given, { ...options, onceIn: currentRun(), signal: request.signal });
  return answer.finally(() => open.delete(request));
}

/** @type {typeof call} */
export async function slowCall(...request) {
  if (slowCalls >= MAX_SLOW_CALLS) {
    return failure("not_sent", "Three calls from this page are still open; wait for one. Stop still works.");
  }
  slowCalls += 1;
  return quickCall(...request).finally(() => (slowCalls -= 1));
}

/** @type {typeof call} */
export async function sendStop(robot, tool, given, options) {
  const answer = given.length > MAX_STOP ? null : await stopOverSocket(robot, tool, JSON.parse(given));
  if (answer === null) return slowCall(robot, tool, given, options);
  if (answer === "lost") return call(robot, tool, given, { ...options, isStop: true, signal: undefined });
  return { outcome: answer.outcome, content: [{ type: "text", text: answer.text }] };
}

/**
 * Whether it may be one. The fleet has the last word.
 * @type {(stops: Stop[], tool: string, given: string) => boolean}
 */
export function isStop(stops, tool, given) {
  const values = JSON.parse(given) ?? {};
  const isGiven = (/** @type {[string, unknown]} */ [key, value]) =>
    JSON.stringify(values[key]) === JSON.stringify(value);
  return stops.some((stop) => stop.tool === tool && Object.entries(stop.arguments).every(isGiven));
}

/** Cancels every call but the stops, and returns how many there were. */
export function withdrawCalls() {
  const count = open.size;
  open.forEach((request) => request.abort());
  return count;
}

/**
 * Calls one of the fleet's own tools. Its success shows in what the fleet pushes, and its failure as a notice.
 * @param {string} tool
 * @param {object} given
 */
export async function order(tool, given, by = quickCall) {
  const answer = await by("fleet", tool, JSON.stringify(given));
  if (answer.outcome !== "ok") notify(complaint(answer));
  return answer;
}
