// One robot at a glance.

import { ask, order } from "./dialogs.js";
import { button, el, fill, picture, pill, plain, span, timeOfDay } from "./dom.js";
import { reportPill, resume, stop } from "./estop.js";
import { Gauge, kindOf } from "./gauge.js";
import { now } from "./link.js";

/** @import { Photo, Robot, Sample } from "./types.js" */

/** The fleet reads each state at least every 2.2 s. */
const STALE_MS = 5000;
const MAX_FACTS = 8;

/** @param {string} state */
export const statePill = (state) => pill(state, { ready: "good", failed: "bad", stopped: "" }[state] ?? "warn");

export class Card {
  #badges = el("span", { className: "row" });
  #about = el("p", { className: "faint" });
  #claim = el("p", { className: "claim" });
  #gaugeList = el("dl", { className: "gauges" });
  #facts = el("p", { className: "facts" });
  #photo = el("figure", { hidden: true });
  #photoAge = el("figcaption");
  #age = el("span", { className: "faint age" });
  #resume;
  #stop;
  /** @type {Map<string, Gauge>} */
  #gauges = new Map();
  #times = { started: 0, sample: 0, photo: 0 };

  /**
   * @param {Robot} robot
   * @param {() => void} onOpen
   */
  constructor(robot, onOpen) {
    this.robot = robot;
    const { name } = robot;
    const [open, halt] = [button("Open", onOpen), button("E-stop", () => stop(name), "stop")];
    this.#stop = halt;
    this.#resume = button("Resume", () => resume(name));
    for (const each of [open, halt, this.#resume]) each.ariaLabel = `${each.textContent} ${name}`;
    this.element = el(
      "article",
      { className: "card box", ariaLabel: name },
      el("div", { className: "heading" }, el("h3", {}, name), this.#badges),
      this.#about,
      this.#claim,
      this.#gaugeList,
      this.#facts,
      this.#photo,
      el("div", { className: "row actions" }, this.#age, this.#resume, open, halt),
    );
  }

  /**
   * @param {Robot} robot
   * @param {string[]} powers The fleet's own tools that this user has.
   */
  update(robot, powers) {
    const { name, claim } = (this.robot = robot);
    this.#times.started = now() - (robot.uptime_seconds ?? 0) * 1000;
    this.element.classList.toggle("held", robot.estop);
    fill(
      this.#badges,
      robot.simulated && pill("simulated"),
      robot.estop && reportPill(robot),
      !(robot.estop && robot.state === "ready") && statePill(robot.state),
    );
    this.#stop.hidden = !robot.moves;
    this.#resume.hidden = !robot.estop || !powers.includes("fleet_resume");
    const release = async () => {
      if (await ask(`End the claim of ${claim?.holder} on ${name}?`, "End it"))
        await order("fleet_release_robot", { robot: name });
    };
    this.#claim.hidden = !claim;
    fill(
      this.#claim,
      claim && el("span", {}, "Claimed by ", el("strong", {}, claim.holder), ` until ${timeOfDay(claim.until)}`),
      powers.includes("fleet_release_robot") && button("Release", release, "quiet"),
    );
    this.showAges();
  }

  /** @param {Sample} sample */
  addSample({ at_ms, state }) {
    this.#times.sample = at_ms;
    /** @type {string[]} */
    const facts = [];
    for (const [key, value, time] of leaves(state, at_ms)) {
      const kind = kindOf(key);
      if (kind && typeof value === "number") {
        const gauge = this.#gauges.get(key) ?? new Gauge(kind);
        if (!gauge.element.isConnected) this.#gaugeList.append(gauge.element);
        this.#gauges.set(key, gauge);
        gauge.add(time, value);
      } else if (value !== null && (value !== false || key === "online") && key !== "at_ms") {
        const [, stem = key, unit = ""] = key.match(/^(?:is_)?(.*?)(?:_(ms|s|cm|m))?$/s) ?? [];
        const words = stem.replaceAll("_", " ");
        const fact = value === true ? words : value === false ? "offline" : `${words} ${value} ${unit}`;
        facts.push(at_ms - time > STALE_MS ? `${fact.slice(0, 60)}, ${span((at_ms - time) / 1000)} ago` : fact);
      }
    }
    const fact = (/** @type {string} */ text) => pill(plain(text.slice(0, 80)), text === "offline" ? "bad" : "");
    fill(this.#facts, ...facts.slice(0, MAX_FACTS).map(fact));
    this.showAges();
  }

  /** @param {Photo} photo */
  setPhoto({ at_ms, image }) {
    const shown = picture(image, `The latest photo from ${this.robot.name}`);
    this.#times.photo = at_ms;
    fill(this.#photo, shown, this.#photoAge).hidden = !shown;
    this.showAges();
  }

  showAges() {
    const { metadata, name, restarts, state, uptime_seconds } = this.robot;
    const { started, sample, photo } = this.#times;
    const since = (/** @type {number} */ time) => span((now() - time) / 1000);
    const isStale = (/** @type {number} */ time) => state !== "ready" || Math.abs(now() - time) > STALE_MS;
    const about = [
      metadata.name !== name && plain(metadata.name.slice(0, 60)),
      uptime_seconds !== null && `up ${since(started)}`,
      `${restarts} restart${restarts === 1 ? "" : "s"}`,
    ];
    this.#about.textContent = about.filter(Boolean).join(" · ").replace(/(\d) /g, "$1\u00a0");
    this.#age.textContent = sample ? `Heard ${since(sample)} ago` : "No telemetry";
    this.#photoAge.textContent = `Photo from ${since(photo)} ago`;
    this.#facts.classList.toggle("stale", isStale(sample));
    for (const { element, time } of this.#gauges.values()) {
      element.classList.toggle("stale", isStale(time));
      element.dataset.age = time > now() + STALE_MS ? "age unknown" : `${since(time)} ago`;
    }
  }
}

/**
 * The plain values of a state, each with its time. An object within is a reading if it has an `at_ms`.
 * @param {Record<string, unknown>} state
 * @param {number} time
 * @returns {[string, unknown, number][]}
 */
function leaves(state, time) {
  return Object.entries(state).flatMap(([key, value]) => {
    if (typeof value !== "object" || value === null) return [[key, value, time]];
    return "at_ms" in value && typeof value.at_ms === "number" ? leaves({ ...value }, value.at_ms) : [];
  });
}
