// All the cards and panels, kept in line with the news.

import { Card } from "./card.js";
import { arrange, find } from "./dom.js";
import { showStops } from "./estop.js";
import { Panel } from "./panel.js";
import { byName, plain } from "./text.js";

/** @import { Link } from "./link.js" */
/** @import { News, Robot, You } from "./types.js" */

const grid = find("#cards", HTMLElement);
const summary = find("#summary", HTMLElement);
const filter = find("#filter", HTMLInputElement);
const nothing = find("#no-robots", HTMLElement);
/** With more robots than this, the cards are smaller and can be filtered. */
const FEW = 9;

export class Robots {
  /** @type {Map<string, {card: Card, panel?: Panel}>} */
  #views = new Map();

  /**
   * @param {You} you
   * @param {Link} link
   */
  constructor(you, link) {
    this.you = you;
    this.link = link;
    filter.oninput = () => this.#arrange();
  }

  /**
   * @param {News} news
   * @param {boolean} isWhole The first news of a connection names every robot.
   */
  hear({ robots = {}, devices = {}, telemetry = {}, photos = {}, log }, isWhole) {
    for (const name of this.#views.keys()) {
      if (robots[name] === null || (isWhole && !Object.hasOwn(robots, name))) this.#remove(name);
    }
    for (const robot of Object.values(robots)) if (robot) this.#update(robot);
    for (const [name, device] of Object.entries(devices)) {
      const card = this.#views.get(name)?.card;
      if (card) Object.assign(card, { device }).showAges();
    }
    for (const [name, sample] of Object.entries(telemetry)) this.#views.get(name)?.card.addSample(sample);
    for (const [name, photo] of Object.entries(photos)) this.#views.get(name)?.card.setPhoto(photo);
    if (log) this.#views.get(log.robot)?.panel?.showLog(log.lines);
    if (isWhole || Object.keys({ ...robots, ...devices }).length > 0) this.#arrange();
    showStops(this.all(), this.you.tools.includes("fleet_resume"));
  }

  showAges() {
    for (const { card } of this.#views.values()) card.showAges();
  }

  clear() {
    for (const name of this.#views.keys()) this.#remove(name);
    showStops([], false);
    filter.value = "";
  }

  /** @param {string} name */
  named(name) {
    return this.#views.get(name)?.card.robot;
  }

  /**
   * Whether the filter lets the robot through.
   * @param {string} name
   */
  isShown(name) {
    return this.#views.get(name)?.card.element.hidden === false;
  }

  all() {
    return [...this.#views.values()].map(({ card }) => card.robot);
  }

  /** @param {string} name */
  #remove(name) {
    const view = this.#views.get(name);
    view?.card.element.remove();
    view?.panel?.close();
    this.#views.delete(name);
  }

  /** @param {Robot} robot */
  #update(robot) {
    const open = () => (view.panel ??= new Panel(view.card.robot, this.you.tools, this.link)).open(view.card.robot);
    /** @type {{card: Card, panel?: Panel}} */
    const view = this.#views.get(robot.name) ?? { card: new Card(robot, this.you, open) };
    this.#views.set(robot.name, view);
    view.card.update(robot);
    view.panel?.update(robot);
  }

  /** By name alone, so that no stop button moves away from under a thumb. */
  #arrange() {
    const cards = [...this.#views.values()].map(({ card }) => card).sort((a, b) => byName(a.robot.name, b.robot.name));
    arrange(
      grid,
      cards.map(({ element }) => element),
    );
    filter.hidden = !grid.classList.toggle("dense", cards.length > FEW);
    const wanted = filter.hidden ? "" : filter.value.trim().toLowerCase();
    for (const { element, robot } of cards) {
      element.hidden = ![robot.name, robot.host].some((name) => name?.toLowerCase().includes(wanted));
    }
    const why =
      cards.length > 0 ? `No robot or host has "${wanted}" in its name.` : "There is no robot that you may see.";
    nothing.textContent = cards.every(({ element }) => element.hidden) ? plain(why) : "";
    const states = cards.map(({ robot, device }) =>
      robot.estop ? "held" : robot.state === "ready" && device.device === "offline" ? "offline" : robot.state,
    );
    summary.textContent = [...new Set(states)]
      .map((state) => `${states.filter((each) => each === state).length} ${state}`)
      .join(" · ");
  }
}
