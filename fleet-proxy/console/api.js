// The credential, and calls. They go to /fleet/mcp, like any other client's.

import { askedAt } from "./clock.js";

/** @import { Answer, Block, CallOptions, Tool } from "./types.js" */

const REVISION = "2026-07-28";
const TOKEN = `fleet token ${location.pathname}`;
const FROM_LINK = `fleet link ${location.pathname}`;
const NOT_A_STOP = -31001;
const LINK_PATIENCE_MS = 10_000;

/** Relative to the page, since a reverse proxy may serve the fleet under a path. */
export const route = (/** @type {string} */ path) => new URL(`../${path}`, location.href);

export const token = () => sessionStorage.getItem(TOKEN);

export const isFromLink = () => sessionStorage.getItem(FROM_LINK) !== null;

/** @param {string | null} value */
export function setToken(value, cameByLink = false) {
  if (cameByLink) sessionStorage.setItem(FROM_LINK, "");
  else sessionStorage.removeItem(FROM_LINK);
  if (value) sessionStorage.setItem(TOKEN, value);
  else sessionStorage.removeItem(TOKEN);
}

/** `randomUUID` is missing on a page that is served without TLS. */
export const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** @returns {Record<string, string>} */
const credential = () => (token() ? { authorization: `Bearer ${token()}` } : {});

/**
 * @param {string} code
 * @returns {Promise<{token: string} | "refused" | "unanswered">}
 */
export async function useLink(code) {
  try {
    const signal = AbortSignal.timeout(LINK_PATIENCE_MS);
    const response = await fetch(route("fleet/console"), { method: "POST", body: code, signal });
    if (!response.ok) return response.status === 401 ? "refused" : "unanswered";
    return await response.json();
  } catch {
    return "unanswered";
  }
}

/**
 * @param {string} robot
 * @returns {Promise<Tool[]>}
 */
export async function toolsOf(robot) {
  const body = await (await fetch(route(`${robot}/tools`), { headers: credential() })).json();
  if (body.error) throw new Error(body.error.message);
  return body.tools;
}

/** @param {string} path Under /v0/topics. */
export const getTopics = (path) => fetch(route(`v0/topics${path}`), { headers: credential() });

/** @type {(outcome: Answer["outcome"], text: string) => Answer} */
export const failure = (outcome, text) => ({ outcome, content: [{ type: "text", text }] });

/**
 * Never throws and never repeats. Aborting cancels the call.
 * @param {string} robot
 * @param {string} tool
 * @param {string} argumentsJson As text, so that a number arrives as it was typed.
 * @param {CallOptions} options
 * @returns {Promise<Answer>}
 */
export async function call(robot, tool, argumentsJson, { id = newId(), ...options } = {}) {
  const { onceIn, isStop, signal, onProgress } = options;
  const method = isStop ? "fleet/stop" : "tools/call";
  const meta = JSON.stringify({
    "io.modelcontextprotocol/protocolVersion": REVISION,
    "io.modelcontextprotocol/clientCapabilities": {},
    progressToken: id,
  });
  const one = `{"robot":${JSON.stringify(robot)},"tool":${JSON.stringify(tool)},"arguments":${argumentsJson}}`;
  const params = `{"name":"fleet_call","arguments":${one},"_meta":${meta}}`;
  try {
    const response = await fetch(route("fleet/mcp"), {
      method: "POST",
      signal,
      headers: {
        ...credential(),
        // A request may wait long in the browser or on its way, and must not then pass a later stop.
        ...(onceIn && { "fleet-once": `${onceIn}/${id}`, "fleet-asked-at": askedAt() }),
        "content-type": "application/json",
        accept: "application/json, text/event-stream",
        "mcp-protocol-version": REVISION,
        "mcp-method": method,
        "mcp-name": "fleet_call",
      },
      body: `{"jsonrpc":"2.0","id":1,"method":"${method}","params":${params}}`,
    });
    for await (const message of messages(response)) {
      if (message.method === "notifications/progress") onProgress?.(message.params.message);
      else if (message.error?.code === NOT_A_STOP && !isStop) return doubt("The connection broke");
      else if (message.error?.code === NOT_A_STOP)
        return failure("not_sent", "Not sent: this is no stop, and there is no connection to the fleet.");
      else if (message.error) return failure(response.ok ? "unknown" : "not_sent", message.error.message);
      else if (message.result) return answerIn(message.result);
    }
  } catch {
    // Nothing tells how far the request got.
  }
  return doubt(signal?.aborted ? "The call was cancelled" : "The fleet did not answer");
}

/** @param {string} cause */
const doubt = (cause) => failure("unknown", `${cause}. It may have run: check the robot before you repeat it.`);

/**
 * @param {{content: Block[], structuredContent?: {results: {outcome: Answer["outcome"], result?: {structuredContent?: unknown}}[]}}} result
 * @returns {Answer}
 */
function answerIn({ content, structuredContent }) {
  const only = structuredContent?.results[0];
  if (!only) return { outcome: "not_sent", content };
  // The first block only numbers the call.
  const own = content.slice(1);
  return {
    outcome: only.outcome,
    content: own.length ? own : [{ type: "text", text: JSON.stringify(only.result) }],
    data: only.result?.structuredContent,
  };
}

/**
 * The messages of a JSON body or of an event stream; fleet writes each as one line.
 * @param {Response} response
 */
async function* messages(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let isDone = false; reader && !isDone;) {
    const chunk = await reader.read();
    isDone = chunk.done;
    const lines = (chunk.value ?? "\n").split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines.map((text) => text.replace(/^data: /, "").trim())) {
      if (line.startsWith("{")) yield JSON.parse(line);
    }
  }
}

/** @param {Answer} answer */
export const complaint = ({ content }) => sentence(content.map((block) => block.text ?? "").join(" "));

/**
 * Robots and the fleet word their errors as JSON with a `message`.
 * @param {string} text
 */
export function sentence(text) {
  try {
    return String(JSON.parse(text).message ?? text);
  } catch {
    return text;
  }
}
