// One robot at a glance.

import { Claim } from "./claim.js";
import { now } from "./clock.js";
import { button, el, fill, note, picture, pill } from "./dom.js";
import { reportPill, resume, stop } from "./estop.js";
import { Gauge, kindOf } from "./gauge.js";
import { isLive } from "./link.js";
import { stemAndUnit } from "./schema.js";
import { ago, plain, shortened, span } from "./text.js";

/** @import { Device, Photo, Robot, Sample, You } from "./types.js" */

/** The fleet reads each state at least every 2.2 s. */
export const STALE_MS = 5000;
const MAX_FACTS = 8;

/**
 * A robot that an e-stop holds is not shown as ready.
 * @param {Robot} robot
 */
export function badgesOf(robot) {
  const { state, estop } = robot;
  return [
    estop && pill("held", "bad"),
    estop && reportPill(robot),
    !(estop && state === "ready") && pill(state, { ready: "good", failed: "bad", stopped: "" }[state] ?? "warn"),
  ];
}

/**
 * When the robot's state was true: by its own stamp, or else when the fleet read it.
 * @param {Sample} sample
 */
export const timeOf = ({ at_ms, state }) => (typeof state.at_ms === "number" ? Math.min(state.at_ms, at_ms) : at_ms);

export class Card {
  #simulated = pill("simulated");
  #badges = el("p", { className: "row badges" });
  #about = note("");
  #crash = note("", "problem crash");
  #gaugeList = el("dl", { className: "gauges" });
  #facts = el("p", { className: "facts" });
  #photo = el("figure", { hidden: true });
  #photoAge = el("figcaption");
  #devicePill = pill("");
  #age = el("span", { className: "faint age" });
  #claim;
  #resume;
  #stop;
  /** @type {Map<string, Gauge>} */
  #gauges = new Map();
  #times = { started: 0, sample: 0, photo: 0 };
  /** @type {Device} */
  device = { device: "unknown", at_ms: null };

  /**
   * @param {Robot} robot
   * @param {You} you
   * @param {() => void} onOpen
   */
  constructor(robot, you, onOpen) {
    this.robot = robot;
    this.you = you;
    const { name } = robot;
    const open = button("Open", onOpen);
    this.#stop = button("E-stop", () => stop(name), "stop");
    this.#resume = button("Resume", () => resume(name));
    this.#claim = new Claim(name, you);
    for (const each of [open, this.#stop, this.#resume]) each.ariaLabel = `${each.textContent} ${name}`;
    const device = el("p", { className: "row device" }, this.#devicePill, this.#age);
    this.element = el(
      "article",
      { className: "card box", ariaLabel: name },
      el("div", { className: "heading" }, el("h3", {}, name), this.#simulated),
      this.#badges,
      this.#about,
      this.#crash,
      this.#claim.element,
      this.#gaugeList,
      this.#facts,
      this.#photo,
      el("div", { className: "row actions" }, device, this.#resume, this.#claim.button, open, this.#stop),
    );
  }

  /** @param {Robot} robot */
  update(robot) {
    const { estop, last_exit, state } = (this.robot = robot);
    this.#times.started = now() - (robot.uptime_seconds ?? 0) * 1000;
    this.element.classList.toggle("held", estop);
    this.#simulated.hidden = !robot.simulated;
    fill(this.#badges, ...badgesOf(robot));
    const crash = last_exit ? `${state === "unreachable" ? "Out of reach" : "Last crash"}: ${last_exit}` : "";
    Object.assign(this.#crash, { textContent: plain(shortened(crash, 200)), title: crash, hidden: !crash });
    this.#stop.hidden = !robot.moves;
    this.#resume.hidden = !estop || !this.you.tools.includes("fleet_resume");
    this.#claim.update(robot);
    // It is no use in an e-stop, and its place is needed for Resume.
    this.#claim.button.hidden ||= estop;
    this.showAges();
  }

  /** @param {Sample} sample */
  addSample(sample) {
    const { at_ms, state } = sample;
    this.#times.sample = timeOf(sample);
    /** @type {string[]} */
    const facts = [];
    for (const [key, value, time] of leaves(state, timeOf(sample))) {
      const kind = kindOf(key);
      if (kind && typeof value === "number") {
        const gauge = this.#gauges.get(key) ?? new Gauge(kind);
        if (!gauge.element.isConnected) this.#gaugeList.append(gauge.element);
        this.#gauges.set(key, gauge);
        gauge.add(time, value);
      } else if (value !== null && value !== false && key !== "online" && key !== "at_ms") {
        const [stem, unit] = stemAndUnit(key.replace(/^is_/, ""));
        const words = stem.replaceAll("_", " ");
        const fact = value === true ? words : `${words} ${value} ${unit}`;
        facts.push(at_ms - time > STALE_MS ? `${fact.slice(0, 60)}, ${span((at_ms - time) / 1000)} ago` : fact);
      }
    }
    const fact = (/** @type {string} */ text) => pill(plain(text.slice(0, 80)));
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
    const { metadata, name, host, restarts, state, uptime_seconds } = this.robot;
    const { started, sample, photo } = this.#times;
    const isDown = state !== "ready" || this.device.device === "offline";
    const isStale = (/** @type {number} */ time) => isDown || Math.abs(now() - time) > STALE_MS;
    const isRunning = uptime_seconds !== null && !["stopped", "failed", "backoff", "unreachable"].includes(state);
    const about = [
      metadata.name !== name && plain(metadata.name.slice(0, 60)),
      host && `on ${host}`,
      isRunning && `up ${span((now() - started) / 1000)}`,
      `${restarts} restart${restarts === 1 ? "" : "s"}`,
    ];
    this.#about.textContent = about.filter(Boolean).join(" · ").replace(/(\d) /g, "$1\u00a0");
    this.#showDevice();
    this.#photoAge.textContent = `Photo from ${ago(photo)}`;
    this.#facts.classList.toggle("stale", isStale(sample));
    for (const { element, time } of this.#gauges.values()) {
      element.classList.toggle("stale", isStale(time));
      element.dataset.age = time > now() + STALE_MS ? "age unknown" : ago(time);
    }
  }

  #showDevice() {
    const [device, heard] = [isLive() ? this.device.device : "unknown", this.device.at_ms];
    const className = `pill ${{ online: "good", offline: "bad", unknown: "" }[device]}`;
    const hidden = !this.robot.moves && device === "unknown";
    Object.assign(this.#devicePill, { textContent: `device ${device}`, className, hidden });
    const silence = device === "offline" ? "Never heard" : this.#times.sample ? "" : "No telemetry";
    this.#age.textContent = heard ? `Heard ${ago(heard)}` : silence || `Read ${ago(this.#times.sample)}`;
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
