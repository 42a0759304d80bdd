// Signing in, the state of the connection, and the keyboard.

import { setToken, token, useLink } from "./api.js";
import { approvalCount, showApprovals, showCountdowns } from "./approvals.js";
import { notify } from "./dialogs.js";
import { find, span } from "./dom.js";
import { stop } from "./estop.js";
import { addCalls, restartFeed } from "./feed.js";
import { Link, now } from "./link.js";
import { Robots } from "./robots.js";
import { checkTopic, resetTopic, showSeat } from "./topic.js";

/** @import { News, You } from "./types.js" */

const signIn = find("#sign-in", HTMLFormElement);
const key = find("#key", HTMLInputElement);
const sign = find("#sign", HTMLButtonElement);
const stopAll = find("#stop-all", HTMLButtonElement);
const lost = find("#lost", HTMLElement);
const DOUBLE_PRESS_MS = 700;
const FIRST_CONNECTION_MS = 3000;

const link = new Link({ onNews, onRefused, onChange: showLink });
/** @type {Robots | null} */
let robots = null;
let identity = "";
let connectingSince = Date.now();

/** @type {(news: News, isFirst: boolean) => void} */
function onNews(news, isFirst) {
  if (news.you) become(news.you);
  robots?.hear(news, isFirst || news.you !== undefined);
  if (isFirst) checkTopic();
  if (news.approvals) showApprovals(news.approvals);
  if (news.calls) addCalls(news.calls, news.calls_skipped ?? false);
}

/** @param {You | null} you */
function become(you) {
  if (JSON.stringify(you) !== identity) {
    identity = JSON.stringify(you);
    robots?.clear();
    resetTopic();
    robots = you && new Robots(you.tools, link);
  }
  restartFeed(you?.role === "admin");
  find("#you", HTMLElement).textContent = you ? `${you.name} · ${you.role}` : "";
  find("main", HTMLElement).hidden = sign.hidden = !you;
  sign.textContent = token() ? "Sign out" : "Sign in";
  signIn.hidden = you !== null;
}

/** @param {string} problem */
function askForKey(problem) {
  link.close();
  setToken(null);
  become(null);
  showApprovals([]);
  find("#sign-in-problem", HTMLElement).textContent = problem;
  key.focus();
  showLink();
}

function onRefused() {
  askForKey(
    robots ? "You have been signed out. The robots may still be moving." : token() ? "That key is not valid." : "",
  );
}

function showLink() {
  const isNew = link.heardAt === 0 && Date.now() - connectingSince < FIRST_CONNECTION_MS;
  const state = link.isLive ? "live" : !signIn.hidden && !token() ? "signed out" : isNew ? "connecting" : "offline";
  document.body.dataset.link = state;
  const tone = { live: "good", offline: "bad", connecting: "warn", "signed out": "" }[state];
  Object.assign(find("#link", HTMLElement), { textContent: state, className: `pill ${tone}` });
  // An alert is read aloud at each change, so the time is not in its text.
  if (lost.hidden === (state === "offline")) {
    lost.hidden = state !== "offline";
    lost.textContent = "No connection to the fleet. Nothing here is live, and a stop may not get through.";
  }
  lost.dataset.age = link.heardAt ? `Last heard ${span((now() - link.heardAt) / 1000)} ago.` : "";
  showSeat();
  stopAll.disabled = state === "signed out";
  document.title = `${state === "offline" ? "OFFLINE · " : approvalCount() ? `(${approvalCount()}) ` : ""}fleet`;
}

function connect() {
  [link.heardAt, connectingSince] = [0, Date.now()];
  link.open();
}

async function start() {
  const code = new URLSearchParams(location.hash.slice(1)).get("link");
  history.replaceState(null, "", location.pathname);
  if (code && !(await useLink(code)))
    notify("That link has been used, or has expired. Run `fleet console` for a new one.");
  connect();
}

signIn.onsubmit = (event) => {
  event.preventDefault();
  setToken(key.value.trim().replace(/^Bearer\s+/i, ""));
  signIn.reset();
  connect();
};
sign.onclick = () => askForKey("");
stopAll.onclick = () => stop(null);

let lastEscape = -Infinity;
let isEscapeDown = false;

/** @param {KeyboardEvent} event */
function onEscape(event) {
  if (event.key !== "Escape" || event.repeat) return;
  // An open list of choices takes the press for itself, and lets only the release through.
  const isNew = event.type === "keydown" || !isEscapeDown;
  isEscapeDown = event.type === "keydown";
  if (!isNew) return;
  if (event.timeStamp - lastEscape < DOUBLE_PRESS_MS) stopAll.click();
  else if (isEscapeDown) [...document.querySelectorAll("dialog")].findLast((dialog) => dialog.open)?.close();
  lastEscape = event.timeStamp;
}
addEventListener("keydown", onEscape);
addEventListener("keyup", onEscape);
addEventListener("hashchange", start);

// Panels open below the header, however many banners it has.
const header = find("header", HTMLElement);
new ResizeObserver(() => document.documentElement.style.setProperty("--header", `${header.offsetHeight}px`)).observe(
  header,
);
setInterval(() => {
  robots?.showAges();
  showCountdowns();
}, 1000);
await start();
