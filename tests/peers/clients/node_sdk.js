// npm `@modelcontextprotocol/sdk` 1.x as a puppet.

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

import { Connection, capabilities, identity, serve } from "./puppet.js";

class SdkConnection extends Connection {
  client = new Client(identity, { capabilities });

  async open({ url, level }) {
    this.client.setRequestHandler(types.ElicitRequestSchema, this.onQuestion);
    this.client.setNotificationHandler(types.LoggingMessageNotificationSchema, this.onLog);
    this.client.setNotificationHandler(types.ResourceUpdatedNotificationSchema, this.onUpdate);
    this.client.setNotificationHandler(types.ToolListChangedNotificationSchema, this.onToolsChanged);
    const transport = new StreamableHTTPClientTransport(new URL(url));
    await this.client.connect(transport);
    if (level) await this.client.setLoggingLevel(level);
    return transport.protocolVersion;
  }

  callTool(params, options) {
    return this.client.callTool(params, undefined, options);
  }
}

serve(SdkConnection);
