// The side panel of one robot: its tools, and its log with its process's buttons.

import { toolsOf } from "./api.js";
import { order, slowCall } from "./calls.js";
import { badgesOf } from "./card.js";
import { ask, closePanel, openPanel } from "./dialogs.js";
import { button, el, fill, note, pill } from "./dom.js";
import { resume, stop } from "./estop.js";
import { plain } from "./text.js";
import { ToolList } from "./tool.js";

/** @import { Link } from "./link.js" */
/** @import { Robot } from "./types.js" */

/** Kept when it is closed, so that a call which is running can be found again. */
export class Panel {
  #badges = el("span", { className: "row" });
  #problem = note("", "problem");
  #lines = el("pre", { className: "log", tabIndex: 0, ariaLabel: "Log" });
  #resume = button("Resume", () => resume(this.robot.name));
  #stop = button("E-stop", () => stop(this.robot.name), "stop");
  #lastListing = 0;
  #tools;
  #parts;

  /**
   * @param {Robot} robot
   * @param {string[]} powers The fleet's own tools that this user has.
   * @param {Link} link
   */
  constructor(robot, powers, link) {
    this.robot = robot;
    this.powers = powers;
    this.link = link;
    this.#tools = new ToolList(robot.name);
    const verbs = ["Restart", "Start", "Stop"].filter((verb) => powers.includes(toolFor(verb)));
    const controls = verbs.map((verb) => button(verb, () => this.#manage(verb)));
    for (const control of controls) control.ariaLabel = `${control.textContent} process`;
    const tools = el("div", { className: "pane" }, this.#problem, this.#tools.element);
    const log = el(
      "div",
      { className: "pane", hidden: true },
      el("div", { className: "heading" }, el("span", { className: "faint" }, "Process"), ...controls),
      this.#lines,
    );
    const tabs = [button("Tools", () => choose(tools)), button("Log", () => choose(log))];
    const choose = (/** @type {HTMLElement} */ chosen) => {
      [tools, log].forEach((pane, index) => {
        pane.hidden = pane !== chosen;
        tabs[index]?.setAttribute("aria-pressed", String(pane === chosen));
      });
      this.#lines.scrollTop = this.#lines.scrollHeight;
    };
    choose(tools);
    const title = el("h2", { id: "panel-title" }, robot.name);
    this.#parts = [
      el("div", { className: "heading" }, title, button("Close", closePanel), this.#stop),
      el("div", { className: "heading status" }, this.#badges, this.#resume),
      powers.includes("fleet_get_logs") && el("nav", { className: "row tabs" }, ...tabs),
      tools,
      log,
    ];
  }

  get isOpen() {
    return this.#badges.isConnected;
  }

  /** @param {Robot} robot */
  open(robot) {
    openPanel(this.#parts, () => this.link.followLog(null));
    this.link.followLog(robot.name);
    this.update(robot);
  }

  close() {
    if (this.isOpen) closePanel();
  }

  /**
   * A robot's entry comes again whenever its tools may have changed, even if their names have not.
   * @param {Robot} robot
   */
  async update(robot) {
    this.robot = robot;
    fill(this.#badges, robot.simulated && pill("simulated"), ...badgesOf(robot));
    this.#stop.hidden = !robot.moves;
    this.#resume.hidden = !robot.estop || !this.powers.includes("fleet_resume");
    if (!this.isOpen) return;
    const listing = (this.#lastListing += 1);
    const tools = await toolsOf(robot.name).catch(String);
    if (listing !== this.#lastListing) return;
    this.#problem.textContent = Array.isArray(tools) ? "" : plain(`Its tools cannot be listed. ${tools}`);
    if (Array.isArray(tools)) this.#tools.show(tools, robot);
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
    const { name, moves, rests_on_exit } = this.robot;
    const warning = rests_on_exit
      ? "The robot is first brought to rest."
      : "It has no stop tool, so it is NOT brought to rest, and may go on moving.";
    if (verb === "Start" || (await ask(`${verb} the process of ${name}? ${moves ? warning : ""}`, verb))) {
      await order(toolFor(verb), { robot: name }, slowCall);
    }
  }
}

/** @param {string} verb */
const toolFor = (verb) => `fleet_${verb.toLowerCase()}_robot`;
