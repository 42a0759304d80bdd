// This page's seat in a topic: the socket, who is present, and MCP in both directions.

import { failure, getTopics, newId, route, token } from "./api.js";
import { askedAt, now } from "./clock.js";
import { textOf } from "./text.js";

/** @import { call } from "./api.js" */
/** @import { Answer, CallOptions, Envelope, Peer, Tool } from "./types.js" */
/** @typedef {Envelope["payload"]} Message */

export const GATEWAY = "system:gateway";
const PATIENCE_MS = 8000;
const [FIRST_RETRY_MS, LAST_RETRY_MS] = [500, 15_000];
const MAX_TOOL_PAGES = 20;
const [REVISION, ABOUT] = ["2025-06-18", { name: "fleet-console", version: "0" }];
const RESULTS = new Map([
  ["initialize", { protocolVersion: REVISION, capabilities: { tools: {} }, serverInfo: ABOUT }],
  ["ping", {}],
  ["tools/list", { tools: [] }],
]);
const LAST_WORDS = new Map([
  [1000, "You have joined this topic somewhere else, and one name has one seat."],
  [1008, "Your key may no longer be in this topic."],
]);

/** @type {(delivery: string, message: string) => Message} */
const fault = (delivery, message) => ({ error: { message, data: { "fleet/delivery": delivery } } });
const unknown = (/** @type {string} */ cause) =>
  fault("unknown", `${cause}. It may have run: check before you repeat it.`);

export class Seat {
  /** @type {"joining" | "joined" | "reconnecting" | "not joined"} */
  state = "joining";
  you = "";
  /** @type {Map<string, Peer>} */
  peers = new Map();
  /** @type {WebSocket | null} */
  #socket = null;
  #timer = 0;
  #retryMs = FIRST_RETRY_MS;
  /**
   * By the envelope's id, which is also the JSON-RPC id and the progress token.
   * @type {Map<string, {peer: string, end: (response: Message) => void, onProgress?: (message: string) => void}>}
   */
  #requests = new Map();
  /** @type {Map<string, Promise<Message>>} */
  #handshakes = new Map();

  /**
   * @param {string} topic
   * @param {{onWelcome: () => void, onChange: () => void, onNotification: (envelope: Envelope) => void,
   *   onRefusal: (text: string) => void}} listener
   */
  constructor(topic, listener) {
    this.topic = topic;
    this.listener = listener;
  }

  join() {
    const url = route(`v0/ws?kind=human&topic=${encodeURIComponent(this.topic)}`);
    url.protocol = url.protocol.replace("http", "ws");
    try {
      this.#socket = new WebSocket(url, token() ? ["mcp-x.v0", `bearer.${token()}`] : ["mcp-x.v0"]);
    } catch {
      return this.#giveUp("A browser cannot send this token to a topic. Use a key from `fleet key add`.");
    }
    this.#socket.onmessage = ({ data }) => this.#hear(JSON.parse(data));
    this.#socket.onclose = ({ code }) => this.#lose(code);
    this.#timer = setTimeout(() => this.#lose(), PATIENCE_MS);
  }

  leave() {
    this.#hangUp("not joined", "You left the topic");
  }

