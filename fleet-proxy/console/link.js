// The connection to /fleet/watch. It counts as lost as soon as its messages stop, or arrive late.

import { route, token } from "./api.js";

/** @import { News } from "./types.js" */

/** The fleet speaks at least once a second. */
const PATIENCE_MS = 3000;
/** A slow link may take long over its first message. */
const GIVE_UP_MS = 8000;
const RETRY_MS = 1000;

/** This clock less the fleet's, by the message that came fastest. */
let skew = 0;

/** The fleet's clock, in Unix milliseconds. */
export const now = () => Date.now() - skew;

/** @type {Link | null} */
let current = null;

/**
 * Returns whether there was a live connection to send it on.
 * @param {object} wish
 */
export const sendIfLive = (wish) => Boolean(current?.isLive && current.send(wish));

export class Link {
  /** @type {WebSocket | null} */
  #socket = null;
  #openedAt = 0;
  #isFirst = true;
  #isWanted = false;
  /** @type {string | null} */
  #log = null;
  /** By the fleet's clock; zero before the first message. */
  heardAt = 0;

  /** @param {{onNews: (news: News, isFirst: boolean) => void, onRefused: () => void, onChange: () => void}} listener */
  constructor(listener) {
    this.listener = listener;
    current = this;
    setInterval(() => this.#check(), RETRY_MS / 2);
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
      this.listener.onChange();
    };
  }

  close() {
    if (this.#socket) Object.assign(this.#socket, { onmessage: null, onclose: null }).close();
    [this.#socket, this.#isWanted] = [null, false];
  }

  /** @param {string | null} robot */
  followLog(robot) {
    this.#log = robot;
    this.send({ log: robot });
  }

  /** @param {object} wish */
  send(wish) {
    const isOpen = this.#socket?.readyState === WebSocket.OPEN;
    if (isOpen) this.#socket?.send(JSON.stringify(wish));
    return isOpen;
  }

  /** @param {News} news */
  #hear(news) {
    if (news.error) {
      this.close();
      return this.listener.onRefused();
    }
    const [isFirst, wasLive] = [this.#isFirst, this.isLive];
    skew = Math.min(isFirst ? Infinity : skew, Date.now() - news.now);
    [this.heardAt, this.#isFirst] = [news.now, false];
    this.listener.onNews(news, isFirst);
    if (!wasLive) this.listener.onChange();
  }

  #check() {
    const age = Date.now() - this.#openedAt;
    const isStuck = this.#isFirst ? age > GIVE_UP_MS : now() - this.heardAt > GIVE_UP_MS;
    if (this.#isWanted && (this.#socket ? isStuck : age >= RETRY_MS)) this.open();
    this.listener.onChange();
  }
}
