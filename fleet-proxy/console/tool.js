// The tools of a robot or a peer, each with its form and its result.

import { isStop, sendStop, slowCall } from "./calls.js";
import { arrange, button, el, fill, note, pill } from "./dom.js";
import { formOf, stopForm } from "./form.js";
import { Result } from "./result.js";
import { plain, textOf } from "./text.js";

/** @import { call } from "./api.js" */
/** @import { Robot, Tool } from "./types.js" */

export class ToolList {
  element = el("div");
  /** @type {Map<string, ToolView>} */
  #views = new Map();

  /**
   * @param {string} owner A robot, or a peer in a topic.
   * @param {typeof call} [by] Another way to it than /fleet/mcp.
   */
  constructor(owner, by) {
    this.owner = owner;
    this.by = by;
  }

  /**
   * A tool that is as before keeps what has been typed, and any tool keeps its open call.
   * @param {Tool[]} tools
   * @param {Robot} [robot]
   */
  show(tools, robot) {
    const view = (/** @type {Tool} */ { name }) => this.#views.get(name) ?? new ToolView(this, name);
    this.#views = new Map(tools.map((tool) => [tool.name, view(tool).define(tool, robot)]));
    const elements = [...this.#views.values()].map(({ element }) => element);
    arrange(this.element, elements.length > 0 ? elements : [note("It has no tool that you may call.")]);
  }
}

class ToolView {
  #summary = el("summary");
  #form = el("form");
  #submit = el("button", { className: "primary" }, "Call");
  #result = new Result();
  #defined = "";
  element = el("details", { className: "tool" }, this.#summary, this.#form);

  /**
   * @param {ToolList} list
   * @param {string} name
   */
  constructor(list, name) {
    this.list = list;
    this.#form.ariaLabel = name;
  }

  /**
   * @param {Tool} tool
   * @param {Robot} [robot]
   */
  define(tool, robot) {
    const { name, description, inputSchema, annotations } = tool;
    const stops = robot?.stops.filter((stop) => stop.tool === name) ?? [];
    const before = this.#defined;
    this.#defined = JSON.stringify([tool, stops, robot?.role]);
    if (this.#defined === before) return this;

    const isRead = annotations?.readOnlyHint === true;
    const mayOnlyStop = robot?.role === "viewer" && stops.length > 0 && !isRead;
    const fields = mayOnlyStop ? stopForm(stops) : formOf(inputSchema);
    const kind = isRead ? "reads" : stops.length > 0 && "can stop";
    let running = 0;
    const send = async (/** @type {string} */ given) => {
      const [{ owner, by }, isAStop] = [this.list, isStop(stops, name, given)];
      // The same tool may move the robot and stop it, and the stop must not wait for the move.
      if (running > 0 && !isAStop) return;
      const way = by ?? (isAStop ? sendStop : slowCall);
      const isRecorded = robot !== undefined && !isRead && !isAStop;
      running += 1;
      this.#submit.disabled = stops.length === 0;
      await this.#result.run(owner, (options) => way(owner, name, given, options), isRecorded);
      running -= 1;
      this.#submit.disabled = false;
    };
    // Limits narrow the fields, and must not hold back a stop.
    const hasFields = !mayOnlyStop && Object.keys(inputSchema?.properties ?? {}).length > 0;
    const stopper = hasFields && stops[0] && button("Call as a stop", () => send(JSON.stringify(stops[0]?.arguments)));
    fill(this.#summary, el("code", {}, plain(name)), kind && pill(kind));
    fill(
      this.#form,
      before && note("This tool has changed, so its form is new.", "problem"),
      note(textOf(description), ""),
      fields.element,
      el("div", { className: "row" }, this.#submit, stopper),
      this.#result.element,
    );
    this.#form.oninput = this.#submit.onclick = () => fields.check();
    this.#form.onsubmit = (event) => {
      event.preventDefault();
      send(fields.json());
    };
    return this;
  }
}
