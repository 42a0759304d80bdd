// Elements are built from nodes and text, never from markup, so text from robots stays text.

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

/** @type {(text: string, tone?: string) => HTMLElement} */
export const pill = (text, tone = "") => el("span", { className: `pill ${tone}` }, text);

/** @type {Record<string, [string, string]>} */
const OUTCOMES = {
  waiting: ["awaits approval", "busy"],
  begun: ["running", "busy"],
  ok: ["ok", "good"],
  error: ["error", "bad"],
  refused: ["refused", "warn"],
  not_sent: ["not sent", "warn"],
  unknown: ["outcome unknown", "bad"],
};

/** @param {string} outcome */
export const outcomePill = (outcome) => pill(...(OUTCOMES[outcome] ?? [outcome, ""]));

/**
 * Spells out what is invisible or reorders text, so that what is shown is what is there.
 * @param {string} text
 */
export const plain = (text) =>
  text.replace(/[^\P{Cc}\n\t]|[\p{Cf}\p{Zl}\p{Zp}]/gu, (mark) => `\\u{${mark.codePointAt(0)?.toString(16)}}`);

/**
 * For what should be text but is a stranger's, and so may be any JSON.
 * @param {unknown} value
 */
export const textOf = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

/** @param {number} seconds */
export function span(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min`;
  return whole < 172_800 ? `${Math.floor(whole / 3600)} h` : `${Math.floor(whole / 86_400)} d`;
}

/** @param {string} time */
export const timeOfDay = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

/**
 * Only raster formats: an SVG is a document.
 * @param {import("./types.js").Block} block
 * @param {string} alt
 */
export function picture({ type, mimeType = "", data }, alt) {
  const isRaster = type === "image" && /^image\/(png|jpeg|gif|webp|avif|bmp)$/.test(mimeType);
  return isRaster ? el("img", { alt, src: `data:${mimeType};base64,${data}` }) : null;
}
