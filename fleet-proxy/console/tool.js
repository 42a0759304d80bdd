// One tool: its form, its call while that runs, and its result.

import { call } from "./api.js";
import { callUnlessBusy } from "./dialogs.js";
import { button, el, fill, outcomePill, picture, pill, plain } from "./dom.js";
import { fieldsOf } from "./form.js";

/** @import { Block, Tool } from "./types.js" */

const MAX_TEXT = 200_000;

/**
 * @param {string} owner A robot, or a peer in a topic.
 * @param {Tool} tool
 * @param {typeof call} [by] Another way to it than /fleet/mcp.
 */
export function toolView(owner, { name, description, inputSchema, annotations, _meta }, by) {
  const send = by ?? (_meta?.["fleet/stop"] ? call : callUnlessBusy);
  const fields = readableFields(inputSchema);
  const result = el("div", { className: "result", role: "status" });
  const submit = el("button", { className: "primary" }, "Call");
  const form = el(
    "form",
    { ariaLabel: name },
    el("p", {}, plain(String(description ?? ""))),
    ...fields.elements,
    submit,
    result,
  );
  form.onsubmit = async (event) => {
    event.preventDefault();
    const [request, progress] = [new AbortController(), el("span", { className: "faint" })];
    submit.disabled = true;
    fill(
      result,
      el(
        "div",
        { className: "row" },
        outcomePill("begun"),
        progress,
        button("Cancel", () => request.abort()),
      ),
    );
    const onProgress = (/** @type {string} */ message) => (progress.textContent = plain(message));
    const answer = await send(owner, name, fields.json(), { signal: request.signal, onProgress });
    submit.disabled = false;
    fill(result, el("div", {}, outcomePill(answer.outcome)), ...answer.content.map(blockView));
  };
  const summary = el("summary", {}, el("code", {}, plain(name)), annotations?.readOnlyHint === true && pill("reads"));
  return el("details", { className: "tool" }, summary, form);
}

/**
 * A schema is a stranger's, and may be malformed in any way.
 * @param {Tool["inputSchema"]} schema
 */
function readableFields(schema) {
  try {
    return fieldsOf(schema ?? {});
  } catch {
    return fieldsOf({});
  }
}

/** @param {Block} block */
function blockView(block) {
  const text = block.text ?? (block.data ? `[${block.mimeType}, which cannot be shown]` : JSON.stringify(block));
  const shown = String(text).length > MAX_TEXT ? `${text.slice(0, MAX_TEXT)}…` : indented(String(text));
  return picture(block, "The tool's picture") ?? el("pre", { tabIndex: 0 }, plain(shown));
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
