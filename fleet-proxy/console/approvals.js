// Calls that wait for a person.

import { order } from "./dialogs.js";
import { button, el, find, plain, span } from "./dom.js";
import { now } from "./link.js";

/** @import { Approval } from "./types.js" */

const section = find("#approvals", HTMLElement);
/** After the list has shifted, a click may have been aimed at another call. */
const SETTLING_MS = 600;

/** @type {Map<string, {element: HTMLElement, countdown: HTMLElement, approve: HTMLButtonElement, ends: number}>} */
const waiting = new Map();
let settling = 0;

/** @param {Approval[]} approvals */
export function showApprovals(approvals) {
  for (const [id, { element }] of waiting) {
    if (approvals.some((approval) => approval.id === id)) continue;
    element.remove();
    waiting.delete(id);
  }
  for (const { id, robot, tool, caller, arguments_text, seconds_left } of approvals.filter(
    ({ id }) => !waiting.has(id),
  )) {
    const countdown = el("span", { className: "faint", ariaLive: "off" });
    const approve = button("Approve", () => order("fleet_approve", { id }), "primary");
    const who = el("h2", {}, `${caller} asks for `, el("code", {}, plain(tool)), ` on ${robot}`);
    const element = el(
      "article",
      { className: "approval box" },
      who,
      el("pre", { tabIndex: 0, ariaLabel: "Arguments" }, plain(arguments_text)),
      el(
        "div",
        { className: "heading" },
        countdown,
        button("Deny", () => order("fleet_deny", { id })),
        approve,
      ),
    );
    section.append(element);
    waiting.set(id, { element, countdown, approve, ends: now() + seconds_left * 1000 });
  }
  const disable = (/** @type {boolean} */ disabled) => waiting.forEach(({ approve }) => (approve.disabled = disabled));
  disable(true);
  clearTimeout(settling);
  settling = setTimeout(disable, SETTLING_MS, false);
  showCountdowns();
}

export function showCountdowns() {
  for (const { countdown, ends } of waiting.values()) countdown.textContent = `${span((ends - now()) / 1000)} left`;
}

export const approvalCount = () => waiting.size;
