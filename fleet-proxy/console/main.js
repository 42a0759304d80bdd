// Passes the fleet's news to the parts of the page, and shows the state of the connection.

import { approvalCount, showApprovals, showCountdowns } from "./approvals.js";
import { closePanel, withdrawQuestion } from "./dialogs.js";
import { find } from "./dom.js";
import { stop } from "./estop.js";
import { addCalls, doubtOpenCalls, restartFeed } from "./feed.js";
import { listenForEscape } from "./keyboard.js";
import { Link } from "./link.js";
import { LabMap } from "./map.js";
import { Missions } from "./missions.js";
import { Robots } from "./robots.js";
import { Session } from "./session.js";
import { ago } from "./text.js";
import { checkTopic, refreshTools, resetTopic, showSeat } from "./topic.js";

/** @import { News } from "./types.js" */

const stopAll = find("#stop-all", HTMLButtonElement);
const lost = find("#lost", HTMLElement);
const FIRST_CONNECTION_MS = 3000;

const link = new Link({ onNews, onRefused: () => session.onRefused(), onChange: showLink });
const session = new Session(link, onSessionChange);
/** @type {{robots: Robots, map: LabMap, missions: Missions} | null} */
let lab = null;
let identity = "null";
let connectingSince = performance.now();

/** @type {(news: News, isFirst: boolean) => void} */
function onNews(news, isFirst) {
  if (news.you) {
    session.onAdmitted(news.you);
    doubtOpenCalls();
  }
  const parts = [
    () => lab?.robots.hear(news, news.you !== undefined),
    () => lab?.map.hear(news),
    () => lab?.missions.hear(news),
    () => isFirst && checkTopic(),
    () => news.robots && refreshTools(news.robots),
    () => news.approvals && showApprovals(news.approvals),
    () => news.calls && addCalls(news.calls, news.calls_skipped),
    () => news.history && addCalls(news.history),
  ];
  // What one robot says must not cost the page the rest of the message.
  for (const part of parts) {
    try {
      part();
    } catch (error) {
      reportError(error);
    }
  }
}

/** Leaves nothing of one user for the next. */
function onSessionChange() {
  const { you } = session;
  if (JSON.stringify(you) !== identity) {
    [identity, connectingSince] = [JSON.stringify(you), performance.now()];
    withdrawQuestion();
    closePanel();
    for (const part of Object.values(lab ?? {})) part.clear();
    showApprovals(null);
    restartFeed(you?.role === "admin");
    const robots = you && new Robots(you, link);
    const map = robots && new LabMap(robots);
    lab = robots && map && { robots, map, missions: new Missions(map) };
    resetTopic((name) => robots?.named(name));
  }
  if (!you) connectingSince = performance.now();
  showLink();
}

function showLink() {
  const isNew = !session.you && performance.now() - connectingSince < FIRST_CONNECTION_MS;
  const state = link.isLive ? "live" : session.isShutOut ? "signed out" : isNew ? "connecting" : "offline";
  document.body.dataset.link = state;
  const tone = { live: "good", offline: "bad", connecting: "warn", "signed out": "" }[state];
  Object.assign(find("#link", HTMLElement), { textContent: state, className: `pill ${tone}` });
  // An alert is read aloud at each change, so the time is not in its text.
  if (lost.hidden === (state === "offline")) {
    lost.hidden = state !== "offline";
    lost.textContent = "No connection to the fleet. Nothing here is live, and a stop may not get through.";
  }
  lost.dataset.age = link.heardAt ? `Last heard ${ago(link.heardAt)}.` : "";
  showSeat();
  stopAll.disabled = state === "signed out";
  document.title = `${state === "offline" ? "OFFLINE · " : approvalCount() ? `(${approvalCount()}) ` : ""}fleet`;
}

stopAll.onclick = () => stop(null);
listenForEscape(() => stopAll.click());

// Panels open below the header, however many banners it has.
const header = find("header", HTMLElement);
new ResizeObserver(() => document.documentElement.style.setProperty("--header", `${header.offsetHeight}px`)).observe(
  header,
);
setInterval(() => {
  lab?.robots.showAges();
  lab?.map.draw();
  showCountdowns();
}, 1000);
await session.start();
