// One mission afterwards: the robots' paths, and its steps and photos on a timeline.

import { complaint } from "./api.js";
import { quickCall } from "./calls.js";
import { closePanel, openPanel } from "./dialogs.js";
import { button, el, fill, note, outcomePill, picture } from "./dom.js";
import { Plot } from "./plot.js";
import { plain, shortened, took, visible, when } from "./text.js";

/** @import { LabMap } from "./map.js" */
/** @import { Mission, Path, Step } from "./types.js" */

/** Each photo takes a call, so further ones are fetched on request. */
const FIRST_PHOTOS = 8;

/** @param {object} given */
const get = (given) => quickCall("fleet", "fleet_get_mission", JSON.stringify(given));

/** @type {(id: string, map: LabMap, full?: boolean) => Promise<void>} */
export async function review(id, map, full = false) {
  const [title, body] = [
    el("h2", { id: "panel-title" }, id),
    el("div", { className: "pane review" }, note("Reading…")),
  ];
  openPanel([el("div", { className: "heading" }, title, button("Close", closePanel)), body]);
  const answer = await get({ id, paths: true, full });
  if (answer.outcome !== "ok") return void fill(body, note(complaint(answer), "problem"));

  /** @type {Mission & {steps: Step[], steps_left_out?: number, warnings: string[], paths: Record<string, Path> | null}} */
  const { name, caller, state, outcome, detail, started, ended, steps, steps_left_out, warnings, paths } = Object(
    answer.data,
  );
  const begin = Date.parse(started);
  const ends = steps.map((step) => (step.started ? Date.parse(step.started) + (step.duration_ms ?? 0) : begin));
  const length = Math.max(ended ? Date.parse(ended) : ends.reduce((a, b) => Math.max(a, b), begin), begin + 1) - begin;
  const views = steps.map((step) => stepView(id, step, begin, length));
  const plots = Object.entries(paths ?? {}).map(([robot, path]) => pathView(robot, path, map));
  const slider = el("input", { type: "range", max: String(length), value: String(length), ariaLabel: "Time" });
  const clock = el("output", { className: "faint" });
  const showTime = () => {
    const time = slider.valueAsNumber;
    clock.textContent = slider.ariaValueText = `${(time / 1000).toFixed(1)} s`;
    // The last pose is read just after the mission's end.
    for (const plot of plots) plot.showAt(time < length ? begin + time : Infinity);
    for (const view of views) view.showAt(time);
  };
  slider.oninput = showTime;
  title.textContent = plain(name || id);
  fill(
    body,
    el("div", { className: "row" }, outcomePill(outcome ?? state), note(`${id} · ${caller} · ${when(started)}`)),
    ...[detail, ...warnings].map((text) => text && note(text, "problem")),
    !paths && note("Its recording cannot be read, and may have been deleted, so it has no path and no photo."),
    ...plots.map(({ element }) => element),
    el("div", { className: "row time" }, slider, clock),
    el("ol", { className: "timeline", ariaLabel: "Steps" }, ...views.map(({ element }) => element)),
    !!steps_left_out && button(`Show ${steps_left_out} more steps`, () => review(id, map, true)),
  );
  showTime();
  for (const { loadPhotos } of views.filter(({ hasPhotos }) => hasPhotos).slice(0, FIRST_PHOTOS)) {
    if (body.isConnected) await loadPhotos();
  }
}

/** @type {(name: string, path: Path, map: LabMap) => {element: HTMLElement, showAt: (time: number) => void}} */
function pathView(name, { frame, poses }, map) {
  const plot = new Plot(`The path of ${name}`, map.placesIn(frame));
  const doubt = map.isReckoned(name, frame) ? "reckoned" : "";
  const points = poses.map(([time, x, y, yaw]) => ({ time, x, y, yaw }));
  const showAt = (/** @type {number} */ time) => {
    const trail = points.filter((point, index) => index === 0 || point.time <= time);
    plot.draw(
      trail.slice(-1).map((last) => ({ ...last, name, trail, note: doubt, className: doubt })),
      points,
    );
  };
  return { element: plot.element, showAt };
}

/**
 * @param {string} id
 * @param {Step} step
 * @param {number} begin
 * @param {number} length
 */
function stepView(id, step, begin, length) {
  const { robot, tool, go_to: place, wait, outcome, detail, started, duration_ms: millis, photos } = step;
  const [from, given] = [started ? Date.parse(started) - begin : NaN, JSON.stringify(step.arguments ?? {})];
  const title = wait ? `wait ${wait}` : `${robot} ${tool ?? `to ${place}`}`;
  const [bar, pictures] = [el("span"), el("div", { className: "result" })];
  Object.assign(bar.style, { marginLeft: `${(from / length) * 99}%`, width: `${((millis ?? 0) / length) * 99}%` });
  const loadPhotos = async () => {
    const answer = await get({ id, photo: step.step });
    const images = answer.content.map((block) => picture(block, `The photo of step ${step.step}`));
    fill(pictures, ...(answer.outcome === "ok" ? images : [note(complaint(answer), "problem")]));
  };
  const element = el(
    "li",
    {},
    el("div", { className: "heading" }, el("code", {}, plain(`${step.step}. ${title}`)), outcomePill(outcome)),
    given !== "{}" && el("p", { className: "given" }, visible(shortened(given, 200))),
    started && el("div", { className: "span" }, bar),
    started && note(`at ${(from / 1000).toFixed(1)} s${millis === undefined ? "" : `, for ${took(millis)}`}`),
    detail && note(detail),
    !!photos && fill(pictures, button("Show photo", loadPhotos)),
  );
  const showAt = (/** @type {number} */ time) =>
    (element.ariaCurrent = from <= time && time <= from + (millis ?? 0) ? "step" : null);
  return { element, showAt, loadPhotos, hasPhotos: Boolean(photos) };
}
