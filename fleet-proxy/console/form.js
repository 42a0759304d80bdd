// From a tool's JSON Schema to fields, and from those to its arguments. What has no better field is JSON.

import { el, plain } from "./dom.js";

/** @import { Schema } from "./types.js" */

/**
 * `json` gives the value as JSON text, or "" to leave it out.
 * @typedef {{control: HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement, json: () => string, range?: string}} Input
 */

const MAX_DEPTH = 8;
let lastId = 0;

/** @param {Schema} schema */
export function fieldsOf(schema) {
  const properties = Object.entries(schema.properties ?? {});
  if (
    properties.length === 0 &&
    (schema.additionalProperties || (!schema.properties && schema.additionalProperties !== false))
  ) {
    const whole = jsonInput({});
    return {
      elements: [field("arguments", { description: "A JSON object, if the tool takes any" }, whole)],
      json: () => whole.json() || "{}",
    };
  }
  const fields = properties.map(([name, written]) => {
    const property = simplified(written, schema, 0);
    const input = inputFor(property);
    input.control.required = Array.isArray(schema.required) && schema.required.includes(name);
    return { name, input, element: field(name, property, input) };
  });
  const members = () =>
    fields.filter(({ input }) => input.json()).map(({ name, input }) => `${JSON.stringify(name)}:${input.json()}`);
  return { elements: fields.map(({ element }) => element), json: () => `{${members().join(",")}}` };
}

/**
 * Follows references, and takes "this or null" for this.
 * @param {Schema} schema
 * @param {Schema} root
 * @param {number} depth
 * @returns {Schema}
 */
function simplified(schema, root, depth) {
  if (typeof schema !== "object" || schema === null || depth > MAX_DEPTH) return {};
  const { $ref, anyOf, oneOf, allOf, ...own } = schema;
  const target = $ref
    ?.split("/")
    .slice(1)
    .reduce((/** @type {Schema} */ at, key) => Reflect.get(at, key) ?? {}, root);
  const variants = (target ? [target] : (anyOf ?? oneOf ?? allOf ?? []))
    .map((variant) => simplified(variant, root, depth + 1))
    .filter((variant) => variant.type !== "null");
  const choices = variants.map((variant) => variant.enum);
  const merged = variants.length === 1 ? { ...variants[0], ...own } : own;
  if (variants.length > 1 && choices.every(Boolean)) merged.enum = choices.flat();
  if ("const" in merged) merged.enum = [merged.const];
  const types = [merged.type].flat().filter((type) => type !== "null");
  return { ...merged, type: merged.type === "null" ? "null" : types.length === 1 ? types[0] : undefined };
}

/** @type {(schema: Schema) => Input} */
function inputFor(schema) {
  if (Array.isArray(schema.enum)) return choiceInput(schema, schema.enum);
  if (schema.type === "boolean") return choiceInput(schema, [true, false]);
  if (schema.type === "integer" || schema.type === "number") return numberInput(schema);
  if (schema.type !== "string") return jsonInput(schema);
  const control = el("input", { placeholder: String(schema.default ?? ""), autocomplete: "off" });
  if (schema.minLength) control.setAttribute("minlength", String(schema.minLength));
  if (schema.maxLength) control.setAttribute("maxlength", String(schema.maxLength));
  return { control, json: () => control.value && JSON.stringify(control.value) };
}

/**
 * Nothing is chosen at first, so that no robot moves in a direction that nobody picked.
 * @type {(schema: Schema, choices: unknown[]) => Input}
 */
function choiceInput(schema, choices) {
  const name = (/** @type {unknown} */ choice) => plain(typeof choice === "string" ? choice : JSON.stringify(choice));
  const none = el(
    "option",
    { value: "" },
    (schema.default ?? null) === null ? "Choose…" : `Default (${name(schema.default)})`,
  );
  const control = el(
    "select",
    {},
    none,
    ...choices.map((choice) => el("option", { value: JSON.stringify(choice) }, name(choice))),
  );
  return { control, json: () => control.value };
}

/** @type {(schema: Schema) => Input} */
function numberInput({ type, minimum, maximum, exclusiveMinimum: above, exclusiveMaximum: below, default: usual }) {
  const isWhole = type === "integer";
  const least = minimum ?? (isWhole && above !== undefined ? Math.floor(above) + 1 : above);
  const most = maximum ?? (isWhole && below !== undefined ? Math.ceil(below) - 1 : below);
  const bounds = { min: String(least ?? ""), max: String(most ?? ""), step: isWhole ? "1" : "any" };
  const control = el("input", { type: "number", placeholder: String(usual ?? ""), ...bounds });
  const range =
    least === undefined
      ? most === undefined
        ? ""
        : `at most ${most}`
      : most === undefined
        ? `at least ${least}`
        : `${least} to ${most}`;
  // A long whole number would be rounded on its way through a float.
  const json = () =>
    control.value && (/^-?[1-9]\d*$/.test(control.value) ? control.value : String(control.valueAsNumber));
  return { control, json, range };
}

/** @type {(schema: Schema) => Input} */
function jsonInput(schema) {
  const example = schema.default ?? (schema.type === "array" ? [] : {});
  const control = el("textarea", { rows: 3, spellcheck: false, placeholder: JSON.stringify(example) });
  control.oninput = () => {
    try {
      JSON.parse(control.value.trim() || "null");
      control.setCustomValidity("");
    } catch {
      control.setCustomValidity('Write JSON, like [1, 2], {"a": 1} or "text".');
    }
  };
  return { control, json: () => control.value.trim(), range: "JSON" };
}

/** @type {(name: string, schema: Schema, input: Input) => HTMLElement} */
function field(name, { description }, { control, range }) {
  control.id = `field-${(lastId += 1)}`;
  control.setAttribute("aria-describedby", `${control.id}-hint`);
  const notes = [range, control.required ? "required" : "optional"].filter(Boolean).join(", ");
  return el(
    "div",
    { className: "field" },
    el(
      "div",
      { className: "heading" },
      el("label", { htmlFor: control.id }, plain(name)),
      el("span", { className: "faint" }, notes),
    ),
    control,
    el("p", { className: "faint", id: `${control.id}-hint` }, plain(String(description ?? ""))),
  );
}
