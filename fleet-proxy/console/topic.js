// The topic panel: who is present, what was said, and the peers' tools.

import { getTopics } from "./api.js";
import { button, el, fill, find, pill, plain, textOf, timeOfDay } from "./dom.js";
import { GATEWAY, Seat } from "./seat.js";
import { toolView } from "./tool.js";

/** @import { Envelope } from "./types.js" */

const section = find("#topic", HTMLElement);
const name = find("#topic-name", HTMLInputElement);
const toggle = find("#join button", HTMLButtonElement);
const status = find("#seat", HTMLElement);
const problem = find("#topic-problem", HTMLElement);
const room = find("#room", HTMLElement);
const peers = find("#peers", HTMLElement);
const tools = find("#peer-tools", HTMLElement);
const talk = find("#talk", HTMLElement);
const words = find("#say input", HTMLInputElement);
const KEPT = 200;
const MAX_TEXT = 4000;
/** The history also holds our own calls, so what was said may lie some pages back. */
const MAX_PAGES = 5;

/** @type {Seat | null} */
let seat = null;
/** @type {Map<string, HTMLElement>} */
let lines = new Map();
/**
 * Kept, so that a call which is running can be found again.
 * @type {Map<string, {listed: string, views: HTMLElement[]}>}
 */
const toolLists = new Map();
let chosen = "";
/** What we said, until it is heard back. */
let unheard = "";

/** Leaves nothing for the next user. */
export function resetTopic() {
  leave();
  name.value = words.value = "";
  fill(find("#topics", HTMLElement));
}

export const checkTopic = () => seat?.check();

export function showSeat() {
  const isLive = document.body.dataset.link === "live";
  const state = seat?.state === "joined" && !isLive ? "offline" : (seat?.state ?? "");
  if (section.dataset.state === state) return;
  section.dataset.state = state;
  fill(status, state && pill(state, state === "joined" ? "good" : state === "joining" ? "warn" : "bad"));
  name.readOnly = seat !== null && state !== "not joined";
  toggle.textContent = name.readOnly ? "Leave" : "Join";
}

function leave() {
  seat?.leave();
  [seat, lines, chosen, unheard, problem.textContent, room.hidden] = [null, new Map(), "", "", "", true];
  toolLists.clear();
  for (const part of [talk, peers, tools]) fill(part);
  showSeat();
}

/** @param {string} text */
function onRefusal(text) {
  problem.textContent = plain(text);
  words.value ||= unheard;
}

function onChange() {
  const focused = peers.querySelector(":focus")?.getAttribute("name");
  const present = [...(seat?.peers.values() ?? [])].sort((a, b) => a.id.localeCompare(b.id, [], { numeric: true }));
  const chips = (seat?.state === "joined" ? [...present, { id: GATEWAY, kind: "" }] : []).map(({ id, kind }) => {
    const chip = button(id === GATEWAY ? "gateway" : plain(id), () => choose(id));
    chip.append(" ", el("span", { className: "faint" }, plain(kind)));
    return Object.assign(chip, { name: id, title: "Its tools", ariaPressed: String(id === chosen) });
  });
  fill(
    peers,
    ...chips,
    seat?.state === "reconnecting" && el("p", { className: "problem" }, "No connection to the topic."),
  );
  chips.find((chip) => chip.name === focused)?.focus({ preventScroll: true });
  tools.hidden = !chosen;
  showSeat();
}

/** @param {string} peer */
async function choose(peer) {
  const asked = seat;
  chosen = chosen === peer ? "" : peer;
  onChange();
  if (!asked || !chosen) return;
  const note = (/** @type {string} */ text, className = "faint") => el("p", { className }, plain(text));
  fill(tools, ...(toolLists.get(peer)?.views ?? [note("Asking for its tools…")]));
  try {
    const found = await asked.toolsOf(peer);
    const listed = JSON.stringify(found);
    if (asked !== seat || chosen !== peer || listed === toolLists.get(peer)?.listed) return;
    const views = found.length ? found.map((tool) => toolView(peer, tool, asked.call)) : [note("It offers no tool.")];
    toolLists.set(peer, { listed, views });
    fill(tools, ...views);
  } catch (error) {
    if (asked !== seat || chosen !== peer) return;
    const why = note(`Its tools cannot be listed. ${error instanceof Error ? error.message : ""}`, "problem");
    fill(tools, why, ...(toolLists.get(peer)?.views ?? []));
  }
}

