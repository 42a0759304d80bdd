// Elements are built from nodes and text, never from markup, so text from robots stays text.

import { plain } from "./text.js";

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {NoInfer<Partial<HTMLElementTagNameMap[Tag]>>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  return fill(element, ...children);
}

/** @type {(tag: string, attributes?: Record<string, string | number>, ...children: Child[]) => SVGElement} */
export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return fill(element, ...children);
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.filter((child) => child !== false && child !== null && child !== undefined));
  return parent;
}

/**
 * @template {Element} Kind
 * @param {string} selector
 * @param {new () => Kind} kind
 */
export function find(selector, kind) {
  const found = document.querySelector(selector);
  if (!(found instanceof kind)) throw new Error(`the page has no ${selector}`);
  return found;
}

/** @type {(label: string, onclick: () => unknown, className?: string) => HTMLButtonElement} */
export const button = (label, onclick, className = "") => el("button", { type: "button", className, onclick }, label);

/** @type {(text: string, className?: string) => HTMLElement} */
export const note = (text, className = "faint") => el("p", { className }, plain(text));

/** @type {(value: string, label?: string) => HTMLOptionElement} */
export const option = (value, label = value) => el("option", { value }, plain(label));

/**
 * Like `fill`, but leaves the focus where it is if the children are the same.
 * @type {(parent: Element, children: Element[]) => void}
 */
export function arrange(parent, children) {
  const isSame = children.length === parent.children.length && children.every((it, at) => it === parent.children[at]);
  if (!isSame) parent.replaceChildren(...children);
}

/** @type {(text: string, tone?: string) => HTMLElement} */
export const pill = (text, tone = "") => el("span", { className: `pill ${tone}` }, text);

/**
 * The one word for each state of a call, a mission or a step, wherever it is shown.
 * @type {Record<string, [string, string]>}
 */
const OUTCOMES = {
  waiting: ["awaits approval", "busy"],
  asked: ["asked", "busy"],
  begun: ["running", "busy"],
  running: ["running", "busy"],
  ending: ["ending", "warn"],
  ok: ["ok", "good"],
  error: ["error", "bad"],
  failed: ["failed", "bad"],
  cancelled: ["cancelled", "warn"],
  not_run: ["not run", ""],
  refused: ["not sent", "warn"],
  not_sent: ["not sent", "warn"],
  unknown: ["outcome unknown", "bad"],
};

/** @param {string} outcome */
export const outcomePill = (outcome) => pill(...(OUTCOMES[outcome] ?? [outcome, ""]));

/**
 * Only raster formats: an SVG is a document.
 * @param {import("./types.js").Block} block
 * @param {string} alt
 */
export function picture({ type, mimeType = "", data }, alt) {
  const isRaster = type === "image" && /^image\/(png|jpeg|gif|webp|avif|bmp)$/.test(mimeType);
  return isRaster ? el("img", { alt, src: `data:${mimeType};base64,${data}` }) : null;
}