  /** A socket can be dead long before the browser says so. */
  async check() {
    const socket = this.#socket;
    if (this.state !== "joined") return;
    const patience = AbortSignal.timeout(PATIENCE_MS);
    await this.#request(GATEWAY, "ping", "{}", { signal: patience });
    if (patience.aborted && socket === this.#socket) this.#lose();
  }

  /** @param {string} path */
  get(path) {
    return getTopics(`/${encodeURIComponent(this.topic)}/${path}`);
  }

  /**
   * Gives the id with which it will be heard back, or `null` if there is no connection.
   * @param {string} text
   */
  say(text) {
    const id = newId();
    return this.#send([], { method: "notifications/chat/message", params: { text } }, { id }) ? id : null;
  }

  /** What this page may do in the topic, or `null` if the gateway does not say. */
  async permissions() {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const { result } = await this.#request(GATEWAY, "tools/call", '{"name":"space_get_permissions"}', { signal });
    return /** @type {string[] | null} */ (result?.structuredContent?.permissions ?? null);
  }

  /** @param {string} peer */
  async toolsOf(peer) {
    /** @type {Tool[]} */
    const tools = [];
    for (let page = 0, cursor; page === 0 || (cursor && page < MAX_TOOL_PAGES); page += 1) {
      const signal = AbortSignal.timeout(PATIENCE_MS);
      const { result, error } = await this.#ask(peer, "tools/list", JSON.stringify({ cursor }), { signal });
      if (!Array.isArray(result?.tools))
        throw new Error(signal.aborted ? "It did not answer." : textOf(error?.message));
      tools.push(...result.tools);
      cursor = result.nextCursor;
    }
    return tools.filter((tool) => typeof tool?.name === "string");
  }

  /** @type {typeof call} */
  call = async (peer, tool, argumentsJson, options) => {
    const id = options?.id ?? newId();
    const meta = JSON.stringify({ progressToken: id, "fleet/askedAt": askedAt() });
    const params = `{"name":${JSON.stringify(tool)},"arguments":${argumentsJson},"_meta":${meta}}`;
    return answerIn(await this.#ask(peer, "tools/call", params, { ...options, id }));
  };

  /**
   * A request, after the handshake if the peer needs one.
   * @type {(peer: string, method: string, params: string, options: CallOptions) => Promise<Message>}
   */
  async #ask(peer, method, params, options) {
    if (peer !== GATEWAY && this.peers.get(peer)?.kind !== "robot") {
      const handshake = this.#handshakes.get(peer) ?? this.#shakeHands(peer);
      this.#handshakes.set(peer, handshake);
      const { error } = await handshake;
      if (error) {
        this.#handshakes.delete(peer);
        return fault("not_sent", textOf(error.message));
      }
    }
    return this.#request(peer, method, params, options);
  }

  /** @param {string} peer */
  async #shakeHands(peer) {
    const params = JSON.stringify({ protocolVersion: REVISION, capabilities: {}, clientInfo: ABOUT });
    const response = await this.#request(peer, "initialize", params, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!response.error) this.#send([peer], { method: "notifications/initialized" });
    else if (response.error.data?.["fleet/delivery"] === "unknown") return fault("not_sent", "It did not answer.");
    return response;
  }