async function onWelcome() {
  const [asked, live] = [seat, (lines = new Map())];
  if (!asked) return;
  if (name.value !== asked.topic) fill(talk);
  [name.value, problem.textContent, room.hidden] = [asked.topic, "", false];
  /** @type {[string, HTMLElement][]} */
  const earlier = [];
  try {
    for (let page = 0, before = ""; page < MAX_PAGES && earlier.length < KEPT; page += 1) {
      /** @type {{history: Envelope[]}} */
      const { history } = await (await asked.get(`history?limit=${KEPT}${before}`)).json();
      if (history.length === 0) break;
      earlier.push(...history.flatMap(lineOf));
      before = `&before=${encodeURIComponent(history.at(-1)?.id ?? "")}`;
    }
  } catch {
    if (lines === live) problem.textContent = "What was said earlier cannot be read.";
  }
  if (lines !== live) return;
  lines = new Map([...earlier.reverse(), ...live].slice(-KEPT));
  fill(talk, ...lines.values()).scrollTop = talk.scrollHeight;
}

/** @param {Envelope} envelope */
function onNotification(envelope) {
  if (envelope.from === seat?.you) unheard = "";
  const isAtEnd = talk.scrollHeight - talk.scrollTop - talk.clientHeight < 40;
  for (const [key, line] of lineOf(envelope).filter(([key]) => !lines.has(key))) {
    lines.set(key, line);
    talk.append(line);
  }
  for (const key of [...lines.keys()].slice(0, -KEPT)) lines.delete(key);
  while (talk.childElementCount > KEPT) talk.firstElementChild?.remove();
  if (isAtEnd) talk.scrollTop = talk.scrollHeight;
}

/**
 * Its line with a key, if it has one. The speaker's name is always the gateway's word.
 * @type {(envelope: Envelope) => [string, HTMLElement][]}
 */
function lineOf({ id, ts, from, to = [], payload: { method, params } }) {
  /** @type {(className: string, who: string, note: string, text: unknown) => [string, HTMLElement][]} */
  const line = (className, who, note, text) => {
    const whole = textOf(text);
    const said = el("p", {}, plain(whole.length > MAX_TEXT ? `${whole.slice(0, MAX_TEXT)}…` : whole));
    const head = [el("strong", {}, plain(who)), " ", el("span", { className: "faint" }, plain(note))];
    const time = el("time", { className: "faint" }, timeOfDay(ts));
    return [[`${from} ${id}`, el("div", { className }, time, ...head, whole && said)]];
  };
  if (method === "notifications/chat/message")
    return line("chat", from, to.length ? `to ${to.join(", ")}` : "", params?.text);
  if (method !== "notifications/space/event" || from !== GATEWAY) return [];
  const { type, by, data } = params;
  if (type === "narration") return line("narration", by, "narrates", data.text);
  if (type === "entered" || type === "left") return line("event", data.participant.id, type, "");
  return line("event", by, type.replaceAll("_", " "), data);
}

name.onfocus = async () => {
  const { topics = [] } = await getTopics("")
    .then((response) => response.json())
    .catch(() => ({}));
  const names = new Set(["fleet", ...topics]);
  if (document.activeElement === name)
    fill(find("#topics", HTMLElement), ...[...names].map((value) => el("option", { value })));
};

// Enter in the name joins, but only the button leaves.
name.onkeydown = (event) => {
  if (event.key === "Enter" && name.readOnly) event.preventDefault();
};

find("#join", HTMLFormElement).onsubmit = (event) => {
  event.preventDefault();
  const wasIn = name.readOnly;
  leave();
  if (wasIn) return;
  name.value = name.value.trim() || "fleet";
  seat = new Seat(name.value, { onWelcome, onChange, onNotification, onRefusal });
  seat.join();
  showSeat();
};

find("#say", HTMLFormElement).onsubmit = (event) => {
  event.preventDefault();
  if (!words.value.trim()) return;
  if (seat?.say(words.value)) [unheard, words.value, problem.textContent] = [words.value, "", ""];
  else problem.textContent = "Not sent: there is no connection to the topic.";
  talk.scrollTop = talk.scrollHeight;
};
