// Notices and questions. Neither is modal, so the stop button always works.

import { call, complaint } from "./api.js";
import { button, el, fill, find, plain } from "./dom.js";

const notice = find("#notice", HTMLElement);
const question = find("#question", HTMLDialogElement);

/** @param {string | null} text */
export function notify(text) {
  notice.hidden = text === null;
  fill(
    notice,
    el("span", {}, plain(text ?? "")),
    button("Dismiss", () => notify(null), "quiet"),
  );
}

/**
 * @param {string} text
 * @param {string} yes
 * @returns {Promise<boolean>}
 */
export function ask(text, yes) {
  const cancel = button("Cancel", () => question.close());
  return new Promise((resolve) => {
    const agree = () => {
      resolve(true);
      question.close();
    };
    question.onclose = () => resolve(false);
    const buttons = el("div", { className: "row" }, cancel, button(yes, agree, "primary"));
    fill(question, el("p", { id: "question-text" }, text), buttons).show();
    cancel.focus();
  });
}

export const withdrawQuestion = () => question.close();

/** A browser has six connections to a host, and an approval must find one free. */
const MAX_OPEN_CALLS = 3;
let openCalls = 0;

/** @type {typeof call} */
export async function callUnlessBusy(...request) {
  if (openCalls >= MAX_OPEN_CALLS) {
    return {
      outcome: "not_sent",
      content: [{ type: "text", text: "Three calls from this page are still open; wait for one. Stop still works." }],
    };
  }
  openCalls += 1;
  return call(...request).finally(() => (openCalls -= 1));
}

/**
 * Calls one of the fleet's own tools. Its success shows in what the fleet pushes.
 * @param {string} tool
 * @param {object} given
 * @param {typeof call} by `call` itself for what is answered at once.
 */
export async function order(tool, given, by = call) {
  const answer = await by("fleet", tool, JSON.stringify(given));
  if (answer.outcome !== "ok") notify(complaint(answer));
}
