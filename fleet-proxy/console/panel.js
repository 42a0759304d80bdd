// The side panel of one robot: its tools, and its log with its process's buttons.

import { toolsOf } from "./api.js";
import { statePill } from "./card.js";
import { ask, callUnlessBusy, order } from "./dialogs.js";
import { button, el, fill, find, plain } from "./dom.js";
import { stop } from "./estop.js";
import { toolView } from "./tool.js";

/** @import { Link } from "./link.js" */
/** @import { Robot } from "./types.js" */

const dialog = find("#panel", HTMLDialogElement);

/** Kept when it is closed, so that a call which is running can be found again. */
export class Panel {
  #state = el("span");
  #tools = el("div", { className: "pane" });
  #lines = el("pre", { className: "log", tabIndex: 0, ariaLabel: "Log" });
  #listed = "";
  #parts;

  /**
   * @param {Robot} robot
   * @param {string[]} powers The fleet's own tools that this user has.
   * @param {Link} link
   */
  constructor({ name, moves }, powers, link) {
    this.name = name;
    this.link = link;
    const verbs = ["Restart", "Start", "Stop"].filter((verb) => powers.includes(toolFor(verb)));
    const controls = verbs.map((verb) => button(verb, () => this.#manage(verb)));
    for (const control of controls) control.ariaLabel = `${control.textContent} process`;
    const log = el(
      "div",
      { className: "pane", hidden: true },
      el("div", { className: "heading" }, el("span", { className: "faint" }, "Process"), ...controls),
      this.#lines,
    );
    const tabs = [button("Tools", () => choose(this.#tools)), button("Log", () => choose(log))];
    const choose = (/** @type {HTMLElement} */ chosen) => {
      [this.#tools, log].forEach((pane, index) => {
        pane.hidden = pane !== chosen;
        tabs[index]?.setAttribute("aria-pressed", String(pane === chosen));
      });
      this.#lines.scrollTop = this.#lines.scrollHeight;
    };
    choose(this.#tools);
    const [close, halt] = [button("Close", () => dialog.close()), button("E-stop", () => stop(name), "stop")];
    this.#parts = [
      el("div", { className: "heading" }, el("h2", { id: "panel-title" }, name), this.#state, close, moves && halt),
      powers.includes("fleet_get_logs") && el("nav", { className: "row tabs" }, ...tabs),
      this.#tools,
      log,
    ];
  }

  get isOpen() {
    return dialog.open && this.#state.isConnected;
  }

  /** @param {Robot} robot */
  open(robot) {
    const opener = document.activeElement;
    fill(dialog, ...this.#parts).show();
    dialog.querySelector("button")?.focus();
    dialog.onclose = () => {
      this.link.followLog(null);
      if (opener instanceof HTMLElement) opener.focus();
    };
    this.link.followLog(this.name);
    this.update(robot);
  }

  close() {
    if (this.isOpen) dialog.close();
  }

  /** @param {Robot} robot */
  async update(robot) {
    fill(this.#state, statePill(robot.state));
    const listed = JSON.stringify(robot.tools);
    if (!this.isOpen || listed === this.#listed) return;
    this.#listed = listed;
    try {
      const views = (await toolsOf(this.name)).map((tool) => toolView(this.name, tool));
      fill(
        this.#tools,
        ...views,
        views.length === 0 && el("p", { className: "faint" }, "It has no tool that you may call."),
      );
    } catch (error) {
      this.#listed = "";
      fill(this.#tools, el("p", { className: "problem" }, plain(`Its tools cannot be listed. ${error}`)));
    }
  }

  /** @param {string[]} lines */
  showLog(lines) {
    const log = this.#lines;
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    log.textContent = plain(lines.map((line) => line.replace(/^\d{4}-\d\d-\d\dT/, "")).join("\n"));
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }

  /** @param {string} verb */
  async #manage(verb) {
    if (
      verb === "Start" ||
      (await ask(`${verb} the process of ${this.name}? The robot is first brought to rest.`, verb))
    ) {
      await order(toolFor(verb), { robot: this.name }, callUnlessBusy);
    }
  }
}

/** @param {string} verb */
const toolFor = (verb) => `fleet_${verb.toLowerCase()}_robot`;
