// Reading a JSON Schema, and judging a value as it would. A schema is a stranger's, and may be malformed in any way.

/** @import { Schema } from "./types.js" */

const MAX_DEPTH = 8;
const MAX_VARIANTS = 256;
const BOUNDS = /** @type {const} */ ([
  "minimum",
  "maximum",
  "exclusiveMinimum",
  "exclusiveMaximum",
  "minLength",
  "maxLength",
  "minItems",
  "maxItems",
]);
/** A name's ending gives its unit. The longer endings come first. */
const UNITS = Object.entries({
  mm_s: "mm/s",
  cm_s: "cm/s",
  m_s: "m/s",
  deg_s: "°/s",
  rad_s: "rad/s",
  mm: "mm",
  cm: "cm",
  m: "m",
  deg: "°",
  rad: "rad",
  ms: "ms",
  s: "s",
  hz: "Hz",
  kg: "kg",
  percent: "%",
});

/** The last word of these is only a part of the unit. */
const OTHER_UNITS = /_(per|n|km|kg)_[a-z]+$/;

/**
 * Splits a name such as `speed_m_s` into its stem and its unit, which is "" if it has none that is known.
 * @type {(name: string) => [string, string]}
 */
export function stemAndUnit(name) {
  const known = OTHER_UNITS.test(name) ? undefined : UNITS.find(([end]) => name.endsWith(`_${end}`));
  return known ? [name.slice(0, -known[0].length - 1), known[1]] : [name, ""];
}

/** @type {(name: string, schema: Schema) => string} */
export function unitOf(name, schema) {
  const declared = schema.unit ?? schema.units ?? schema["x-unit"];
  return typeof declared === "string" ? declared : stemAndUnit(name)[1];
}

/**
 * Follows references, merges `allOf`, and takes "this or null" for this.
 * @param {Schema} schema
 * @param {Schema} root
 * @returns {Schema}
 */
export function simplified(schema, root, depth = 0, budget = { left: MAX_VARIANTS }) {
  if (typeof schema !== "object" || schema === null || depth > MAX_DEPTH || (budget.left -= 1) < 0) return {};
  const { $ref, anyOf, oneOf, allOf, ...own } = schema;
  const simplify = (/** @type {Schema} */ part) => simplified(part, root, depth + 1, budget);
  const all = listed(anyOf ?? oneOf).map(simplify);
  const variants = all.filter((variant) => variant.type !== "null");
  const parts = [...($ref ? [referred($ref, root)] : []), ...listed(allOf)].map(simplify);
  const merged = [...parts, ...(variants.length === 1 ? variants : []), own].reduce(both, {});
  if (variants.length > 1 && variants.every((it) => Array.isArray(it.enum)))
    merged.enum = variants.flatMap((it) => it.enum);
  if ("const" in merged) merged.enum = [merged.const];
  const types = [merged.type].flat().filter((type) => type !== "null");
  const nullable = merged.nullable || variants.length < all.length || [merged.type].flat().includes("null");
  return { ...merged, nullable, type: merged.type === "null" ? "null" : types.length === 1 ? types[0] : undefined };
}

/** @type {(schemas?: Schema[]) => Schema[]} */
const listed = (schemas) => (Array.isArray(schemas) ? schemas : []);

/**
 * A reference that leads nowhere, or into another document, allows anything.
 * @type {(reference: string, root: Schema) => Schema}
 */
function referred(reference, root) {
  try {
    const [start, ...keys] = decodeURIComponent(reference).split("/");
    if (start !== "#") return {};
    return keys.reduce((at, key) => Reflect.get(at, key.replaceAll("~1", "/").replaceAll("~0", "~")), root);
  } catch {
    return {};
  }
}

/** @type {(a: Schema, b: Schema) => Schema} */
function both(a, b) {
  const merged = { ...a, ...b, type: b.type ?? a.type };
  if (a.properties && b.properties) {
    const shared = Object.entries(a.properties).map(([name, it]) => [name, { allOf: [it, b.properties?.[name]] }]);
    merged.properties = { ...a.properties, ...b.properties, ...Object.fromEntries(shared) };
  }
  if (Array.isArray(a.enum) && Array.isArray(b.enum)) {
    const allowed = new Set(b.enum.map((choice) => JSON.stringify(choice)));
    merged.enum = a.enum.filter((choice) => allowed.has(JSON.stringify(choice)));
  }
  if (Array.isArray(a.required) && Array.isArray(b.required)) merged.required = [...a.required, ...b.required];
  for (const bound of BOUNDS) {
    const [one, other, stricter] = [a[bound], b[bound], /min/i.test(bound) ? Math.max : Math.min];
    if (typeof one === "number" && typeof other === "number") merged[bound] = stricter(one, other);
  }
  return merged;
}

/**
 * Each rule for a number, in words and as a test.
 * @param {Schema} schema
 * @returns {[string, (value: number) => boolean][]}
 */
export function rulesOfNumber({ minimum, maximum, exclusiveMinimum, exclusiveMaximum, multipleOf }) {
  // Older schemas say `true` here, and keep the bound in `minimum` or `maximum`.
  const above = exclusiveMinimum === true ? minimum : exclusiveMinimum;
  const below = exclusiveMaximum === true ? maximum : exclusiveMaximum;
  const [least, most] = [above === minimum ? undefined : minimum, below === maximum ? undefined : maximum];
  /** @type {[string, (value: number) => boolean][]} */
  const rules = [];
  if (typeof least === "number" && typeof most === "number") {
    rules.push([`${least} to ${most}`, (value) => least <= value && value <= most]);
  } else if (typeof least === "number") rules.push([`at least ${least}`, (value) => value >= least]);
  else if (typeof most === "number") rules.push([`at most ${most}`, (value) => value <= most]);
  if (typeof above === "number") rules.push([`above ${above}`, (value) => value > above]);
  if (typeof below === "number") rules.push([`below ${below}`, (value) => value < below]);
  if (typeof multipleOf === "number" && multipleOf > 0) {
    const isMultiple = (/** @type {number} */ value) =>
      Math.abs(value / multipleOf - Math.round(value / multipleOf)) < 1e-9;
    rules.push([`a multiple of ${multipleOf}`, isMultiple]);
  }
  return rules;
}

/**
 * @param {Schema} schema
 * @returns {[string, (value: string) => boolean][]}
 */
export function rulesOfText({ minLength, maxLength, pattern }) {
  /** @type {[string, (value: string) => boolean][]} */
  const rules = [];
  if (minLength) rules.push([`at least ${minLength} characters`, (value) => [...value].length >= minLength]);
  if (maxLength) rules.push([`at most ${maxLength} characters`, (value) => [...value].length <= maxLength]);
  if (typeof pattern === "string") rules.push([`like ${pattern}`, (value) => mayMatch(pattern, value)]);
  return rules;
}

/**
 * A pattern that backtracks could freeze the page, and its stop button with it. Such a one is left to the robot.
 * @type {(pattern: string, value: string) => boolean}
 */
function mayMatch(pattern, value) {
  const isQuick = value.length <= 64 && !/\)[*+{]/.test(pattern) && pattern.split(/[*+?|]|\{\d*,/).length <= 5;
  try {
    return !isQuick || new RegExp(pattern, "u").test(value);
  } catch {
    return true;
  }
}