  /**
   * Never throws and never repeats. `params` is text, so that a number arrives as it was typed.
   * @type {(peer: string, method: string, params: string, options: CallOptions) => Promise<Message>}
   */
  async #request(peer, method, params, { id = newId(), signal, onProgress }) {
    if (signal?.aborted) return fault("not_sent", "The call was cancelled.");
    const payload = `{"jsonrpc":"2.0","id":"${id}","method":"${method}","params":${params}}`;
    if (!this.#send([peer], payload, { id })) return fault("not_sent", "There is no connection to the topic.");
    return new Promise((resolve) => {
      const end = (/** @type {Message} */ response) => {
        if (this.#requests.delete(id)) resolve(response);
      };
      this.#requests.set(id, { peer, end, onProgress });
      signal?.addEventListener("abort", () => {
        if (this.#requests.has(id))
          this.#send([peer], { method: "notifications/cancelled", params: { requestId: id } });
        end(unknown("The call was cancelled"));
      });
    });
  }

  /**
   * Returns whether there was a connection. Nothing waits for the next one.
   * @type {(to: string[], message: Message | string, fields?: Partial<Envelope>) => boolean}
   */
  #send(to, message, fields) {
    if (this.state !== "joined" || this.#socket?.readyState !== WebSocket.OPEN) return false;
    const head = { protocol: "mcp-x/v0", id: newId(), ts: new Date(now()), from: this.you, to, kind: "mcp", ...fields };
    const payload = typeof message === "string" ? message : JSON.stringify({ jsonrpc: "2.0", ...message });
    this.#socket.send(`${JSON.stringify(head).slice(0, -1)},"payload":${payload}}`);
    return true;
  }

  /** @param {Envelope} envelope */
  #hear(envelope) {
    const { id, from, kind, correlation_id: answered = "", payload } = envelope;
    if (kind === "system") {
      if (payload.type === "welcome") this.#welcome(payload);
      else if (payload.type === "error") this.listener.onRefusal(payload.message);
    } else if (kind === "presence") {
      const { event, participant: peer } = payload;
      this.#handshakes.delete(peer.id);
      if (event === "leave") this.peers.delete(peer.id);
      else if (peer.id !== this.you) this.peers.set(peer.id, peer);
      this.listener.onChange();
    } else if (payload.method === undefined) {
      this.#requests.get(answered)?.end(payload);
    } else if (payload.id !== undefined) {
      const result = RESULTS.get(payload.method);
      const answer = result ? { result } : { error: { code: -32601, message: "Method not found" } };
      this.#send([from], { id: payload.id, ...answer }, { correlation_id: id });
    } else if (payload.method === "notifications/progress") {
      const request = this.#requests.get(payload.params?.progressToken);
      if (request?.peer === from) request.onProgress?.(textOf(payload.params.message));
    } else {
      this.listener.onNotification(envelope);
    }
  }

  /**
   * Also comes on moving to another space, before the gateway answers the call that moved us.
   * @param {Message} welcome
   */
  #welcome({ participant_id, topic, participants }) {
    clearTimeout(this.#timer);
    for (const { peer, end } of this.#requests.values()) if (peer !== GATEWAY) end(unknown("You left the topic"));
    this.#handshakes.clear();
    [this.state, this.you, this.topic, this.#retryMs] = ["joined", participant_id, topic, FIRST_RETRY_MS];
    this.peers = new Map(participants.map((/** @type {Peer} */ peer) => [peer.id, peer]));
    this.listener.onWelcome();
    this.listener.onChange();
  }

  /** @param {number} code */
  async #lose(code = 0) {
    const [lastWords, wasIn] = [LAST_WORDS.get(code), this.state === "joined"];
    if (lastWords) return this.#giveUp(lastWords);
    this.#hangUp(this.you ? "reconnecting" : "joining", "The connection was lost");
    this.#timer = setTimeout(() => this.join(), this.#retryMs * (1 + Math.random() / 2));
    this.#retryMs = Math.min(2 * this.#retryMs, LAST_RETRY_MS);
    if (wasIn) return;
    // A browser does not tell why an upgrade failed, but this route refuses for the same reasons.
    const response = await this.get("participants").catch(() => null);
    const { error } = (await response?.json().catch(() => null)) ?? {};
    if (this.state === "joined" || this.state === "not joined") return;
    if ([400, 401, 403, 404].includes(response?.status ?? 0))
      this.#giveUp(textOf(error?.message ?? error ?? "Refused."));
    else if (!this.you) this.listener.onRefusal(`Not joined yet; trying again. ${textOf(error)}`);
  }

  /** @param {string} reason */
  #giveUp(reason) {
    this.#hangUp("not joined", "The connection was closed");
    this.listener.onRefusal(reason);
  }

  /** @type {(state: Seat["state"], cause: string) => void} */
  #hangUp(state, cause) {
    clearTimeout(this.#timer);
    if (this.#socket) Object.assign(this.#socket, { onmessage: null, onclose: null }).close();
    [this.#socket, this.state] = [null, state];
    for (const { end } of this.#requests.values()) end(unknown(cause));
    this.peers.clear();
    this.listener.onChange();
  }
}

/** @type {(response: Message) => Answer} */
function answerIn({ result, error }) {
  const delivery = (error ? error.data : result?._meta)?.["fleet/delivery"];
  const failed = delivery === "not_sent" || delivery === "unknown" ? delivery : "error";
  if (error) return failure(failed, textOf(error.message ?? error));
  const blocks =
    Array.isArray(result?.content) && result.content.length > 0
      ? result.content
      : [result?.structuredContent ?? result];
  const isSound = (/** @type {Message} */ block) =>
    typeof block?.type === "string" &&
    [block.text, block.data, block.mimeType].every((part) => typeof (part ?? "") === "string");
  return {
    outcome: result?.isError || failed !== "error" ? failed : "ok",
    content: blocks.map((/** @type {Message} */ block) =>
      isSound(block) ? block : { type: "text", text: textOf(block) },
    ),
  };
}
