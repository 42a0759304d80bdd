// All the cards and panels, kept in line with the news.

import { Card } from "./card.js";
import { el, find } from "./dom.js";
import { showStops } from "./estop.js";
import { Panel } from "./panel.js";

/** @import { Link } from "./link.js" */
/** @import { News, Robot } from "./types.js" */

const grid = find("#cards", HTMLElement);
const summary = find("#summary", HTMLElement);
const filter = find("#filter", HTMLInputElement);
/** With more robots than this, the cards are smaller and can be filtered. */
const FEW = 9;

export class Robots {
  /** @type {Map<string, {card: Card, panel?: Panel}>} */
  #views = new Map();

  /**
   * @param {string[]} powers The fleet's own tools that this user has.
   * @param {Link} link
   */
  constructor(powers, link) {
    this.powers = powers;
    this.link = link;
    filter.oninput = () => this.#arrange();
  }

  /**
   * @param {News} news
   * @param {boolean} isWhole The first news of a connection names every robot.
   */
  hear({ robots = {}, telemetry = {}, photos = {}, log }, isWhole) {
    for (const name of this.#views.keys()) {
      if (robots[name] === null || (isWhole && !Object.hasOwn(robots, name))) this.#remove(name);
    }
    for (const robot of Object.values(robots)) if (robot) this.#update(robot);
    for (const [name, sample] of Object.entries(telemetry)) this.#views.get(name)?.card.addSample(sample);
    for (const [name, photo] of Object.entries(photos)) this.#views.get(name)?.card.setPhoto(photo);
    if (log) this.#views.get(log.robot)?.panel?.showLog(log.lines);
    if (isWhole || Object.keys(robots).length > 0) this.#arrange();
    showStops(this.#all(), this.powers.includes("fleet_resume"));
  }

  showAges() {
    for (const { card } of this.#views.values()) card.showAges();
  }

  clear() {
    for (const name of this.#views.keys()) this.#remove(name);
    showStops([], false);
  }

  #all() {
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
    const open = () => (view.panel ??= new Panel(view.card.robot, this.powers, this.link)).open(view.card.robot);
    /** @type {{card: Card, panel?: Panel}} */
    const view = this.#views.get(robot.name) ?? { card: new Card(robot, open) };
    this.#views.set(robot.name, view);
    view.card.update(robot, this.powers);
    view.panel?.update(robot);
  }

  /** By name alone, so that no stop button moves away from under a thumb. */
  #arrange() {
    const cards = [...this.#views.values()].map(({ card }) => card);
    const { compare } = new Intl.Collator(undefined, { numeric: true });
    if (cards.length === 0) {
      grid.replaceChildren(el("p", { className: "faint" }, "There is no robot that you may see."));
    } else if (cards.some(({ element }) => !element.isConnected)) {
      grid.replaceChildren(...cards.sort((a, b) => compare(a.robot.name, b.robot.name)).map(({ element }) => element));
    }
    filter.hidden = !grid.classList.toggle("dense", cards.length > FEW);
    const wanted = filter.hidden ? "" : filter.value.trim().toLowerCase();
    for (const { element, robot } of cards)
      element.hidden = !`${robot.name} ${robot.state}`.toLowerCase().includes(wanted);
    const states = cards.map(({ robot }) => robot.state);
    summary.textContent = [...new Set(states)]
      .map((state) => `${states.filter((each) => each === state).length} ${state}`)
      .join(" · ");
  }
}
