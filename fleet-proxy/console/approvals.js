// Calls and missions that wait for a person.

import { order } from "./calls.js";
import { now } from "./clock.js";
import { button, el, fill, find, note, pill } from "./dom.js";
import { span, visible } from "./text.js";

/** @import { Approval } from "./types.js" */

const section = find("#approvals", HTMLElement);
const reminder = find("#waiting", HTMLButtonElement);
/** After a request has appeared or moved, a click may have been aimed at another. */
const SETTLING_MS = 700;
/** A request that has ended keeps its place for this long, so that the next does not move under a second click. */
const LINGER_MS = 2500;

/** @type {Map<string, Request>} */
const shown = new Map();

class Request {
  #countdown = el("span", { className: "faint", ariaLive: "off" });
  #status = note("It no longer waits. Its line under Calls says what became of it.");
  #buttons;
  #ends;
  #settling = 0;
  #isDeciding = false;
  hasEnded = false;

  /** @param {Approval} approval */
  constructor(approval) {
    const { id, seconds_left } = approval;
    this.#ends = now() + seconds_left * 1000;
    this.#buttons = [
      button("Deny", () => this.#decide("fleet_deny", id, "Denied.")),
      button("Approve", () => this.#decide("fleet_approve", id, "Approved."), "primary"),
    ];
    const footer = el("div", { className: "heading" }, this.#countdown, ...this.#buttons);
    const parts = approval.robot === "fleet" ? missionParts(approval) : callParts(approval);
    this.element = el("article", { className: "approval box" }, ...parts, footer);
  }

  /** @type {(tool: string, id: string, done: string) => Promise<void>} */
  async #decide(tool, id, done) {
    this.#isDeciding = true;
    this.settle();
    const { outcome } = await order(tool, { id });
    if (outcome === "ok") this.#status.textContent = done;
    this.#isDeciding = outcome === "ok";
    this.settle();
  }

  settle() {
    const disable = (/** @type {boolean} */ disabled) => this.#buttons.forEach((it) => (it.disabled = disabled));
    disable(true);
    clearTimeout(this.#settling);
    this.#settling = setTimeout(() => disable(this.#isDeciding), SETTLING_MS);
  }

  end() {
    this.hasEnded = true;
    this.element.style.height = `${this.element.offsetHeight}px`;
    fill(this.element, this.#status).className = "decided box";
  }

  showCountdown() {
    this.#countdown.textContent = `${span((this.#ends - now()) / 1000)} left`;
  }
}

/** @type {(ariaLabel: string, text: string) => HTMLElement} */
const block = (ariaLabel, text) => el("pre", { tabIndex: 0, ariaLabel }, visible(text));

/** @param {Approval} approval */
function callParts({ caller, robot, tool, arguments_text }) {
  const who = el("h2", {}, `${visible(caller)} asks for `, el("code", {}, visible(tool)), ` on ${robot}`);
  return [who, block("Arguments", arguments_text)];
}

/** @param {Approval} approval */
function missionParts({ caller, arguments_text }) {
  const { id, name, plan, rehearsal, rehearsal_ok: isOk } = JSON.parse(arguments_text);
  const verdict = isOk ? pill("no step failed", "good") : pill("fails", "bad");
  return [
    el("h2", {}, `${visible(caller)} asks to run the mission `, el("code", {}, visible(name || id))),
    block("Plan", plan.join("\n")),
    el("div", { className: "heading" }, el("strong", {}, "Rehearsal"), verdict),
    block("Rehearsal", rehearsal.join("\n")),
  ];
}

/**
 * Makes the change, and then holds back the buttons of each request that is new or has moved.
 * @param {() => void} change
 */
function shift(change) {
  const top = (/** @type {Request} */ request) => Math.round(request.element.getBoundingClientRect().top);
  const before = new Map([...shown.values()].map((request) => [request, top(request)]));
  change();
  for (const request of shown.values()) if (before.get(request) !== top(request)) request.settle();
}

/** @param {string} id */
function remove(id) {
  shown.get(id)?.element.remove();
  shown.delete(id);
}

/** @param {Approval[] | null} approvals `null` clears the list at once. */
export function showApprovals(approvals) {
  for (const [id, request] of shown) {
    if (approvals === null) remove(id);
    else if (!request.hasEnded && !approvals.some((approval) => approval.id === id)) {
      request.end();
      setTimeout(() => shift(() => remove(id)), LINGER_MS);
    }
  }
  shift(() => {
    for (const approval of approvals?.filter(({ id }) => !shown.has(id)) ?? []) {
      const request = new Request(approval);
      shown.set(approval.id, request);
      request.showCountdown();
      section.append(request.element);
    }
  });
  reminder.hidden = approvalCount() === 0;
  reminder.textContent = `${approvalCount()} waiting for approval`;
}

reminder.onclick = () => {
  section.scrollIntoView();
  section.querySelector("pre")?.focus();
};

export const showCountdowns = () => shown.forEach((request) => request.showCountdown());

export const approvalCount = () => [...shown.values()].filter(({ hasEnded }) => !hasEnded).length;
