// What is said in a topic, and the box to say something.

import { now } from "./clock.js";
import { el, fill, find } from "./dom.js";
import { isLive } from "./link.js";
import { GATEWAY } from "./seat.js";
import { plain, shortened, textOf, when } from "./text.js";

/** @import { Seat } from "./seat.js" */
/** @import { Envelope } from "./types.js" */

const talk = find("#talk", HTMLElement);
const form = find("#say", HTMLFormElement);
const words = find("#say input", HTMLInputElement);
const problem = find("#say-problem", HTMLElement);
const KEPT = 200;
const MAX_TEXT = 4000;
/** A line that has not been heard back by now goes back into the box. */
const ECHO_MS = 3000;

export class Talk {
  /** @type {Map<string, HTMLElement>} */
  #lines = new Map();
  /**
   * What this page has said and not heard back, by its id.
   * @type {Map<string, {text: string, isGivenBack: boolean}>}
   */
  #unheard = new Map();

  /** @param {Seat} seat */
  constructor(seat) {
    this.seat = seat;
    form.onsubmit = (event) => {
      event.preventDefault();
      if (words.value.trim()) this.#say(words.value);
    };
  }

  clear() {
    this.giveBack();
    this.#lines = new Map();
    fill(talk);
    problem.textContent = "";
  }

  /** Returns whether what was said earlier could be read. */
  async readHistory() {
    const live = (this.#lines = new Map());
    /** @type {{history?: Envelope[]}} */
    const { history } = await this.seat
      .get(`history?limit=${KEPT}&talk=true`)
      .then((response) => response.json())
      .catch(() => ({}));
    if (this.#lines !== live) return true;
    history?.forEach((envelope) => this.#confirm(envelope));
    this.#lines = new Map([...(history ?? []).flatMap(lineOf).reverse(), ...live].slice(-KEPT));
    fill(talk, ...this.#lines.values()).scrollTop = talk.scrollHeight;
    return history !== undefined;
  }

  /** @param {Envelope} envelope */
  hear(envelope) {
    this.#confirm(envelope);
    const isAtEnd = talk.scrollHeight - talk.scrollTop - talk.clientHeight < 40;
    // Its own `ts` is by its sender's clock.
    for (const [key, line] of lineOf({ ...envelope, ts: new Date(now()).toISOString() })) {
      if (!this.#lines.has(key)) this.#lines.set(key, talk.appendChild(line));
    }
    for (const key of [...this.#lines.keys()].slice(0, -KEPT)) this.#lines.delete(key);
    while (talk.childElementCount > KEPT) talk.firstElementChild?.remove();
    if (isAtEnd) talk.scrollTop = talk.scrollHeight;
  }

  /** Puts what has not been heard back into the box again. */
  giveBack() {
    const lost = [...this.#unheard.values()].filter(({ isGivenBack }) => !isGivenBack);
    if (lost.length === 0) return;
    for (const line of lost) line.isGivenBack = true;
    words.value = [...lost.map(({ text }) => text), words.value].filter(Boolean).join(" ");
    problem.textContent = "Not sent: the fleet has not taken it so far. Your text is kept.";
  }

  /** @param {string} text */
  #say(text) {
    const id = isLive() && this.seat.say(text);
    problem.textContent = id ? "" : "Not sent: there is no connection to the topic. Your text is kept.";
    if (!id) return;
    this.#unheard.set(id, { text, isGivenBack: false });
    words.value = "";
    setTimeout(() => this.#unheard.has(id) && this.giveBack(), ECHO_MS);
    talk.scrollTop = talk.scrollHeight;
  }

  /** @param {Envelope} envelope */
  #confirm({ id, from }) {
    const line = from === this.seat.you ? this.#unheard.get(id) : undefined;
    if (line) this.#unheard.delete(id);
    if (!line?.isGivenBack) return;
    // It has got through after all.
    const isOtherKept = [...this.#unheard.values()].some(
      ({ text, isGivenBack }) => isGivenBack && words.value.includes(text),
    );
    if (!isOtherKept) problem.textContent = "";
    if (words.value.startsWith(line.text)) words.value = words.value.slice(line.text.length).trimStart();
  }
}

/** @param {boolean} mayChat */
export const offerChat = (mayChat) => (form.hidden = !mayChat);

export const clearWords = () => (words.value = "");

/**
 * Its line with a key, if it has one. The speaker's name is always the gateway's word.
 * @type {(envelope: Envelope) => [string, HTMLElement][]}
 */
function lineOf({ id, ts, from, to = [], payload: { method, params } }) {
  /** @type {(className: string, who: string, note: string, text: unknown) => [string, HTMLElement][]} */
  const line = (className, who, note, text) => {
    const said = plain(shortened(textOf(text), MAX_TEXT));
    const head = [el("strong", {}, plain(who)), " ", el("span", { className: "faint" }, plain(note))];
    const time = el("time", { className: "faint" }, when(ts));
    return [[`${from} ${id}`, el("div", { className }, time, ...head, said && el("p", { dir: "auto" }, said))]];
  };
  if (method === "notifications/chat/message")
    return line("chat", from, to.length ? `to ${to.join(", ")}` : "", params?.text);
  if (method !== "notifications/space/event" || from !== GATEWAY) return [];
  const { type, by, data } = params;
  if (type === "narration") return line("narration", by, "narrates", data.text);
  if (type === "entered" || type === "left") return line("event", data.participant.id, type, "");
  return line("event", by, type.replaceAll("_", " "), data);
}
