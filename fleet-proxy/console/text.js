// Strangers' text, times and durations, as a person reads them.

import { now } from "./clock.js";

const CONTROL = /[^\P{Cc}\n\t]|[\p{Cf}\p{Zl}\p{Zp}]/u.source;
/** Word breaks, joiners and direction marks, which emoji and many scripts need, though ASCII never does. */
const JOINER = /[\u200b-\u200f]/u.source;
const NOT_ASCII = /[^\p{ASCII}\p{Cf}]/u.source;
const FLAG = /\u{1f3f4}[\u{e0061}-\u{e007a}]{2,6}\u{e007f}/u.source;
const UNREADABLE = new RegExp(`((?<=${NOT_ASCII})${JOINER}|${JOINER}(?=${NOT_ASCII})|${FLAG})|${CONTROL}`, "gu");
const INVISIBLE = new RegExp(`${CONTROL}|\\p{Default_Ignorable_Code_Point}`, "gu");

const spelt = (/** @type {string} */ mark) => `\\u{${mark.codePointAt(0)?.toString(16)}}`;

/**
 * Spells out what is invisible or reorders text, except where a script or an emoji needs it.
 * @param {string} text
 */
export const plain = (text) => text.replace(UNREADABLE, (mark, needed) => needed ?? spelt(mark));

/**
 * Spells out all that is invisible. It is for text that a person must judge.
 * @param {string} text
 */
export const visible = (text) => text.replace(INVISIBLE, spelt);

/**
 * For what should be text but is a stranger's, and so may be any JSON.
 * @param {unknown} value
 */
export const textOf = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

/** @type {(text: string, most: number) => string} */
export const shortened = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

/** @param {number} seconds */
export function span(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min`;
  return whole < 172_800 ? `${Math.floor(whole / 3600)} h` : `${Math.floor(whole / 86_400)} d`;
}

/** @param {number} millis */
export const took = (millis) =>
  millis < 1000 ? `${millis.toFixed(millis < 10 ? 1 : 0)} ms` : `${(millis / 1000).toFixed(1)} s`;

/** @param {number} time */
export const ago = (time) => `${span((now() - time) / 1000)} ago`;

/**
 * A time of day, with its date unless that is today.
 * @param {string | number} time
 */
export function when(time) {
  const date = new Date(time);
  const clock = date.toLocaleTimeString([], { hourCycle: "h23" });
  const isToday = date.toDateString() === new Date(now()).toDateString();
  return isToday ? clock : `${date.toLocaleDateString([], { dateStyle: "medium" })}, ${clock}`;
}

export const { compare: byName } = new Intl.Collator(undefined, { numeric: true });
