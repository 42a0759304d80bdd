// npm `@modelcontextprotocol/client` 2.x as a puppet. With the argument `auto` it negotiates the era.

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

import { Connection, capabilities, identity, serve } from "./puppet.js";

const mode = process.argv[2];

class ClientConnection extends Connection {
  client = new Client(identity, { capabilities, ...(mode && { versionNegotiation: { mode } }) });

  get isNew() {
    return this.client.getProtocolEra() === "modern";
  }

  async open({ url, level }) {
    this.client.setRequestHandler("elicitation/create", this.onQuestion);
    this.client.setNotificationHandler("notifications/message", this.onLog);
    this.client.setNotificationHandler("notifications/resources/updated", this.onUpdate);
    this.client.setNotificationHandler("notifications/tools/list_changed", this.onToolsChanged);
    await this.client.connect(new StreamableHTTPClientTransport(new URL(url)));
    if (level && this.isNew) this.extra = { _meta: { "io.modelcontextprotocol/logLevel": level } };
    else if (level) await this.client.setLoggingLevel(level);
    return this.client.getNegotiatedProtocolVersion();
  }

  callTool(params, options) {
    return this.client.callTool({ ...params, ...this.extra }, options);
  }

  async watch({ uri }) {
    if (this.isNew) await this.client.listen({ toolsListChanged: true, resourceSubscriptions: [uri] });
    else await super.watch({ uri });
  }
}

serve(ClientConnection);
