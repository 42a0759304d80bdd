// One figure of a robot's state, with a plot of its last two minutes.

import { el, svg } from "./dom.js";

const WINDOW_MS = 120_000;
/** A line is not drawn across a longer silence. */
const GAP_MS = 30_000;

/**
 * `span` is the least range of the plot, so that noise looks like noise.
 * @typedef {{pattern: RegExp, label: string, unit: string, span: number}} Kind
 * @type {Kind[]}
 */
const KINDS = [
  { pattern: /^battery(_percent)?$/, label: "Battery", unit: "%", span: 20 },
  { pattern: /^(height|altitude)_cm$/, label: "Height", unit: "cm", span: 100 },
  { pattern: /^(height|altitude)_m$/, label: "Height", unit: "m", span: 1 },
  { pattern: /^temperature(_c)?$/, label: "Temperature", unit: "°C", span: 4 },
  { pattern: /^humidity$/, label: "Humidity", unit: "%", span: 10 },
];

/** @param {string} key */
export const kindOf = (key) => KINDS.find(({ pattern }) => pattern.test(key));

export class Gauge {
  /** @type {[number, number][]} */
  #points = [];
  #number = el("span");
  #line = svg("path");

  /** @param {Kind} kind */
  constructor(kind) {
    this.kind = kind;
    const plot = svg("svg", { viewBox: "0 0 100 24", preserveAspectRatio: "none", "aria-hidden": "true" }, this.#line);
    const value = el("dd", {}, this.#number, el("small", {}, kind.unit), plot);
    this.element = el("div", { className: "gauge" }, el("dt", {}, kind.label), value);
  }

  get time() {
    return this.#points.at(-1)?.[0] ?? 0;
  }

  /**
   * @param {number} time
   * @param {number} value
   */
  add(time, value) {
    if (time === this.time) return;
    this.#points = [...this.#points.filter(([then]) => time - then <= WINDOW_MS && then < time), [time, value]];
    this.#number.textContent = String(Math.round(value * 10) / 10);
    this.element.classList.toggle("low", this.kind.label === "Battery" && value <= 20);

    const values = this.#points.map(([, each]) => each);
    const [least, most] = [Math.min(...values), Math.max(...values)];
    const range = Math.max(most - least, this.kind.span);
    const width = Math.max(time - (this.#points[0]?.[0] ?? time), WINDOW_MS / 8);
    const steps = this.#points.map(([then, each], index) => {
      const [x, y] = [99 - ((time - then) / width) * 98, 12 - ((each - (least + most) / 2) / range) * 20];
      const isJoined = then - (this.#points[index - 1]?.[0] ?? -Infinity) < GAP_MS;
      return `${isJoined ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}h0`;
    });
    this.#line.setAttribute("d", steps.join(""));
  }
}
