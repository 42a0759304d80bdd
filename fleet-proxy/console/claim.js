// Who has a robot, and the buttons that change it.

import { order } from "./calls.js";
import { ask, notify, withdrawQuestion } from "./dialogs.js";
import { button, el, fill, option } from "./dom.js";
import { plain, span, when } from "./text.js";

/** @import { Robot, You } from "./types.js" */

const SECONDS = [300, 1800, 7200, 86_400];

export class Claim {
  #text = el("span");
  #release = button("Release", () => this.#askToRelease(), "quiet");
  /** @type {string | undefined} */
  #holder;
  element = el("p", { className: "claim" }, this.#text, this.#release);
  button = button("Claim", () => this.#askToClaim());

  /**
   * @param {string} robot
   * @param {You} you
   */
  constructor(robot, you) {
    this.robot = robot;
    this.you = you;
    this.button.ariaLabel = `Claim ${robot}`;
  }

  /** @param {Robot} robot */
  update({ claim, moves, role }) {
    const { name, tools, max_claim_seconds: longest } = this.you;
    if (claim?.holder !== this.#holder && withdrawQuestion(this.#subject)) {
      notify(`The claim on ${this.robot} has changed, so nothing was done.`);
    }
    this.#holder = claim?.holder;
    const [isOwn, mayAct] = [claim?.holder === name, role !== "viewer"];
    this.button.hidden = !(moves && mayAct && longest && tools.includes("fleet_claim_robot") && (!claim || isOwn));
    this.#release.hidden = !(tools.includes("fleet_release_robot") && (isOwn || this.you.role === "admin"));
    this.element.hidden = !claim;
    if (!claim) return;
    // A mission holds its claim for as long as it runs.
    const until = claim.holder.startsWith("mission ") ? "" : ` until ${when(claim.until)}`;
    fill(this.#text, "Claimed by ", el("strong", {}, plain(claim.holder)), until);
  }

  get #subject() {
    return `claim ${this.robot}`;
  }

  async #askToClaim() {
    const { robot, you } = this;
    const times = new Set(SECONDS.map((seconds) => Math.min(seconds, you.max_claim_seconds ?? 0)));
    const choice = el("select", { ariaLabel: "For" }, ...[...times].map((it) => option(String(it), `For ${span(it)}`)));
    const text = `Keep the actions of ${robot} to yourself? Others can still read and stop it.`;
    if (await ask(text, "Claim", { subject: this.#subject, choice })) {
      await order("fleet_claim_robot", { robot, seconds: Number(choice.value) });
    }
  }

  async #askToRelease() {
    const [robot, holder] = [this.robot, this.#holder];
    if (await ask(`End the claim of ${holder} on ${robot}?`, "End it", { subject: this.#subject })) {
      await order("fleet_release_robot", { robot, holder });
    }
  }
}
