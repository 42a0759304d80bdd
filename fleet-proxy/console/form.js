// From a tool's JSON Schema to fields, and from those to its arguments. What has no better field is JSON.

import { button, el, note, option } from "./dom.js";
import { rulesOfNumber, rulesOfText, simplified, unitOf } from "./schema.js";
import { plain, textOf } from "./text.js";

/** @import { Schema, Stop } from "./types.js" */

/**
 * `json` gives the value as JSON text, or "" to leave it out. `check` marks what is wrong, for the browser to report.
 * @typedef {{element: HTMLElement, json: (isNeeded?: boolean) => string, check: (isNeeded?: boolean) => void}} Field
 * @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control
 * @typedef {{control: Control, json: () => string, rules?: string[], fault?: () => string | false}} Input
 * @typedef {{root: Schema, depth: number, budget: {left: number}, unit?: string}} Context
 */

/** Past these, a nested value is typed as JSON. A schema may refer to itself. */
const [MAX_DEPTH, MAX_FIELDS] = [4, 200];
const MAX_FIRST_ITEMS = 20;
let lastId = 0;

/**
 * @param {Schema | undefined} root
 * @returns {Field}
 */
export function formOf(root = {}) {
  try {
    const schema = simplified(root, root);
    const takesAny = schema.additionalProperties || (!schema.properties && schema.additionalProperties !== false);
    if (!takesAny || Object.keys(schema.properties ?? {}).length > 0) {
      const { element, json, check } = membersOf(schema, { root, depth: 0, budget: { left: MAX_FIELDS } });
      return { element, json: () => json(true), check: () => check(true) };
    }
  } catch {
    // The schema is malformed, and the tool may work all the same.
  }
  const schema = { type: "object", description: "A JSON object, if the tool takes any" };
  const whole = labelled("arguments", schema, false, jsonInput(schema));
  return { ...whole, json: () => whole.json() || "{}" };
}

/**
 * For one who may call a tool only as a stop.
 * @type {(stops: Stop[]) => Field}
 */
export function stopForm([stop]) {
  const json = JSON.stringify(stop?.arguments ?? {});
  const text = json === "{}" ? "" : `You may call it only as a stop, with ${json}.`;
  return { element: note(text), json: () => json, check: () => {} };
}

/** @type {(name: string, written: Schema, isRequired: boolean, context: Context) => Field} */
function fieldOf(name, written, isRequired, context) {
  const schema = simplified(written, context.root);
  // The items of a list have its unit, unless they name their own.
  schema.unit = unitOf(name, schema) || context.unit;
  const inner = { ...context, depth: context.depth + 1, unit: schema.properties ? undefined : schema.unit };
  const hasRoom = context.depth < MAX_DEPTH && (context.budget.left -= 1) > 0 && !schema.enum;
  const tuple = schema.prefixItems ?? schema.items;
  if (hasRoom && Object.keys(schema.properties ?? {}).length > 0) {
    return grouped(name, schema, isRequired, membersOf(schema, inner));
  } else if (hasRoom && Array.isArray(tuple)) {
    return grouped(name, { ...schema, minItems: 0, maxItems: 0 }, isRequired, tupleOf(name, tuple, inner));
  } else if (hasRoom && schema.type === "array" && tuple && Object.keys(tuple).length > 0) {
    return grouped(name, schema, isRequired, listOf(name, schema, isRequired && !schema.nullable, inner));
  }
  return labelled(name, schema, isRequired && !schema.nullable, inputFor(schema));
}

/**
 * An object that is not needed is left out while it is empty. Once it has a value, its own `required` binds.
 * @type {(schema: Schema, context: Context) => Field}
 */
