// The missions that are running, with their progress, and those that have ended.

import { order, quickCall, sendStop } from "./calls.js";
import { arrange, button, el, fill, find, note, outcomePill } from "./dom.js";
import { isOpen } from "./feed.js";
import { review } from "./review.js";
import { plain, when } from "./text.js";

/** @import { LabMap } from "./map.js" */
/** @import { Call, Mission, News } from "./types.js" */

const list = find("#mission-list", HTMLElement);
const earlier = find("#earlier", HTMLButtonElement);
const KEPT = 100;
const LINE_PATIENCE_MS = 500;

class Row {
  #heading = el("div", { className: "heading" });
  #about = note("");
  #bar = el("progress");
  #steps = el("span", { className: "faint" });
  #cancel = button("Cancel", () => this.#askToEnd());
  /** @type {Partial<Mission>} */
  mission = {};

  /**
   * @param {string} id
   * @param {LabMap} map
   */
  constructor(id, map) {
    this.id = id;
    const open = button("Review", () => review(id, map));
    for (const each of [open, this.#cancel]) each.ariaLabel = `${each.textContent} mission ${id}`;
    this.#bar.ariaLabel = `Progress of mission ${id}`;
    const footer = el("div", { className: "heading" }, this.#steps, open, this.#cancel);
    this.element = el("li", { className: "mission box" }, this.#heading, this.#about, this.#bar, footer);
  }

  /** @param {Partial<Mission>} change */
  update(change) {
    const { name, caller, state, outcome, detail, started, ...steps } = Object.assign(this.mission, change);
    const { steps_ok: done = 0, step_count: count = 0, running = {} } = steps;
    const hasEnded = state === "ended";
    fill(
      this.#heading,
      el("strong", {}, plain(name || this.id)),
      outcomePill((hasEnded ? outcome : state) ?? "unknown"),
    );
    const about = [name && this.id, caller, started && when(started), hasEnded && detail];
    this.#about.textContent = plain(about.filter(Boolean).join(" · "));
    Object.assign(this.#bar, { max: count || 1, value: done, hidden: hasEnded });
    const current = Object.entries(running).map(([number, title]) => `step ${number}: ${title}`);
    this.#steps.textContent = this.#steps.title = hasEnded
      ? ""
      : plain([`${done} of ${count} steps done`, ...current.slice(0, 4)].join(" · "));
    // A second cancel would cut its finally short.
    Object.assign(this.#cancel, { hidden: hasEnded, disabled: state === "ending" });
  }

  /** For an admin of only some robots, who is not sent the lines of others' missions. */
  async askHowItEnded() {
    const { outcome, data } = await quickCall("fleet", "fleet_get_mission", JSON.stringify({ id: this.id }));
    if (outcome === "ok" && Object(data).state === "ended") this.update(Object(data));
  }

  async #askToEnd() {
    this.#cancel.disabled = true;
    const { outcome } = await order("fleet_cancel_mission", { id: this.id, hurry: false }, sendStop);
    this.#cancel.disabled = outcome === "ok";
  }
}

export class Missions {
  /** @type {Map<string, Row>} */
  #rows = new Map();

  /** @param {LabMap} map */
  constructor(map) {
    this.map = map;
    earlier.onclick = async () => {
      const { outcome, data } = await order("fleet_get_mission", {});
      /** @type {Mission[]} */
      const missions = Object(data).missions ?? [];
      for (const mission of missions.filter(({ state }) => state === "ended")) this.#row(mission.id).update(mission);
      this.#show();
      if (outcome === "ok" && this.#rows.size === 0)
        fill(list, el("li", {}, note("There is no mission that you may see.")));
    };
  }

  /** @param {News} news */
  hear({ missions, calls = [], history = [] }) {
    for (const mission of missions ?? []) this.#row(mission.id).update(mission);
    for (const row of missions ? this.#rows.values() : []) {
      const hasGone = row.mission.running && !missions?.some(({ id }) => id === row.id);
      // Its line in the audit then tells how it has ended.
      if (hasGone) row.update({ state: "ended", running: undefined });
      if (hasGone) setTimeout(() => row.mission.outcome ?? row.askHowItEnded(), LINE_PATIENCE_MS);
    }
    const lines = [...calls, ...history].filter(
      ({ robot, tool, step }) => robot === "fleet" && tool === "mission" && step === 0,
    );
    for (const line of lines) this.#hearLine(line);
    if (missions || lines.length > 0) this.#show();
  }

  clear() {
    this.#rows.clear();
    this.#show();
  }

  /** @param {Call} line */
  #hearLine(line) {
    const id = line.mission ?? "";
    const started = new Date(Date.parse(line.time) - (line.duration_ms ?? 0)).toISOString();
    if (isOpen(line)) return this.#rows.get(id)?.update({ started: this.#rows.get(id)?.mission.started ?? started });
    const [, outcome = line.outcome, detail = line.detail] =
      line.detail?.match(/^(failed|cancelled|unknown): (.*)/s) ?? [];
    this.#row(id).update({ state: "ended", running: undefined, caller: line.caller, outcome, detail, started });
  }

  /** @param {string} id */
  #row(id) {
    const row = this.#rows.get(id) ?? new Row(id, this.map);
    this.#rows.set(id, row);
    return row;
  }

  /** In the order of their starts, so that no Cancel button moves when another mission ends. */
  #show() {
    const start = (/** @type {Row} */ { mission }) => mission.started ?? "now";
    const rows = [...this.#rows.values()].sort((a, b) => start(b).localeCompare(start(a)));
    for (const { id, mission } of rows.slice(KEPT)) if (mission.state === "ended") this.#rows.delete(id);
    arrange(
      list,
      rows.filter(({ id }) => this.#rows.has(id)).map(({ element }) => element),
    );
  }
}
