// The map of the site, with its robots. A robot whose pose is not in a map's frame has a small plan of its own.

import { complaint } from "./api.js";
import { quickCall, slowCall } from "./calls.js";
import { ask, notify } from "./dialogs.js";
import { arrange, el, fill, find, note, option } from "./dom.js";
import { isOpen } from "./feed.js";
import { Plot } from "./plot.js";
import { Result } from "./result.js";
import { byName, plain } from "./text.js";
import { Track } from "./track.js";

/** @import { Marker } from "./plot.js" */
/** @import { Robots } from "./robots.js" */
/** @import { News, Place, Robot } from "./types.js" */

/**
 * One level of one map, in one frame.
 * @typedef {{server: Robot, frame: string, zones: string[], isOnly: boolean, plot: Plot}} Level
 * @typedef {{levels: Level[], drawn: string, robots: Record<string, {zones: string[]}>, problem: string}} Site
 */

const section = find("#map", HTMLElement);
const plots = find("#plots", HTMLElement);
const problems = find("#map-problems", HTMLElement);
const trips = find("#trips", HTMLElement);
const form = find("#go", HTMLFormElement);
const destination = find("#go select", HTMLSelectElement);
/** Changes of a map are gathered for this long before it is read again. */
const GATHER_MS = 500;

/** @type {(some: string[], all: string[]) => boolean} */
const isWithin = (some, all) => some.every((zone) => all.includes(zone));

/** @param {string} id */
function focusPlace(id) {
  const view = plots.querySelector(`[data-id="${CSS.escape(id)}"]`);
  if (view instanceof SVGElement) view.focus({ preventScroll: true });
}

export class LabMap {
  /** @type {Map<string, Site>} */
  #sites = new Map();
  /** @type {Map<string, Track>} */
  #tracks = new Map();
  /** @type {Map<string, Plot>} */
  #smallPlots = new Map();
  /** @type {Map<string, number>} */
  #reads = new Map();
  /** @type {Map<string, HTMLElement>} */
  #trips = new Map();
  #isCleared = false;
  #canSend = false;

