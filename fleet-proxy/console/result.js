// One call of this page, from its sending to its result. Its state is the one that the list of calls gives it.

import { failure, newId, sentence } from "./api.js";
import { button, el, fill, outcomePill, picture } from "./dom.js";
import { followers, isOpen } from "./feed.js";
import { plain, shortened, textOf } from "./text.js";

/** @import { Answer, Block, Call, CallOptions } from "./types.js" */

const MAX_TEXT = 200_000;
/** How long the result of a cancelled call waits for the fleet to say what became of it. */
const RECORD_MS = 2000;

export class Result {
  element = el("div", { className: "result", role: "status" });
  #id = "";

  /**
   * @param {string} robot Whose line in the list of calls is this call's.
   * @param {(options: CallOptions) => Promise<Answer>} send
   * @param {boolean} isRecorded Whether the fleet will say that it waits or has begun.
   */
  async run(robot, send, isRecorded) {
    followers.delete(this.#id);
    const [id, request] = [(this.#id = newId()), new AbortController()];
    const [state, progress] = [el("span", {}, outcomePill(isRecorded ? "asked" : "begun")), el("span")];
    progress.className = "faint";
    const cancel = button("Cancel", () => request.abort());
    fill(this.element, el("div", { className: "row" }, state, progress, cancel));

    /** @type {{line?: Call, answer?: Answer, onEnding?: (value: unknown) => void}} */
    const known = {};
    const show = () => {
      const { line, answer } = known;
      if (id !== this.#id) return;
      if (!answer) return line && isOpen(line) && fill(state, outcomePill(line.outcome));
      // The page knows only that its request has ended, and the fleet may know more.
      const isOverruled = answer.outcome === "unknown" && line && line.outcome !== "unknown" && !isOpen(line);
      const { outcome, content } = isOverruled ? failure(line.outcome, sentence(line.detail ?? "")) : answer;
      fill(this.element, el("div", {}, outcomePill(outcome)), ...content.map(blockView));
    };
    followers.set(id, (line) => {
      if (line.robot !== robot) return;
      known.line = line;
      if (!isOpen(line)) known.onEnding?.(null);
      show();
    });
    const onProgress = (/** @type {string} */ message) => (progress.textContent = plain(message ?? ""));
    const answer = await send({ id, signal: request.signal, onProgress });
    if (request.signal.aborted && isRecorded && (!known.line || isOpen(known.line))) {
      cancel.disabled = true;
      await new Promise((resolve) => setTimeout((known.onEnding = resolve), RECORD_MS));
    }
    known.answer = answer;
    show();
  }
}

/** @param {Block} block */
function blockView(block) {
  const text = block.text ?? (block.data ? `[${block.mimeType}, which cannot be shown]` : JSON.stringify(block));
  const shown = indented(shortened(textOf(text), MAX_TEXT));
  return picture(block, "The tool's picture") ?? (shown && el("pre", { tabIndex: 0 }, plain(shown)));
}

/**
 * Only where that changes nothing but white space.
 * @param {string} text
 */
function indented(text) {
  try {
    const value = JSON.parse(text);
    return JSON.stringify(value) === text ? JSON.stringify(value, null, 2) : text;
  } catch {
    return text;
  }
}