function membersOf({ properties = {}, required }, context) {
  const members = Object.entries(properties).map(([name, written]) => {
    const isRequired = Array.isArray(required) && required.includes(name);
    return { name, isRequired, field: fieldOf(name, written, isRequired, context) };
  });
  const isUsed = (isNeeded = false) => isNeeded || members.some(({ field }) => field.json());
  /** @type {(member: typeof members[number]) => string[]} */
  const pair = ({ name, isRequired, field }) => {
    const value = field.json(isRequired) || (isRequired ? "null" : "");
    return value ? [`${JSON.stringify(name)}:${value}`] : [];
  };
  return {
    element: el("div", { className: "fields" }, ...members.map(({ field }) => field.element)),
    json: (isNeeded) => (isUsed(isNeeded) ? `{${members.flatMap(pair).join(",")}}` : ""),
    check: (isNeeded) => members.forEach(({ isRequired, field }) => field.check(isRequired && isUsed(isNeeded))),
  };
}

/** @type {(items: Field[], isNeeded?: boolean) => string} */
const jsonOfItems = (items, isNeeded) =>
  isNeeded || items.some((item) => item.json()) ? `[${items.map((item) => item.json(true) || "null").join(",")}]` : "";

/** @type {(name: string, schemas: Schema[], context: Context) => Field} */
function tupleOf(name, schemas, context) {
  const items = schemas.map((schema, index) => fieldOf(`${name} ${index + 1}`, schema, true, context));
  return {
    element: el("div", { className: "fields" }, ...items.map((item) => item.element)),
    json: (isNeeded) => jsonOfItems(items, isNeeded),
    check: (isNeeded) => items.forEach((item) => item.check(jsonOfItems(items, isNeeded) !== "")),
  };
}

/** @type {(name: string, schema: Schema, isRequired: boolean, context: Context) => Field} */
function listOf(name, schema, isRequired, context) {
  const { minItems = 0, maxItems = Infinity, uniqueItems } = schema;
  /** @type {Field[]} */
  let items = [];
  let [lastNumber, isBegun] = [0, false];
  const [rows, adder] = [el("div", { className: "fields" }), button("Add", () => addByHand())];
  // The list's own faults need a control for the browser to report them at.
  const anchor = el("input", { className: "anchor", tabIndex: -1, ariaHidden: "true" });
  const add = () => {
    const label = `${name} ${(lastNumber += 1)}`;
    const item = fieldOf(label, schema.items ?? {}, true, context);
    const remove = () => {
      items = items.filter((other) => other !== item);
      row.remove();
      adder.disabled = false;
      adder.focus();
    };
    const remover = Object.assign(button("Remove", remove, "quiet"), { ariaLabel: `Remove ${label}` });
    const row = el("div", { className: "item" }, item.element, remover);
    rows.append(row);
    adder.disabled = items.push(item) >= maxItems;
    return row.querySelector("input") ?? row.querySelector("select") ?? remover;
  };
  const addByHand = () => {
    [context.budget.left, isBegun] = [MAX_FIELDS, true];
    add().focus();
  };
  adder.ariaLabel = `Add to ${name}`;
  while (isRequired && items.length < Math.min(minItems, MAX_FIRST_ITEMS) && context.budget.left > 0) add();
  // The rows that it starts with do not count while they are empty, or an object around it could not be left out.
  const json = (isNeeded = false) => jsonOfItems(items, isNeeded || (isBegun && items.length > 0));
  const check = (isNeeded = false) => {
    const isUsed = json(isNeeded) !== "";
    items.forEach((item) => item.check(isUsed));
    const isShort = isUsed && items.length < minItems;
    const hasTwins = isUsed && uniqueItems && new Set(items.map((item) => item.json(true))).size < items.length;
    anchor.setCustomValidity(isShort ? `Give at least ${minItems}.` : hasTwins ? "No two may be the same." : "");
  };
  return { element: el("div", {}, rows, adder, anchor), json, check };
}

/** @type {(schema: Schema) => Input} */
function inputFor(schema) {
  if (Array.isArray(schema.enum)) return choiceInput(schema, schema.enum);
  if (schema.type === "boolean") return choiceInput(schema, [true, false]);
  if (schema.type === "integer" || schema.type === "number") return numberInput(schema);
  if (schema.type !== "string") return jsonInput(schema);
  const control = el("input", { placeholder: textOf(schema.default ?? ""), autocomplete: "off" });
  const json = () => control.value && JSON.stringify(control.value);
  return { control, json, ...judged(rulesOfText(schema), () => control.value) };
}

