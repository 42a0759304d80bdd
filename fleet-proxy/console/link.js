// The connection to /fleet/watch. It counts as lost as soon as its messages stop, or arrive late.

import { route, token } from "./api.js";
import { now, setClock } from "./clock.js";

/** @import { News, StopAnswer } from "./types.js" */

/** The fleet speaks at least once a second. */
const PATIENCE_MS = 3000;
/** A slow link may take long over its first message. */
const GIVE_UP_MS = 8000;
const RETRY_MS = 1000;

/** @type {Link | null} */
let current = null;

export const isLive = () => current?.isLive ?? false;

/** Tells the proxy that the page is connected to from any other. */
export const currentRun = () => current?.run;

/**
 * Returns whether there was a live connection to send it on.
 * @param {object} message
 */
export const sendIfLive = (message) => Boolean(isLive() && current?.send(message));

/**
 * Those who wait for the answer to a stop, by its id.
 * @type {Map<string, (answer: StopAnswer | null | "lost") => void>}
 */
const stops = new Map();
let lastStop = 0;

/**
 * Gives `null` if the fleet does not take the call for a stop, and so has not run it.
 * @type {(robot: string, tool: string, given: unknown) => Promise<StopAnswer | null | "lost">}
 */
export async function stopOverSocket(robot, tool, given) {
  const id = (lastStop += 1);
  if (!sendIfLive({ stop: { id, robot, tool, arguments: given } })) return "lost";
  return new Promise((resolve) => stops.set(String(id), resolve)).finally(() => stops.delete(String(id)));
}

export class Link {
  /** @type {WebSocket | null} */
  #socket = null;
  #openedAt = 0;
  #isFirst = true;
  #isWanted = false;
  /** By `performance.now`, which setting the clock does not change. */
  #liveAt = 0;
  /** @type {string | null} */
  #log = null;
  /** By the fleet's clock; zero before the first message. */
  heardAt = 0;
  run = "";

  /** @param {{onNews: (news: News, isFirst: boolean) => void, onRefused: () => void, onChange: () => void}} listener */
  constructor(listener) {
    this.listener = listener;
    current = this;
    setInterval(() => this.#check(), RETRY_MS / 2);
    // A hidden tab's timers hardly run.
    document.addEventListener("visibilitychange", () => this.#check());
  }

  get isLive() {
    return this.#socket !== null && !this.#isFirst && now() - this.heardAt < PATIENCE_MS;
  }

  open() {
    this.close();
    const url = route("fleet/watch");
    url.protocol = url.protocol.replace("http", "ws");
    const socket = new WebSocket(url);
    [this.#socket, this.#openedAt, this.#isFirst, this.#isWanted] = [socket, Date.now(), true, true];
    socket.onopen = () => socket.send(JSON.stringify({ token: token(), log: this.#log }));
    socket.onmessage = ({ data }) => this.#hear(JSON.parse(data));
    socket.onclose = () => {
      this.#socket = null;
      this.#check();
    };
  }

  close() {
    if (this.#socket) Object.assign(this.#socket, { onmessage: null, onclose: null }).close();
    [this.#socket, this.#isWanted] = [null, false];
    stops.forEach((resolve) => resolve("lost"));
  }

  /** @param {string | null} robot */
  followLog(robot) {
    this.#log = robot;
    this.send({ log: robot });
  }

  /** @param {object} message */
  send(message) {
    const isOpen = this.#socket?.readyState === WebSocket.OPEN;
    if (isOpen) this.#socket?.send(JSON.stringify(message));
    return isOpen;
  }

  /** @param {News} news */
  #hear(news) {
    if (news.error) {
      this.close();
      return this.listener.onRefused();
    }
    const [isFirst, wasLive] = [this.#isFirst, this.isLive];
    setClock(news.now, isFirst);
    for (const [id, answer] of Object.entries(news.stops ?? {})) stops.get(id)?.(answer);
    [this.heardAt, this.#isFirst, this.run] = [news.now, false, news.run ?? this.run];
    if (this.isLive) this.#liveAt = performance.now();
    this.listener.onNews(news, isFirst);
    if (!wasLive) this.listener.onChange();
  }

  #check() {
    if (this.isLive) this.#liveAt = performance.now();
    else stops.forEach((resolve) => resolve("lost"));
    const age = Math.abs(Date.now() - this.#openedAt);
    // Once this clock has been put forward, every message looks late, until a new connection compares the clocks.
    const silence = Math.max(now() - this.heardAt, PATIENCE_MS + performance.now() - this.#liveAt);
    const isStuck = (this.#isFirst ? age : silence) > GIVE_UP_MS;
    if (this.#isWanted && (this.#socket ? isStuck : age >= RETRY_MS)) this.open();
    this.listener.onChange();
  }
}
