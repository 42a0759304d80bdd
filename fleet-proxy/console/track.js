// Where one robot is, and where it has been since the page was opened.

import { STALE_MS, timeOf } from "./card.js";
import { now } from "./clock.js";
import { ago, textOf } from "./text.js";

/** @import { Marker, Point } from "./plot.js" */
/** @import { Sample } from "./types.js" */

const MAX_TRAIL = 300;
/** In metres. A shorter step adds nothing to a trail, and a longer one from rest is a new origin and not a move. */
const [LEAST_STEP, JUMP] = [0.05, 0.5];
const OLD_MS = 60_000;
/** In metres. A pose that is further out would leave nothing else to see. */
const MAX_COORDINATE = 1e7;

export class Track {
  /** @type {(Point & {yaw?: number}) | null} */
  #at = null;
  /** @type {(Point | null)[]} */
  #trail = [];
  #time = 0;
  #wasStill = false;
  #isCurrent = false;
  frame = "";
  isReckoned = true;

  /** @param {Sample} sample */
  add(sample) {
    const { frame, x_m: x, y_m: y, yaw_deg: yaw, source } = Object(sample.state.pose);
    const isSound = (/** @type {unknown} */ value) => typeof value === "number" && Math.abs(value) < MAX_COORDINATE;
    const wasCurrent = this.#isCurrent;
    this.#isCurrent = isSound(x) && isSound(y) && sample.state.online !== false;
    if (!this.#isCurrent) return;
    const last = this.#trail.at(-1);
    const step = last ? Math.hypot(x - last.x, y - last.y) : Infinity;
    const isBreak = !wasCurrent || timeOf(sample) - this.#time > STALE_MS || (this.#wasStill && step > JUMP);
    if (textOf(frame) !== this.frame) this.#trail = [];
    if (step >= LEAST_STEP) this.#trail = [...this.#trail, ...(isBreak ? [null] : []), { x, y }].slice(-MAX_TRAIL);
    this.#at = { x, y, yaw: isSound(yaw) ? yaw : undefined };
    [this.frame, this.isReckoned] = [textOf(frame), source !== "localised"];
    [this.#time, this.#wasStill] = [timeOf(sample), sample.state.moving === false];
  }

  /** @type {(name: string, isReady: boolean) => Marker | null} */
  marker(name, isReady) {
    const age = now() - this.#time;
    const isStale = age > STALE_MS || !this.#isCurrent || !isReady;
    const note = [this.isReckoned && "reckoned", isStale && ago(this.#time)].filter(Boolean).join(", ");
    const className = [this.isReckoned && "reckoned", isStale && "stale", age > OLD_MS && "old"]
      .filter(Boolean)
      .join(" ");
    return this.#at && { ...this.#at, name, trail: this.#trail, note, className };
  }
}