/**
 * @template Value
 * @param {[string, (value: Value) => boolean][]} rules
 * @param {() => Value} value
 */
function judged(rules, value) {
  const broken = () => rules.find(([, holds]) => !holds(value()))?.[0];
  return { rules: rules.map(([words]) => words), fault: () => broken() !== undefined && `It must be ${broken()}.` };
}

/**
 * Nothing is chosen at first, so that no robot moves in a direction that nobody picked.
 * @type {(schema: Schema, choices: unknown[]) => Input}
 */
function choiceInput(schema, choices) {
  const none = option("", (schema.default ?? null) === null ? "Choose…" : `Default (${textOf(schema.default)})`);
  const control = el("select", {}, none, ...choices.map((choice) => option(JSON.stringify(choice), textOf(choice))));
  return { control, json: () => control.value };
}

/** @type {(schema: Schema) => Input} */
function numberInput(schema) {
  const step = schema.type === "integer" ? "1" : "any";
  const control = el("input", { type: "number", placeholder: textOf(schema.default ?? ""), step });
  // A long whole number would be rounded on its way through a float.
  const json = () =>
    control.value && (/^-?[1-9]\d*$/.test(control.value) ? control.value : String(control.valueAsNumber));
  return { control, json, ...judged(rulesOfNumber(schema), () => control.valueAsNumber) };
}

/** @type {(schema: Schema) => Input} */
function jsonInput({ type, default: usual }) {
  const placeholder = JSON.stringify(usual ?? (type === "array" ? [] : {}));
  const control = el("textarea", { rows: 3, spellcheck: false, placeholder });
  const fault = () => {
    try {
      const value = JSON.parse(control.value);
      const found = Array.isArray(value) ? "array" : value === null ? "null" : typeof value;
      return (type === "array" || type === "object") && found !== type && `It must be a JSON ${type}.`;
    } catch {
      return 'Write JSON, like [1, 2], {"a": 1} or "text".';
    }
  };
  return { control, json: () => control.value.trim(), rules: ["JSON"], fault };
}

/** @type {(words: (string | false | undefined)[], isRequired: boolean) => HTMLElement} */
const notesOf = (words, isRequired) =>
  el(
    "span",
    { className: "faint" },
    plain([...words, isRequired ? "required" : "optional"].filter(Boolean).join(", ")),
  );

/** @type {(name: string, schema: Schema, isRequired: boolean, input: Input) => Field} */
function labelled(name, schema, isRequired, { control, json, rules = [], fault }) {
  control.id = `field-${(lastId += 1)}`;
  control.setAttribute("aria-describedby", `${control.id}-hint`);
  const unit = control.type === "number" && schema.unit;
  const notes = notesOf([unit && `in ${unit}`, ...rules], isRequired);
  const heading = el("div", { className: "heading" }, el("label", { htmlFor: control.id }, plain(name)), notes);
  const hint = Object.assign(note(textOf(schema.description)), { id: `${control.id}-hint` });
  const check = (isNeeded = false) => {
    control.required = isNeeded && isRequired;
    control.setCustomValidity((json() && fault?.()) || "");
  };
  return { element: el("div", { className: "field" }, heading, control, hint), json, check };
}

/** @type {(name: string, schema: Schema, isRequired: boolean, parts: Field) => Field} */
function grouped(name, { description, minItems, maxItems, nullable }, isRequired, parts) {
  const notes = notesOf(
    [!!minItems && `at least ${minItems}`, !!maxItems && `at most ${maxItems}`],
    isRequired && !nullable,
  );
  const legend = el("legend", {}, plain(name), " ", notes);
  return {
    element: el("fieldset", { ariaLabel: name }, legend, note(textOf(description)), parts.element),
    json: (isNeeded) => parts.json(isNeeded && !nullable),
    check: (isNeeded) => parts.check(isNeeded && !nullable),
  };
}
