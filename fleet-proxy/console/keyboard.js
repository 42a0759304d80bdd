// Esc closes the topmost dialog, and Esc twice stops everything.

import { closePanel, withdrawQuestion } from "./dialogs.js";

const DOUBLE_PRESS_MS = 700;

/** @param {() => void} stopAll */
export function listenForEscape(stopAll) {
  let [lastPress, isDown] = [-Infinity, false];
  const onKey = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Escape" || event.repeat) return;
    // An open list of choices takes the press for itself, and lets only the release through.
    const isNew = event.type === "keydown" || !isDown;
    isDown = event.type === "keydown";
    if (!isNew) return;
    const hasClosed = isDown && (withdrawQuestion() || closePanel());
    if (!hasClosed && event.timeStamp - lastPress < DOUBLE_PRESS_MS) stopAll();
    lastPress = event.timeStamp;
  };
  addEventListener("keydown", onKey);
  addEventListener("keyup", onKey);
}
