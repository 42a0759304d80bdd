// Carries out the orders of ../puppeteer.py with the Node.js SDK that a subclass wraps.

import { createInterface } from "node:readline";

const say = (message) => console.log(JSON.stringify(message));

export const identity = { name: "puppet", version: "1" };
export const capabilities = { elicitation: { form: {} } };

/** A subclass adds `open`, which sets `client`, and `callTool`. */
export class Connection {
  #aborts = new Map();
  #giveAnswer;

  constructor(number) {
    this.number = number;
  }

  request({ method, params }, order) {
    const abort = new AbortController();
    this.#aborts.set(order, abort);
    const onprogress = ({ progress, total }) => this.report("progress", [progress, total]);
    const senders = {
      "tools/list": () => this.client.listTools(),
      "tools/call": () => this.callTool(params, { signal: abort.signal, onprogress }),
      "resources/list": () => this.client.listResources(),
      "resources/read": () => this.client.readResource(params),
      "prompts/list": () => this.client.listPrompts(params),
      "prompts/get": () => this.client.getPrompt(params),
      "completion/complete": () => this.client.complete(params),
    };
    return senders[method]();
  }

  cancel({ order }) {
    this.#aborts.get(order).abort();
  }

  async watch({ uri }) {
    await this.client.subscribeResource({ uri });
  }

  answer({ text }) {
    this.#giveAnswer({ action: "accept", content: { answer: text } });
  }

  close() {
    return this.client.close();
  }

  report(heard, detail = null) {
    say({ connection: this.number, heard, detail });
  }

  onLog = ({ params }) => this.report("log", params.level);
  onUpdate = ({ params }) => this.report("updated", params.uri);
  onToolsChanged = () => this.report("tools_changed");
  onQuestion = ({ params }) => {
    this.report("question", params.message);
    return new Promise((resolve) => (this.#giveAnswer = resolve));
  };
}

export function serve(Kind) {
  const connections = new Map();
  const orders = createInterface({ input: process.stdin });
  orders.on("close", () => process.exit());
  orders.on("line", async (line) => {
    const { id, connection, verb, arguments: details } = JSON.parse(line);
    if (verb === "open") connections.set(connection, new Kind(connection));
    try {
      say({ id, result: await connections.get(connection)[verb](details, id) });
    } catch (error) {
      say({ id, error: String(error.stack ?? error) });
    }
  });
}
