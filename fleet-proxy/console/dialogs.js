// Notices, questions and the side panel. None is modal, so the stop button always works.

import { button, el, fill, find } from "./dom.js";
import { plain } from "./text.js";

/** @import { Child } from "./dom.js" */

const notice = find("#notice", HTMLElement);
const question = find("#question", HTMLDialogElement);
const panel = find("#panel", HTMLDialogElement);

/** @param {string | null} text */
export function notify(text) {
  notice.hidden = text === null;
  fill(
    notice,
    el("span", {}, plain(text ?? "")),
    button("Dismiss", () => notify(null), "quiet"),
  );
}

/** @type {{subject?: string, answer: (isYes: boolean) => void} | null} */
let asked = null;

/**
 * @param {string} text
 * @param {string} yes
 * @param {{subject?: string, choice?: HTMLElement}} options `subject` names what must not change while it is open.
 * @returns {Promise<boolean>}
 */
export function ask(text, yes, { subject, choice } = {}) {
  answer(false);
  const cancel = button("Cancel", () => answer(false));
  const agree = button(yes, () => answer(true), "primary");
  const buttons = el("div", { className: "row" }, cancel, agree);
  fill(question, el("p", { id: "question-text" }, plain(text)), choice, buttons).show();
  cancel.focus();
  return new Promise((resolve) => (asked = { subject, answer: resolve }));
}

/** @param {boolean} isYes */
function answer(isYes) {
  asked?.answer(isYes);
  asked = null;
  question.close();
}

/**
 * Withdraws the question about this subject, or else any. Returns whether there was one.
 * @param {string} [subject]
 */
export function withdrawQuestion(subject) {
  const isMeant = asked !== null && (subject === undefined || subject === asked.subject);
  if (isMeant) answer(false);
  return isMeant;
}

/** @type {(() => void) | null} */
let onPanelClosed = null;
let isGoingBack = false;

/**
 * The panel has an entry in the browser's history, so that Back closes it.
 * @type {(parts: Child[], onClose?: () => void) => void}
 */
export function openPanel(parts, onClose) {
  const opener = document.activeElement;
  onPanelClosed?.();
  onPanelClosed = () => {
    onClose?.();
    if (opener instanceof HTMLElement) opener.focus();
  };
  fill(panel, ...parts).show();
  panel.querySelector("button")?.focus();
  if (!history.state?.hasPanel && !isGoingBack) history.pushState({ hasPanel: true }, "");
}

/** Returns whether it was open. */
export function closePanel() {
  if (!panel.open) return false;
  fill(panel).close();
  onPanelClosed?.();
  onPanelClosed = null;
  if (history.state?.hasPanel && !isGoingBack) {
    isGoingBack = true;
    history.back();
  }
  return true;
}

addEventListener("popstate", () => {
  if (!isGoingBack) {
    if (closePanel()) withdrawQuestion();
  } else if (panel.open) history.pushState({ hasPanel: true }, "");
  isGoingBack = false;
});
