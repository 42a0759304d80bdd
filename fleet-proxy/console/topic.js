// The topic panel: joining, who is present, and the peers' tools.

import { getTopics } from "./api.js";
import { arrange, button, el, fill, find, note, pill } from "./dom.js";
import { GATEWAY, Seat } from "./seat.js";
import { Talk, clearWords, offerChat } from "./talk.js";
import { byName, plain } from "./text.js";
import { ToolList } from "./tool.js";

/** @import { Envelope, Robot } from "./types.js" */

const section = find("#topic", HTMLElement);
const name = find("#topic-name", HTMLInputElement);
const toggle = find("#join button", HTMLButtonElement);
const status = find("#seat", HTMLElement);
const problem = find("#topic-problem", HTMLElement);
const room = find("#room", HTMLElement);
const peers = find("#peers", HTMLElement);
const tools = find("#peer-tools", HTMLElement);

/** @type {Seat | null} */
let seat = null;
/** @type {Talk | null} */
let talk = null;
/**
 * Kept, so that a call which is running can be found again.
 * @type {Map<string, ToolList>}
 */
const toolLists = new Map();
let chosen = "";
let mayCallAgents = true;
/** @type {(name: string) => Robot | undefined} */
let robotNamed = () => undefined;

/**
 * Leaves nothing for the next user.
 * @param {typeof robotNamed} findRobot
 */
export function resetTopic(findRobot) {
  leave();
  clearWords();
  [name.value, robotNamed] = ["", findRobot];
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
  talk?.clear();
  [seat, talk, chosen, problem.textContent, room.hidden] = [null, null, "", "", true];
  toolLists.clear();
  for (const part of [peers, tools]) fill(part);
  showSeat();
}

/** @param {string} text */
function onRefusal(text) {
  problem.textContent = plain(text);
  talk?.giveBack();
}

function onChange() {
  const focused = peers.querySelector(":focus")?.getAttribute("name");
  const present = [...(seat?.peers.values() ?? [])].sort((a, b) => byName(a.id, b.id));
  const chips = (seat?.state === "joined" ? [...present, { id: GATEWAY, kind: "" }] : []).map(({ id, kind }) => {
    const chip = button(id === GATEWAY ? "gateway" : plain(id), () => choose(id));
    chip.append(" ", el("span", { className: "faint" }, plain(kind)));
    const disabled = !mayCallAgents && id !== GATEWAY && kind !== "robot";
    return Object.assign(chip, { name: id, disabled, title: "Its tools", ariaPressed: String(id === chosen) });
  });
  fill(
    peers,
    ...chips,
    seat?.state === "reconnecting" && el("p", { className: "problem" }, "No connection to the topic."),
  );
  chips.find((chip) => chip.name === focused)?.focus({ preventScroll: true });
  tools.hidden = !chosen;
  if (seat?.state !== "joined") talk?.giveBack();
  showSeat();
}

/** @param {string} peer */
function choose(peer) {
  chosen = chosen === peer ? "" : peer;
  onChange();
  if (!chosen) return;
  fill(tools, toolLists.get(peer)?.element ?? note("Asking for its tools…"));
  listTools(peer);
}

/** @param {Record<string, Robot | null>} robots The entries that have come again, since their tools may have changed. */
export function refreshTools(robots) {
  if (Object.hasOwn(robots, chosen) && robots[chosen]?.state === "ready") listTools(chosen);
}

/** @param {string} peer */
async function listTools(peer) {
  const asked = seat;
  if (!asked) return;
  try {
    const found = await asked.toolsOf(peer);
    if (asked !== seat || chosen !== peer) return;
    const list = toolLists.get(peer) ?? new ToolList(peer, asked.call);
    toolLists.set(peer, list);
    list.show(found, asked.peers.get(peer)?.kind === "robot" ? robotNamed(peer) : undefined);
    arrange(tools, [list.element]);
  } catch (error) {
    if (asked !== seat || chosen !== peer) return;
    const why = note(`Its tools cannot be listed. ${error instanceof Error ? error.message : ""}`, "problem");
    fill(tools, why, toolLists.get(peer)?.element);
  }
}

async function onWelcome() {
  const asked = seat;
  if (!asked) return;
  if (name.value !== asked.topic) talk?.clear();
  [name.value, problem.textContent, room.hidden] = [asked.topic, "", false];
  offerWhatIsAllowed();
  if (!(await talk?.readHistory()) && asked === seat) problem.textContent = "What was said earlier cannot be read.";
}

async function offerWhatIsAllowed() {
  const asked = seat;
  const permissions = await asked?.permissions();
  if (asked !== seat) return;
  offerChat(permissions?.includes("chat") ?? true);
  mayCallAgents = permissions?.includes("call_peers") ?? true;
  onChange();
}

/** @param {Envelope} envelope */
function onNotification(envelope) {
  talk?.hear(envelope);
  if (envelope.from === GATEWAY && envelope.payload.params?.type === "role_changed") offerWhatIsAllowed();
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
  talk = new Talk(seat);
  seat.join();
  showSeat();
};