  /** @param {Robots} robots */
  constructor(robots) {
    this.robots = robots;
    find("#reread", HTMLButtonElement).onclick = () => robots.all().forEach(({ name }) => this.#readSoon(name, 0));
    form.onsubmit = (event) => {
      event.preventDefault();
      const place = this.#levels.flatMap(({ plot }) => plot.places).find(({ id }) => id === destination.value);
      if (place) this.#send(place);
    };
  }

  /** @param {News} news */
  hear({ robots = {}, telemetry = {}, calls = [] }) {
    for (const [name, sample] of Object.entries(telemetry)) {
      this.#tracks
        .set(name, this.#tracks.get(name) ?? new Track())
        .get(name)
        ?.add(sample);
    }
    for (const name of Object.keys(robots)) this.#readSoon(name, 0);
    // The first robot that can be sent may be ready later than the map.
    const couldSend = this.#canSend;
    this.#canSend = this.robots.all().some((robot) => this.#mayGo(robot));
    if (this.#canSend !== couldSend) for (const name of this.#sites.keys()) this.#readSoon(name, 0);
    for (const call of calls) if (call.class === "action" && !isOpen(call)) this.#readSoon(call.robot, GATHER_MS);
    if (Object.keys({ ...robots, ...telemetry }).length > 0) this.draw();
  }

  clear() {
    this.#isCleared = section.hidden = true;
    for (const part of [plots, problems, trips, destination]) fill(part);
  }

  /**
   * The places of the one level that has this frame, if there is just one.
   * @param {string} frame
   */
  placesIn(frame) {
    const [only, other] = this.#levels.filter((level) => level.frame === frame);
    return only && !other ? only.plot.places : [];
  }

  /** @type {(robot: string, frame: string) => boolean} */
  isReckoned(robot, frame) {
    const track = this.#tracks.get(robot);
    return track?.frame === frame && track.isReckoned;
  }

  draw() {
    const robots = this.robots.all().sort((a, b) => byName(a.name, b.name));
    for (const known of [this.#sites, this.#tracks]) {
      for (const name of known.keys()) if (!this.robots.named(name)) known.delete(name);
    }
    /** @type {Map<Plot, Marker[]>} */
    const markers = new Map(this.#levels.map(({ plot }) => [plot, []]));
    const smallPlots = new Map();
    for (const robot of robots.filter(({ name }) => this.robots.isShown(name))) {
      const track = this.#tracks.get(robot.name);
      const marker = track?.marker(robot.name, robot.state === "ready");
      if (!track || !marker) continue;
      // Robots share a frame only if they match their poses against one map.
      const title = track.isReckoned ? `${robot.name}, in its frame "${track.frame}"` : `In the frame "${track.frame}"`;
      const level = this.#levelOf(robot, track.frame);
      const plot = level?.plot ?? smallPlots.get(title) ?? this.#smallPlots.get(title) ?? new Plot(title, []);
      if (!level) smallPlots.set(title, plot);
      markers.set(plot, [...(markers.get(plot) ?? []), marker]);
    }
    this.#smallPlots = smallPlots;
    const focused = plots.querySelector(":focus");
    markers.forEach((its, plot) => plot.draw(its));
    arrange(
      plots,
      [...markers.keys()].map(({ element }) => element),
    );
    if (focused instanceof SVGElement && focused !== document.activeElement) focusPlace(focused.dataset.id ?? "");
    section.hidden = markers.size === 0 && this.#sites.size === 0;
    form.hidden = !this.#canSend || this.#levels.length === 0;
  }

  get #levels() {
    return [...this.#sites.values()].flatMap(({ levels }) => levels);
  }

  /**
   * A pose says nothing of the level, so in a map with several, that comes from where the map has the robot.
   * @type {(robot: Robot, frame: string) => Level | undefined}
   */
  #levelOf({ name, host }, frame) {
    const fits = this.#levels.filter(({ server, ...level }) => {
      const zones = this.#sites.get(server.name)?.robots[name]?.zones ?? [];
      const isOnIt =
        level.isOnly || (zones.length > 0 && (isWithin(zones, level.zones) || isWithin(level.zones, zones)));
      return level.frame === frame && isOnIt && (server.host === null || server.host === host);
    });
    return fits[0];
  }

  /** @type {(name: string, delay: number) => void} */
  #readSoon(name, delay) {
    if (!this.robots.named(name)?.places_tool || this.#reads.has(name)) return;
    const read = () => {
      this.#reads.delete(name);
      const server = this.robots.named(name);
      if (server?.state === "ready" && !this.#isCleared) this.#read(server);
    };
    this.#reads.set(name, setTimeout(read, delay));
  }

  /** @param {Robot} server */
  async #read(server) {
    const answer = await quickCall(server.name, server.places_tool ?? "", '{"all":true}');
    if (this.#isCleared) return;
    const { places, robots, places_left_out: leftOut } = Object(answer.data);
    const isRead = answer.outcome === "ok" && Array.isArray(places);
    // A plan that is as before is kept, and with it its scale.
    const known = this.#sites.get(server.name) ?? { levels: [], drawn: "", robots: {} };
    const drawn = isRead ? JSON.stringify([places, this.#canSend]) : known.drawn;
    const levels = drawn === known.drawn ? known.levels : this.#levelsOf(server, places);
    const lack = leftOut
      ? `${leftOut} more places are not drawn.`
      : levels.length
        ? ""
        : "None of its places has a pose.";
    const problem = isRead ? lack : `Its places cannot be read. ${complaint(answer)}`;
    this.#sites.set(server.name, {
      levels,
      drawn,
      robots: robots ?? known.robots,
      problem: problem && `${server.name}: ${problem}`,
    });
    fill(problems, ...[...this.#sites.values()].map(({ problem }) => problem && note(problem)));
    const all = [...new Set(this.#levels.flatMap(({ plot }) => plot.places))].sort((a, b) => byName(a.name, b.name));
    const chosen = all.find(({ id }) => id === destination.value)?.id ?? "";
    fill(destination, option("", "Choose a place…"), ...all.map(({ id, name }) => option(id, name))).value = chosen;
    this.draw();
  }

  /** @type {(server: Robot, given: Place[]) => Level[]} */
  #levelsOf(server, given) {
    const places = given.map((place) => ({ ...place, bounds: place.bounds ?? undefined }));
    const kinds = [
      ...new Map(
        places.map(({ pose, zones }) => [`${pose.frame} ${zones.toSorted()}`, { frame: pose.frame, zones }]),
      ).values(),
    ];
    const levels = kinds.filter(
      (kind) => !kinds.some((it) => it !== kind && it.frame === kind.frame && isWithin(kind.zones, it.zones)),
    );
    return levels
      .sort((a, b) => byName(String(a.zones), String(b.zones)))
      .map(({ frame, zones }) => {
        const own = places.filter((place) => place.pose.frame === frame && isWithin(place.zones, zones));
        const title = [server.name, ...zones, frame !== "map" && `frame "${frame}"`].filter(Boolean).join(" · ");
        const isOnly = levels.filter((level) => level.frame === frame).length === 1;
        return {
          server,
          frame,
          zones,
          isOnly,
          plot: new Plot(title, own, this.#canSend ? (place) => this.#send(place) : undefined),
        };
      })
      .sort((a, b) => b.plot.places.length - a.plot.places.length);
  }

  /** @param {Robot} robot */
  #mayGo(robot) {
    return robot.navigates_in !== null && this.robots.you.tools.includes("fleet_go_to");
  }

  /** @param {Place} place */
  async #send(place) {
    const able = this.robots.all().filter((robot) => this.#mayGo(robot) && robot.navigates_in === place.pose.frame);
    const [first, second] = able.map(({ name }) => name).sort(byName);
    if (!first) return notify(`No robot of yours navigates in the frame of ${place.name}.`);
    const names = able.map(({ name }) => option(name)).sort((a, b) => byName(a.value, b.value));
    const choice = second ? el("select", { ariaLabel: "Robot" }, option("", "Choose a robot…"), ...names) : undefined;
    if (!(await ask(`Send ${choice ? "a robot" : first} to ${place.name}?`, "Send", { choice }))) return;
    const robot = choice?.value ?? first;
    if (!robot) return notify("No robot was chosen, so none was sent.");

    const result = new Result();
    const trip = el(
      "div",
      { className: "trip box" },
      el("strong", {}, plain(`${robot} to ${place.name}`)),
      result.element,
    );
    // A trip that is still open keeps its Cancel button.
    if (!this.#trips.get(robot)?.querySelector("button")) this.#trips.get(robot)?.remove();
    this.#trips.set(robot, trips.appendChild(trip));
    const given = JSON.stringify({ robot, place: place.id });
    await result.run(robot, (options) => slowCall("fleet", "fleet_go_to", given, options), true);
  }
}
